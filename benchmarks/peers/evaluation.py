"""Off-policy evaluation peers. A log is a frame with the columns arm, reward, probability, x0, x1 and so on."""

import numpy as np
lazy from river import bandit
lazy from sklearn.linear_model import LogisticRegression

from benchmarks.peers.k_armed import RIVER_POLICIES
from benchmarks.peers.obp import import_obp

_OBP_CLASS_NAMES = {
    "ips": "InverseProbabilityWeighting",
    "snips": "SelfNormalizedInverseProbabilityWeighting",
    "dm": "DirectMethod",
    "dr": "DoublyRobust",
}


def create_obp_estimator(estimator):
    return getattr(import_obp("ope"), _OBP_CLASS_NAMES[estimator])()


def build_obp_arguments(arms, rewards, propensities, arm_count=None):
    """Return the arguments of an obp estimator for these columns and the uniform target."""
    arm_count = arm_count or int(arms.max()) + 1
    arguments = {"action": arms.to_numpy(), "reward": rewards.to_numpy(), "pscore": propensities.to_numpy()}
    return arguments | {"action_dist": np.full((len(arms), arm_count, 1), 1 / arm_count)}


def create_obp_job(estimator, log, arm_count):
    """Return a job that estimates the uniform target's value, with an interval from 100 bootstrap samples."""
    ope, arguments = import_obp("ope"), build_obp_arguments(*log["arm", "reward", "probability"], arm_count)
    contexts = log.select("^x.*$").to_numpy()

    def run():
        predictions = {}
        if estimator in ("dm", "dr"):
            model = ope.RegressionModel(n_actions=arm_count, base_model=LogisticRegression())
            predictions["estimated_rewards_by_reg_model"] = model.fit_predict(
                contexts, arguments["action"], arguments["reward"], n_folds=3, random_state=0
            )
        create_obp_estimator(estimator).estimate_interval(**arguments, **predictions, n_bootstrap_samples=100)

    return run


def create_river_replay_job(policy, log, arm_count):
    """Return a job that replays `policy` on `log`. river computes no interval."""
    arms = list(range(arm_count))
    history = [(arms, None, arm, reward) for arm, reward in log["arm", "reward"].iter_rows()]
    return lambda: bandit.evaluate_offline(RIVER_POLICIES[policy](), history)
