"""Contextual peers.

A sequential adapter takes the number of arms and the contexts, converts the contexts to its library's format, and
returns `run(best_arms)`. That makes one decision and one update for each context, with a reward of 1 for the best
arm and 0 otherwise. The adapters that accept text return the total reward.

A batch adapter takes the number of arms and returns `fit(contexts, arms, rewards)` and `choose(contexts)`.
"""

import random
from functools import partial

import numpy as np
lazy import bayesianbandits
lazy import gittins
lazy import mab_framework as banditlab
lazy import vowpalwabbit
lazy from contextualbandits import online
lazy from mabwiser.mab import MAB, LearningPolicy


def to_dicts(contexts):
    """Convert an array to one dict for each row. A list of dicts is returned unchanged."""
    if not isinstance(contexts, np.ndarray):
        return contexts
    return [{f"x{index}": value for index, value in enumerate(row)} for row in contexts.tolist()]


def adapt_gittins(arm_count, contexts, bits=8):
    state, candidates = (
        gittins.create(bits=bits, horizon=3600.0),
        [(str(arm), {}) for arm in range(arm_count)],
    )
    contexts = to_dicts(contexts)

    def run(best_arms):
        total_reward = 0.0
        for context, best_arm in zip(contexts, best_arms, strict=True):
            record = gittins.decide(state, context, candidates, 0.0, "benchmark")
            total_reward += (reward := 1.0 if record.chosen == best_arm else 0.0)
            gittins.learn(state, record.decision_id, reward, 0.0)
        return total_reward

    return run


def adapt_vowpal_wabbit(exploration_flag, arm_count, contexts):
    workspace = vowpalwabbit.Workspace(f"--cb_explore_adf {exploration_flag} -q sa --quiet")
    action_lines, rng = [f"|a arm{arm}" for arm in range(arm_count)], random.Random(0)
    shared_lines = [
        "shared |s "
        + " ".join(f"{key}{'=' if isinstance(value, str) else ':'}{value}" for key, value in row.items())
        for row in to_dicts(contexts)
    ]

    def run(best_arms):
        total_reward = 0
        for shared_line, best_arm in zip(shared_lines, best_arms, strict=True):
            lines = [shared_line, *action_lines]
            probabilities = workspace.predict(lines)
            (arm,) = rng.choices(range(arm_count), probabilities)
            lines[1 + arm] = f"0:{-(arm == best_arm)}:{probabilities[arm]} {action_lines[arm]}"
            workspace.learn(lines)
            total_reward += arm == best_arm
        return total_reward

    return run


def _create_bayesianbandits_agent(class_name, arm_count):
    """Use `NormalRegressor`, which is faster but less accurate than `NormalInverseGammaRegressor`."""
    arms = [
        bayesianbandits.Arm(arm, learner=bayesianbandits.NormalRegressor(alpha=1, beta=1))
        for arm in range(arm_count)
    ]
    return bayesianbandits.ContextualAgent(arms, getattr(bayesianbandits, class_name)(), random_seed=0)


def adapt_bayesianbandits(class_name, arm_count, contexts):
    agent = _create_bayesianbandits_agent(class_name, arm_count)

    def run(best_arms):
        for row, best_arm in zip(contexts[:, None], best_arms, strict=True):
            agent.update(row, np.array([float(agent.pull(row)[0] == best_arm)]))

    return run


def adapt_banditlab(arm_count, contexts):
    models = [banditlab.OnlineRidgeRegression(contexts.shape[1]) for _ in range(arm_count)]
    learner = banditlab.LinUCBAlgorithm(arm_count, models)

    def run(best_arms):
        for context, best_arm in zip(contexts, best_arms, strict=True):
            arm = learner.select_arm(context)
            learner.update([{"action": arm, "reward": float(arm == best_arm), "context": context}])

    return run


def adapt_mabwiser_batch(class_name, arm_count, **options):
    learner = MAB(list(range(arm_count)), getattr(LearningPolicy, class_name)(**options))
    return lambda contexts, arms, rewards: learner.fit(arms, rewards, contexts), learner.predict


def adapt_contextualbandits_batch(arm_count):
    learner = online.LinUCB(arm_count, method="chol", ucb_from_empty=True, random_state=1, njobs=1)
    return learner.fit, learner.predict


def adapt_bayesianbandits_batch(arm_count):
    agent = _create_bayesianbandits_agent("ThompsonSampling", arm_count)

    def fit(contexts, arms, rewards):
        for arm in np.unique(arms).tolist():
            mask = arms == arm
            agent.select_for_update(arm).update(contexts[mask], rewards[mask])

    return fit, agent.pull


# Adapters by policy name, and then by peer name. Only those in TEXT_PEERS accept dicts with text values.
TEXT_PEERS = {
    "linear-epsilon": {
        "gittins": adapt_gittins,
        "Vowpal Wabbit": partial(adapt_vowpal_wabbit, "--epsilon 0.1"),
    },
    "squarecb": {"Vowpal Wabbit": partial(adapt_vowpal_wabbit, "--squarecb")},
}
SEQUENTIAL_PEERS = TEXT_PEERS | {
    "linucb": {
        "banditlab": adapt_banditlab,
        "bayesianbandits": partial(adapt_bayesianbandits, "UpperConfidenceBound"),
    },
    "linear-thompson": {"bayesianbandits": partial(adapt_bayesianbandits, "ThompsonSampling")},
}
BATCH_PEERS = {
    "linear-epsilon": {"MABWiser": partial(adapt_mabwiser_batch, "LinGreedy", epsilon=0.1)},
    "linucb": {
        "MABWiser": partial(adapt_mabwiser_batch, "LinUCB"),
        "contextualbandits": adapt_contextualbandits_batch,
    },
    "linear-thompson": {
        "MABWiser": partial(adapt_mabwiser_batch, "LinTS"),
        "bayesianbandits": adapt_bayesianbandits_batch,
    },
}
