"""Contextual policies through Python: `simulate`, and a `Bandit` on arrays, on dicts of text and in batches."""

import itertools
from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import polars as pl

import regretless as rl
from benchmarks.peers import select_installed
from benchmarks.peers.contextual import BATCH_PEERS, SEQUENTIAL_PEERS, TEXT_PEERS, adapt_gittins, to_dicts
from benchmarks.scaling.cases import (
    FixedCase,
    Note,
    ScalingCase,
    Workload,
    build_peer_baselines,
    build_peer_workloads,
    compute_square,
    get_policy_classes,
)
from benchmarks.scaling.inputs import (
    FIXED_ARMS,
    SCALING_ARMS,
    SCALING_FEATURES,
    SEED,
    create_simulation_job,
    sample_numeric_contexts,
    sample_text_contexts,
)

_LINEAR_POLICIES = "linucb", "linear-thompson", "linear-epsilon", "squarecb"
_FIXED_STEPS = 10_000


def _adapt_bandit(policy, arm_count, contexts, arm_features=None):
    """Give a `Bandit` the interface of a sequential peer."""
    bandit, contexts = rl.Bandit(arm_count, policy, contextual=True, seed=SEED), list(contexts)

    def run(best_arms):
        total_reward = 0.0
        for context, best_arm in zip(contexts, best_arms, strict=True):
            decision = bandit.choose(context, features=arm_features)
            total_reward += (reward := 1.0 if decision.arm == best_arm else 0.0)
            bandit.update(decision, reward)
        return total_reward

    return run


def adapt_dict_bandit(policy, arm_count, contexts):
    return _adapt_bandit(policy, arm_count, to_dicts(contexts))


def _adapt_batch_bandit(policy, arm_count):
    bandit = rl.Bandit(arm_count, policy, contextual=True, seed=SEED)

    def fit(contexts, arms, rewards):
        bandit.warm_start(arm=arms, reward=rewards, context=contexts)

    return fit, bandit.choose_batch


def create_numeric_job(adapter, feature_count, step_count, arm_count=SCALING_ARMS):
    contexts, best_arms = sample_numeric_contexts(feature_count, step_count, arm_count)
    return partial(adapter(arm_count, contexts), best_arms.tolist())


def _create_arms_job(adapter, arm_count, step_count):
    return create_numeric_job(adapter, SCALING_FEATURES, step_count, arm_count)


def _create_text_job(adapter, key_count, step_count, arm_count=SCALING_ARMS, zipf=True):
    contexts, best_arms = sample_text_contexts(key_count, step_count, arm_count, zipf=zipf)
    run = partial(adapter(arm_count, contexts), best_arms.tolist())
    return lambda: Note(f"{1 - run() / step_count:.1%} mistakes")


def _sample_history(feature_count, row_count, arm_count):
    contexts, best_arms = sample_numeric_contexts(feature_count, row_count, arm_count)
    arms = np.arange(row_count) % arm_count
    return contexts, arms, 1.0 * (arms == best_arms)


def _create_fit_job(adapter, feature_count, row_count, arm_count=SCALING_ARMS):
    fit, _ = adapter(arm_count)
    return partial(fit, *_sample_history(feature_count, row_count, arm_count))


@cache
def _fit_model(adapter, feature_count, row_count, arm_count):
    """Return the `choose` function of a model that was fitted to `row_count` rows."""
    fit, choose = adapter(arm_count)
    fit(*_sample_history(feature_count, row_count, arm_count))
    return choose


def _create_choose_job(adapter, feature_count, row_count, arm_count=SCALING_ARMS, history_length=1000):
    choose = _fit_model(adapter, feature_count, history_length, arm_count)
    return partial(choose, sample_numeric_contexts(feature_count, row_count, arm_count)[0])


def _create_features_simulation(policy, feature_count, horizon):
    return create_simulation_job(f"logistic:arms={SCALING_ARMS}:features={feature_count}", policy, 1, horizon)


def _create_arms_simulation(policy, arm_count, horizon):
    return create_simulation_job(f"logistic:arms={arm_count}:features={SCALING_FEATURES}", policy, 1, horizon)


def _create_text_simulation(policy, key_count, row_count):
    contexts, best_arms = sample_text_contexts(key_count, row_count, SCALING_ARMS)
    labels = (
        best_arms if row_count > SCALING_ARMS else np.arange(row_count)
    )  # At least two classes are required.
    table = pl.DataFrame(contexts).with_columns(label=labels)
    return create_simulation_job("labels:label=label", policy, 1, row_count, data=table)


def list_scaling_cases() -> Iterator[ScalingCase]:
    for policy in get_policy_classes("contextual"):
        yield from _list_policy_scaling_cases(policy)


def _list_policy_scaling_cases(policy: str) -> Iterator[ScalingCase]:
    build_case = partial(ScalingCase, "Python", "contextual", time_budget=0.5)
    feature_counts = 2, 50, 500
    text_axis = "text columns", (1, 5, 50), _create_text_job, _create_text_simulation
    variants = [
        (policy, compute_square, "features", feature_counts, create_numeric_job, _create_features_simulation),
        (policy, float, "arms", (2, 500, 5000), _create_arms_job, _create_arms_simulation),
        (policy, compute_square, *text_axis),
    ]
    if policy in TEXT_PEERS:  # These peers keep no covariance, so the diagonal model is the most similar.
        variants.append((f"{policy}:diagonal=true", float, *text_axis))
    for spec, complexity, axis, sizes, create_job, create_simulation in variants:
        peers, nearest = (TEXT_PEERS, "squarecb") if axis == "text columns" else (SEQUENTIAL_PEERS, "linucb")
        baselines = build_peer_baselines(create_job, peers, "contextual", policy, nearest)
        factories = {
            "Bandit": partial(create_job, partial(_adapt_bandit, spec)),
            "simulate": partial(create_simulation, spec),
        }
        for operation, factory in factories.items():
            yield build_case(
                operation,
                spec,
                axis,
                sizes,
                factory,
                baselines,
                max_count=2000,
                min_count=2,
                complexity=complexity,
            )
    for operation, create_job in (
        ("Bandit warm_start", _create_fit_job),
        ("Bandit choose_batch", _create_choose_job),
    ):
        factory = partial(create_job, partial(_adapt_batch_bandit, policy))
        baselines = build_peer_baselines(create_job, BATCH_PEERS, "contextual", policy, "linucb")
        options = {"max_count": 20_000, "min_count": 200, "complexity": compute_square}
        yield build_case(operation, policy, "features", feature_counts, factory, baselines, **options)


def _create_fixed_job(create_job, size, adapter, count, **options):
    return create_job(adapter, size, count, FIXED_ARMS, **options)


def _build_decision_case(
    name, create_job, adapter, peers, peer_steps=3000, step_count=_FIXED_STEPS
) -> FixedCase:
    baselines = build_peer_workloads(create_job, peers, peer_steps)
    return FixedCase(name, partial(create_job, adapter), step_count, "decision", baselines, repeats=3)


def _list_decision_cases() -> Iterator[FixedCase]:
    for feature_count in 10, 100:
        create_job = partial(_create_fixed_job, create_numeric_job, feature_count)
        adapters = {f"`{policy}`": partial(_adapt_bandit, policy) for policy in _LINEAR_POLICIES}
        adapters["`linucb`, dicts"] = partial(adapt_dict_bandit, "linucb")
        for name, adapter in adapters.items():
            name = f"Bandit {name}, {feature_count} features"
            yield _build_decision_case(name, create_job, adapter, {"gittins": adapt_gittins})
    create_job = partial(_create_fixed_job, _create_text_job, 10, zipf=False)
    for policy, peers in TEXT_PEERS.items():
        adapter = partial(_adapt_bandit, policy)
        yield _build_decision_case(
            f"Bandit `{policy}`, 10 text keys", create_job, adapter, peers, _FIXED_STEPS
        )
    create_job = partial(_create_fixed_job, create_numeric_job, 20)
    peers = {"bayesianbandits": SEQUENTIAL_PEERS["linucb"]["bayesianbandits"]}
    yield _build_decision_case(
        "Bandit `auto`, 20 features", create_job, partial(_adapt_bandit, "auto"), peers, 300
    )
    create_job = partial(_create_fixed_job, create_numeric_job, 10)
    arm_features = dict(enumerate(np.random.default_rng(SEED + 1).standard_normal((FIXED_ARMS, 5))))
    for policy in "linucb:shared=true", "auto":
        adapter = partial(_adapt_bandit, policy, arm_features=arm_features)
        yield _build_decision_case(
            f"Bandit `{policy}`, 5 arm features", create_job, adapter, {}, step_count=5000
        )


def _list_zipf_cases() -> Iterator[FixedCase]:
    """Yield each peer as a case of its own, so that the report has its mistake rate too."""
    specs = map("".join, itertools.product(("linear-epsilon", "squarecb", "linucb"), ("", ":diagonal=true")))
    adapters = {f"`{spec}`": partial(_adapt_bandit, spec) for spec in specs}
    for name, adapter in select_installed({"gittins": adapt_gittins}).items():
        adapters |= {f"{name}, {bits} bits": partial(adapter, bits=bits) for bits in (8, 18)}
    adapters |= select_installed(TEXT_PEERS["squarecb"])
    for (name, adapter), key_count in itertools.product(adapters.items(), (5, 50)):
        create_job = partial(_create_fixed_job, _create_text_job, key_count, adapter)
        yield FixedCase(
            f"Zipf text, {key_count} keys: {name}", create_job, _FIXED_STEPS, "decision", repeats=2
        )


def _list_batch_cases() -> Iterator[FixedCase]:
    for feature_count, row_count in (10, 200_000), (100, 50_000):
        operations = {
            "warm_start": (_create_fit_job, row_count),
            "choose_batch": (partial(_create_choose_job, history_length=row_count), row_count // 2),
        }
        for operation, (create_sized_job, count) in operations.items():
            create_job = partial(_create_fixed_job, create_sized_job, feature_count)
            baselines = [
                Workload(f"{name} {policy}", partial(create_job, adapter), count)
                for policy in ("linucb", "linear-thompson")
                for name, adapter in select_installed(BATCH_PEERS[policy]).items()
            ]
            for policy in *_LINEAR_POLICIES, "auto":
                name = f"{operation} `{policy}`, {feature_count} features"
                factory = partial(create_job, partial(_adapt_batch_bandit, policy))
                yield FixedCase(name, factory, count, "row", () if policy == "auto" else baselines, repeats=3)


def list_fixed_cases() -> Iterator[FixedCase]:
    return itertools.chain(_list_decision_cases(), _list_zipf_cases(), _list_batch_cases())
