"""rlberry-scool's tabular agents. An adapter takes a regretless problem and returns `fit(step_count)`."""

import logging
from functools import partial

import numpy as np
lazy import gymnasium
lazy from rlberry.envs import FiniteMDP
lazy from rlberry_scool import agents


def _create_environment(problem):
    gymnasium.logger.set_level = lambda level: None  # rlberry calls it on import; Gymnasium 1.0 removed it.
    logging.disable(logging.INFO)
    dynamics = problem.dynamics
    shape = dynamics.state_count, dynamics.action_count
    transitions = np.zeros((dynamics.state_count * dynamics.action_count, dynamics.state_count))
    np.add.at(transitions, (dynamics.pair_index, dynamics.next_state), dynamics.probability)
    rewards, initial_state = (
        dynamics.planning_model.mean_rewards.reshape(shape),
        int(dynamics.start_distribution.argmax()),
    )
    return FiniteMDP(rewards, transitions.reshape(*shape, -1), initial_state)


def adapt_model_free_agent(class_name, problem):
    environment = _create_environment(problem)
    return getattr(agents, class_name)(environment, exploration_type="epsilon", exploration_rate=0.1).fit


def adapt_ucbvi(problem):
    environment = _create_environment(problem)
    agent = agents.UCBVIAgent(environment, horizon=problem.episode_length)
    return lambda step_count: agent.fit(step_count // problem.episode_length)


# Adapters by policy name, and then by peer name.
MDP_PEERS = {
    "q-learning": {"rlberry": partial(adapt_model_free_agent, "QLAgent")},
    "sarsa": {"rlberry": partial(adapt_model_free_agent, "SARSAAgent")},
    "ucbvi": {"rlberry": adapt_ucbvi},
}
