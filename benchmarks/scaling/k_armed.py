"""K-armed policies through Python: `simulate`, `Bandit` and `Ledger`."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

import regretless as rl
from benchmarks import baseline
from benchmarks.peers import select_installed
from benchmarks.peers.k_armed import BATCH_PEERS, SEQUENTIAL_PEERS, adapt_gittins
from benchmarks.scaling.cases import (
    FixedCase,
    ScalingCase,
    Workload,
    build_peer_baselines,
    build_peer_workloads,
    get_policy_classes,
)
from benchmarks.scaling.inputs import (
    FIXED_ARMS,
    SCALING_ARMS,
    SEED,
    create_rng,
    create_simulation_job,
    sample_bernoulli_inputs,
)
from benchmarks.timing import Cost, measure_python_process, measure_wall_seconds

EXACT_POLICY = "bayes-optimal"  # It solves the full problem first, so it supports only a few arms and steps.
_HORIZON, _RUN_COUNT, _LIVE_STEPS, _MANY_ARMS = 1000, 2000, 5000, 5000
# The runs of the fixed-size simulation, for the policies that are too slow for `_RUN_COUNT`.
_SLOW_RUN_COUNTS = {
    "probability-matching": 100,
    "auto": 1024,
    "gittins": 1024,
    "finite-gittins": 512,
    "knowledge-gradient": 512,
    "ids": 128,
    "bayes-q": 16,
    "bayes-search": 2,
}
_GAUSSIAN_POLICIES = "auto", "gittins", "finite-gittins", "knowledge-gradient", "ids"
# The steps, which are also the horizon, of the live policies that use a horizon.
_LIVE_HORIZONS = {EXACT_POLICY: 30, "bayes-q": 100, "bayes-search": 100, "finite-gittins": _LIVE_STEPS}
_LARGE_SIMULATION = 'import regretless as rl; rl.simulate("bernoulli", "ucb1", runs=100_000, horizon=10_000)'


def _create_bernoulli_job(policy, arm_count, run_count, horizon, **options):
    return create_simulation_job(f"bernoulli:arms={arm_count}", policy, run_count, horizon, **options)


def _create_baseline_job(policy, arm_count, run_count, horizon):
    return partial(baseline.simulate_baseline, policy, arm_count, run_count, horizon)


# A simulator is a job factory that takes (arm_count, run_count, horizon).
_BASELINE_SIMULATORS = {
    policy: {"baseline.py": partial(_create_baseline_job, policy)} for policy in baseline.POLICIES
}


def _get_run_count(arm_count):
    return max(1, 500 // arm_count)


def _create_arms_job(simulator, arm_count, horizon):
    return simulator(arm_count, _get_run_count(arm_count), horizon)


def _create_runs_job(simulator, run_count):
    return simulator(3, run_count, 10)


def _create_steps_job(simulator, horizon):
    return simulator(SCALING_ARMS, 1, horizon)


def _create_bandit(policy, arm_count, **options):
    return rl.Bandit(
        arm_count, policy, seed=SEED, **{"horizon": 20 if policy == EXACT_POLICY else None} | options
    )


def adapt_bandit(policy, arm_count, *, history_length=0, **options):
    """Give a `Bandit` the interface of a sequential peer, after about `history_length` rewards for each arm."""
    bandit = _create_bandit(policy, arm_count, **options)
    if history_length:
        means, samples = sample_bernoulli_inputs(arm_count, history_length * arm_count)
        arms = np.random.default_rng(SEED + 1).integers(arm_count, size=len(samples))
        rewards = 1.0 * (samples < means[arms]) if options["rewards"] == "binary" else samples * means[arms]
        bandit.warm_start(arm=arms, reward=rewards)

    def run(means, uniform_samples):
        for sample in uniform_samples:
            decision = bandit.choose()
            bandit.update(decision, 1.0 if sample < means[decision.arm] else 0.0)

    return run


def _adapt_batch_bandit(policy, arm_count):
    bandit = _create_bandit(policy, arm_count)

    def run(means, uniform_samples):
        decisions = bandit.choose_batch(len(uniform_samples))
        bandit.update_batch(decisions, 1.0 * (uniform_samples < means[decisions.arm]))

    return run


def create_sequential_job(adapter, arm_count, step_count):
    means, uniform_samples = sample_bernoulli_inputs(arm_count, step_count)
    return partial(adapter(arm_count), means.tolist(), uniform_samples.tolist())


def _create_batch_job(adapter, row_count):
    return partial(adapter(3), *sample_bernoulli_inputs(3, row_count))


def list_scaling_cases() -> Iterator[ScalingCase]:
    for policy in get_policy_classes("k-armed"):
        yield from _list_policy_scaling_cases(policy)


def _list_policy_scaling_cases(policy: str) -> Iterator[ScalingCase]:
    def build_case(operation, axis, sizes, create_job, adapter, peers, **options):
        baselines = build_peer_baselines(create_job, peers, "k-armed", policy, nearest="thompson")
        create_job = partial(create_job, adapter)
        return ScalingCase(
            "Python", "k-armed", operation, policy, axis, sizes, create_job, baselines, **options
        )

    is_exact = policy == EXACT_POLICY
    arm_counts = (2, 3, 4) if is_exact else (2, 500, 5000)
    simulators = partial(_create_bernoulli_job, policy), _BASELINE_SIMULATORS
    yield build_case("simulate", "runs", (1, 10**5, 10**6), _create_runs_job, *simulators, time_budget=1.0)
    if not is_exact:
        yield build_case("simulate", "steps", (10, 30_000, 300_000), _create_steps_job, *simulators)
        options = {"max_count": 8000, "complexity": lambda arm_count: arm_count * _get_run_count(arm_count)}
        yield build_case("simulate", "arms", arm_counts, _create_arms_job, *simulators, **options)
    adapters, step_count = (partial(adapt_bandit, policy), SEQUENTIAL_PEERS), 20 if is_exact else 6000
    yield build_case("Bandit", "arms", arm_counts, create_sequential_job, *adapters, max_count=step_count)
    adapters = partial(_adapt_batch_bandit, policy), BATCH_PEERS
    yield build_case("Bandit batch", "rows", (1, 30_000, 300_000), _create_batch_job, *adapters)


def _create_many_runs_job(simulator, step_count, arm_count=FIXED_ARMS):
    return simulator(arm_count, step_count // _HORIZON, _HORIZON)


def _create_peer_runs_job(adapter, step_count):
    """Return runs of a sequential peer, each on new arms."""
    rng, run_count = create_rng(), step_count // _HORIZON
    inputs = [(rng.random(FIXED_ARMS).tolist(), rng.random(_HORIZON).tolist()) for _ in range(run_count)]
    return lambda: [adapter(FIXED_ARMS)(*run_inputs) for run_inputs in inputs]


def _create_threaded_job(policy, thread_count, step_count):
    job = _create_many_runs_job(partial(_create_bernoulli_job, policy, threads=thread_count), step_count)
    return lambda: Cost(measure_wall_seconds(job))


def _create_gaussian_job(policy, step_count):
    return create_simulation_job("gaussian", policy, step_count // _HORIZON, _HORIZON)


def _build_baseline_workloads(policy: str) -> list[Workload]:
    adapters = _BASELINE_SIMULATORS.get(policy, {})
    return build_peer_workloads(_create_many_runs_job, adapters, _RUN_COUNT * _HORIZON)


def build_simulation_case(policy: str) -> FixedCase:
    """Return runs of 1,000 steps on ten Bernoulli arms, against the baseline and river if they have `policy`."""
    if baselines := _build_baseline_workloads(policy):
        river = {"river": SEQUENTIAL_PEERS[policy]["river"]}
        baselines += build_peer_workloads(_create_peer_runs_job, river, 5 * _HORIZON)
    create_job = partial(_create_many_runs_job, partial(_create_bernoulli_job, policy))
    step_count = _SLOW_RUN_COUNTS.get(policy, _RUN_COUNT) * _HORIZON
    return FixedCase(f"simulate `{policy}`", create_job, step_count, "step", baselines)


def list_simulation_cases() -> Iterator[FixedCase]:
    yield from (
        build_simulation_case(policy) for policy in get_policy_classes("k-armed") if policy != EXACT_POLICY
    )
    for policy in _GAUSSIAN_POLICIES:
        step_count = _SLOW_RUN_COUNTS[policy] * _HORIZON
        yield FixedCase(
            f"simulate `{policy}`, Gaussian", partial(_create_gaussian_job, policy), step_count, "step"
        )
    for policy in baseline.POLICIES:
        step_count = _RUN_COUNT * _HORIZON
        one_thread = [Workload("one thread", partial(_create_threaded_job, policy, 1), step_count)]
        create_job = partial(_create_threaded_job, policy, 2)
        yield FixedCase(f"simulate `{policy}`, two threads", create_job, step_count, "step", one_thread, 20)
        create_job, baselines = (
            partial(_create_bernoulli_job, policy, FIXED_ARMS, 1),
            _build_baseline_workloads(policy),
        )
        yield FixedCase(f"simulate `{policy}`, one run", create_job, 10**7, "step", baselines, 3)
    for policy, arm_count in itertools.product([*baseline.POLICIES, "kl-ucb"], (2, 10, 100, 1000, 10_000)):
        create_job = partial(
            _create_many_runs_job, partial(_create_bernoulli_job, policy), arm_count=arm_count
        )
        step_count = max(16, 5000 // arm_count) * _HORIZON
        yield FixedCase(f"simulate `{policy}`, {arm_count:,} arms", create_job, step_count, "step", repeats=3)
    job = partial(measure_python_process, "-c", _LARGE_SIMULATION)
    yield FixedCase("100,000 runs of 10,000 steps, new process", lambda _: job, repeats=1)


def _build_decision_case(name, adapter, arm_count, step_count, peers=None, repeats=5) -> FixedCase:
    baselines = [
        Workload(peer, partial(create_sequential_job, peer_adapter, arm_count), step_count)
        for peer, peer_adapter in select_installed(peers or {}).items()
    ]
    create_job = partial(create_sequential_job, adapter, arm_count)
    return FixedCase(f"Bandit {name}", create_job, step_count, "decision", baselines, repeats)


def build_live_case(policy: str) -> FixedCase:
    """Return alternating decisions and updates on ten arms, against the peers that have `policy`."""
    horizon, peers = _LIVE_HORIZONS.get(policy), SEQUENTIAL_PEERS.get(policy, {})
    if policy == "ucb1":  # gittins has no UCB1, but is the fastest peer that computes a probability.
        peers = peers | {"gittins": adapt_gittins}
    adapter, arm_count = (
        partial(adapt_bandit, policy, horizon=horizon),
        3 if policy == EXACT_POLICY else FIXED_ARMS,
    )
    return _build_decision_case(f"`{policy}`", adapter, arm_count, horizon or _LIVE_STEPS, peers)


# For each operation, a constructor that takes the labels, and a call that takes its result and half of the labels.
_OPERATIONS = {
    "decision": (rl.Bandit, lambda bandit, _: bandit.update(bandit.choose(), 1.0)),
    "decision, half of the arms eligible": (
        rl.Bandit,
        lambda bandit, arms: bandit.update(bandit.choose(eligible=arms), 1.0),
    ),
    "decision, logged": (
        partial(rl.Bandit, log="decisions.jsonl"),
        lambda bandit, _: bandit.update(bandit.choose(), 1.0),
    ),
    "decision, through a `Ledger`": (
        lambda labels: rl.Ledger(rl.Bandit(labels), None),
        lambda ledger, _: ledger.reward(ledger.choose(), 1.0),
    ),
    "`probabilities()`": (rl.Bandit, lambda bandit, _: bandit.probabilities()),
    "`add_arms` and `remove_arms`": (
        rl.Bandit,
        lambda bandit, _: (bandit.add_arms(["new"]), bandit.remove_arms(["new"])),
    ),
}


def _create_operation_job(operation, arm_count, call_count):
    """Return `call_count` calls of `operation`, with the default policy and text labels."""
    labels, rng = [f"item-{index}" for index in range(arm_count)], create_rng()
    subsets = [
        [labels[index] for index in rng.permutation(arm_count)[: arm_count // 2]] for _ in range(call_count)
    ]
    create_subject, call = _OPERATIONS[operation]
    subject = create_subject(labels)

    def run():
        for subset in subsets:
            call(subject, subset)

    run()  # The first decisions of a bandit, which has no rewards yet, are not typical.
    return run


def _create_ledger_job(operation, decision_count):
    """Return one `operation` of a ledger with `decision_count` pending decisions."""
    now = 0.0
    ledger = rl.Ledger(rl.Bandit(FIXED_ARMS), 3600, clock=lambda: now)

    def make_decisions():
        for _ in range(decision_count):
            ledger.choose()

    if operation == "choose":
        return make_decisions
    make_decisions()
    if operation == "save":
        return partial(ledger.save, "pending.ledger")
    if operation == "load":
        ledger.save("pending.ledger")
        return partial(rl.Ledger.load, "pending.ledger", clock=lambda: now)
    now = 3600.0
    return ledger.settle


def list_live_cases() -> Iterator[FixedCase]:
    yield from map(build_live_case, get_policy_classes("k-armed"))
    adapter = partial(adapt_bandit, "thompson", log="decisions.jsonl")
    yield _build_decision_case("`thompson`, logged", adapter, FIXED_ARMS, _LIVE_STEPS)
    for arm_count, rewards in itertools.product((2, 10, 100, 1000, 10_000), ("binary", "real")):
        adapter, step_count = partial(adapt_bandit, "auto", rewards=rewards), min(20_000, 10**7 // arm_count)
        yield _build_decision_case(f"`auto`, {arm_count:,} arms, {rewards}", adapter, arm_count, step_count)
    histories = {"no": ("binary", 0), "100 binary": ("binary", 100), "8 fractional": ((0, 1), 8)}
    for policy, (history, (rewards, length)) in itertools.product(("thompson", "ids"), histories.items()):
        adapter = partial(adapt_bandit, policy, rewards=rewards, history_length=length)
        name = f"`{policy}`, {_MANY_ARMS:,} arms with {history} rewards"
        yield _build_decision_case(
            name, adapter, _MANY_ARMS, 100, {"obp": SEQUENTIAL_PEERS["thompson"]["obp"]}, 3
        )
    for operation, arm_count in itertools.product(_OPERATIONS, (2, _MANY_ARMS)):
        yield FixedCase(
            f"{operation}, {arm_count:,} arms", partial(_create_operation_job, operation, arm_count), 100
        )
    for operation in "choose", "save", "load", "settle":
        name = f"`Ledger.{operation}`, a million pending decisions"
        yield FixedCase(name, partial(_create_ledger_job, operation), 10**6, "decision", repeats=1)
