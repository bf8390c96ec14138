"""Time limits, random generators and closing of Gymnasium environments."""

import numpy as np
import pytest

import regretless as rl
import regretless.problems.mdp.environment  # Registers the package's environments.
from regretless.problems.mdp import Gym, RiverSwim

gymnasium = pytest.importorskip("gymnasium")


def create_lake():
    return gymnasium.make("FrozenLake-v1", is_slippery=False)  # Its own time limit is 100 steps.


def count_steps_until_truncated(environment):
    environment.reset(seed=0)
    return next(step for step in range(1, 1000) if environment.step(0)[3])


@pytest.mark.parametrize("episode_length", [7, 500])
@pytest.mark.parametrize("source", ["instance", "factory", "id", "built-in-id"])
def test_gym_episode_length_replaces_time_limit(source, episode_length):
    instance = create_lake()
    arguments = {
        "instance": {"env": instance},
        "factory": {"env": create_lake},
        "id": {"id": "FrozenLake-v1", "options": ("is_slippery=false",)},
        "built-in-id": {"id": "regretless/riverswim-episodic-v0"},
    }
    problem = Gym(**arguments[source], episode_length=episode_length)
    assert problem.build_mdp_spec().episode_length == episode_length
    assert count_steps_until_truncated(problem.environment()) == episode_length
    assert count_steps_until_truncated(instance) == 100


@pytest.mark.parametrize("bit_generator", [np.random.MT19937, np.random.PCG64, np.random.Philox])
def test_environment_any_bit_generator_follows_transition_table(bit_generator):
    environment, sample_count = RiverSwim().environment(), 2000
    environment.np_random = np.random.Generator(bit_generator(0))
    move_count = expected = 0
    for _ in range(sample_count):
        state = environment.reset()[0]
        move_count += environment.step(1)[0] > state
        expected += sum(outcome[0] for outcome in environment.P[state][1] if outcome[1] > state)
    assert move_count == pytest.approx(expected, abs=4 * np.sqrt(sample_count / 4))


@pytest.fixture
def environment_class():
    class CloseCountingEnvironment(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)
        instances = []  # noqa: RUF012
        valid_step_count = 10**9

        def __init__(self):
            self.close_count = self.step_count = 0
            self.instances.append(self)

        def __deepcopy__(self, memo):
            return CloseCountingEnvironment()

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            assert not self.close_count
            self.step_count += 1
            return 1, 1.0 if self.step_count <= self.valid_step_count else None, False, False, {}

        def close(self):
            self.close_count += 1

    return CloseCountingEnvironment


def test_simulate_and_extend_close_every_environment(environment_class):
    result = rl.simulate(Gym(env=environment_class), "q-learning", horizon=5, runs=20).extend(5).extend(5)
    assert result[0].reward.tolist() == [15] * 20
    assert {environment.close_count for environment in environment_class.instances} == {1}


def test_simulate_failed_step_closes_every_environment(environment_class):
    environment_class.valid_step_count = 3
    with pytest.raises(rl.InputError, match="finite number"):
        rl.simulate(Gym(env=environment_class), "q-learning", horizon=5, runs=20)
    assert {environment.close_count for environment in environment_class.instances} == {1}


def test_gym_rejected_environment_is_closed(environment_class):
    environment_class.observation_space = gymnasium.spaces.Box(0, 1)
    with pytest.raises(rl.InputError, match="not discrete"):
        Gym(env=environment_class)
    assert [environment.close_count for environment in environment_class.instances] == [1]


def test_gym_caller_instance_stays_open(environment_class):
    instance = environment_class()
    rl.simulate(Gym(env=instance), "q-learning", horizon=5, runs=2)
    rl.Agent.for_problem(instance, "q-learning")
    assert (instance.close_count, instance.step_count) == (0, 0)
    assert {environment.close_count for environment in environment_class.instances[1:]} == {1}
