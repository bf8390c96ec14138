"""K-armed peers.

An adapter takes the number of arms and returns `run(means, uniform_samples)`, which makes one decision and one
update for each sample. The reward is 1 if the sample is below the chosen arm's mean. A sequential adapter takes
lists. A batch adapter takes arrays, and makes all decisions in one call and all updates in another.
"""

from functools import partial

import numpy as np
lazy import gittins
lazy from mabwiser.mab import MAB, LearningPolicy
lazy from river import bandit, proba, stats

from benchmarks.peers.obp import import_obp

RIVER_POLICIES = {
    "random": lambda: bandit.RandomPolicy(seed=0),
    "epsilon-greedy": lambda: bandit.EpsilonGreedy(epsilon=0.1, seed=0),
    "exp3": lambda: bandit.Exp3(gamma=0.1, seed=0),
    "ucb1": lambda: bandit.UCB(delta=1, reward_obj=stats.Mean(), seed=0),
    "bayes-ucb": lambda: bandit.BayesUCB(seed=0),
    "thompson": lambda: bandit.ThompsonSampling(reward_obj=proba.Beta(), seed=0),
}
_OBP_CLASS_NAMES = {"random": "Random", "thompson": "BernoulliTS"}
_MABWISER_POLICIES = {
    "random": lambda: LearningPolicy.Random(),
    "epsilon-greedy": lambda: LearningPolicy.EpsilonGreedy(0.1),
    "softmax": lambda: LearningPolicy.Softmax(),
    "ucb1": lambda: LearningPolicy.UCB1(),
    "thompson": lambda: LearningPolicy.ThompsonSampling(),
}


def adapt_gittins(arm_count):
    state, candidates = gittins.create(bits=8, horizon=3600.0), [(str(arm), {}) for arm in range(arm_count)]

    def run(means, uniform_samples):
        for sample in uniform_samples:
            record = gittins.decide(state, {}, candidates, 0.0, "salt")
            gittins.learn(state, record.decision_id, 1.0 if sample < means[record.chosen] else 0.0, 0.0)

    return run


def adapt_river(policy, arm_count):
    learner, arms = RIVER_POLICIES[policy](), list(range(arm_count))

    def run(means, uniform_samples):
        for sample in uniform_samples:
            arm = learner.pull(arms)
            learner.update(arm, sample < means[arm])

    return run


def adapt_obp(policy, arm_count):
    policy_class = getattr(import_obp("policy.contextfree"), _OBP_CLASS_NAMES[policy])
    learner = policy_class(n_actions=arm_count, random_state=0)

    def run(means, uniform_samples):
        for sample in uniform_samples:
            arm = learner.select_action()[0]
            learner.update_params(arm, 1.0 if sample < means[arm] else 0.0)

    return run


def adapt_mabwiser(policy, arm_count):
    learner = MAB(list(range(arm_count)), _MABWISER_POLICIES[policy]())
    learner.fit(np.arange(arm_count), np.zeros(arm_count))

    def run(means, uniform_samples):
        chosen = np.atleast_1d(
            learner.predict(uniform_samples[:, None])
        )  # The contexts only set the row count.
        learner.partial_fit(chosen, 1.0 * (uniform_samples < means[chosen]))

    return run


# Adapters by policy name, and then by peer name.
SEQUENTIAL_PEERS = {policy: {"river": partial(adapt_river, policy)} for policy in RIVER_POLICIES}
SEQUENTIAL_PEERS["epsilon-greedy"]["gittins"] = adapt_gittins
for name in _OBP_CLASS_NAMES:
    SEQUENTIAL_PEERS[name]["obp"] = partial(adapt_obp, name)
BATCH_PEERS = {policy: {"MABWiser": partial(adapt_mabwiser, policy)} for policy in _MABWISER_POLICIES}
