"""Gymnasium environments as problems, and problems as Gymnasium environments."""

import numpy as np
import pytest

import regretless as rl
from regretless.core.config import Family
from regretless.live.agent import Agent
from regretless.problems.mdp import Gym, Mdp
from regretless.problems.mdp.gymnasium_adapter import SpaceEncoder
from regretless.problems.registry import list_problems, resolve_problem

gymnasium = pytest.importorskip("gymnasium")
spaces = gymnasium.spaces
BUILT_IN_PROBLEMS = [cls() for name, cls in list_problems(Family.MDP).items() if name not in ("gym", "mdp")]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "problem", [*BUILT_IN_PROBLEMS, Mdp(transitions=[[[1]]], rewards=[1])], ids=lambda p: p.name
)
def test_environment_passes_check_env_and_round_trips(problem):
    from gymnasium.utils.env_checker import check_env

    check_env(problem.environment())
    assert Gym(env=problem.environment).best_total(100) == pytest.approx(problem.best_total(100))


def test_gymnasium_make_finds_registered_problem():
    environment = gymnasium.make("regretless.problems.mdp.environment:regretless/deep-sea-v0", size=3)
    environment.reset()
    assert [environment.step(0)[2] for _ in range(3)] == [False, False, True]


def test_gym_cliff_walking_values_stop_at_termination():
    assert Gym(id="CliffWalking-v1").value(discount=0.99) == pytest.approx(-12.2479, abs=1e-4)
    environment = gymnasium.make("CliffWalking-v1")
    agent, state = Agent.for_problem(environment, seed=0), environment.reset(seed=0)[0]
    for _ in range(1000):
        action = agent.act(state)
        next_state, reward, terminated, truncated, _ = environment.step(action)
        agent.observe(state, action, reward, next_state, terminated, truncated)
        state = environment.reset()[0] if terminated else next_state
    assert agent.q_values(0.99)[36].max() == pytest.approx(-12.2479, abs=1e-4)


def test_gym_frozen_lake_repeated_next_states_are_summed():
    problem = Gym(id="FrozenLake-v1")
    dynamics = problem.dynamics
    assert dynamics.probability[
        (dynamics.pair_index == 0) & (dynamics.next_state == 0)
    ].sum() == pytest.approx(2 / 3)
    assert (problem.value(), dynamics.episode_length, problem.grid_shape) == (
        pytest.approx(0.542, abs=1e-3),
        100,
        (4, 4),
    )


def test_gym_reward_wrapper_bypasses_transition_table():
    def create_doubled_reward_lake():
        lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
        return gymnasium.wrappers.TransformReward(lake, lambda reward: 2 * reward)

    result = rl.simulate(Gym(env=create_doubled_reward_lake), "auto", horizon=1200, runs=2)
    assert np.isnan(result[0].regret).all()
    assert result[0].curve("reward")[0][-300:].mean() == pytest.approx(2 / 6, abs=0.02)
    assert "regret is unknown" in str(result.to_dict())


def test_gym_without_table_simulates_reproducibly():
    first, second = (
        rl.simulate("gym:id=Blackjack-v1", "auto", horizon=300, runs=2, threads=t) for t in (1, 2)
    )
    np.testing.assert_array_equal(first[0].reward, second[0].reward)
    assert first[0].details["visits"].shape == (32 * 11 * 2, 2)
    with pytest.raises(rl.InputError, match="reward_range"):
        rl.simulate("gym:id=Blackjack-v1", "rmax")
    with pytest.raises(rl.InputError, match="widen"):
        rl.simulate("gym:id=Blackjack-v1:reward_range=0,1", "rmax", horizon=100, runs=1)


@pytest.mark.parametrize(
    ("name", "message"), [("CartPole-v1", "not discrete"), ("FrozenLak-v1", "FrozenLake")]
)
def test_gym_continuous_or_unknown_environment_raises(name, message):
    with pytest.raises(rl.InputError, match=message):
        Gym(id=name)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([[2, 3], [1, 2]], start=[[1, 0], [5, 0]]),
        spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)])),
    ],
)
def test_space_encoder_discrete_space_round_trips(space):
    encoder = SpaceEncoder(space, "states")
    members = [encoder.member(number) for number in range(encoder.count)]
    assert all(member in space for member in members)
    assert [encoder.number(member) for member in members] == list(range(encoder.count))


def test_gym_options_are_passed_to_environment():
    problem = resolve_problem("gym:id=FrozenLake-v1:options=is_slippery=false,map_name=8x8")
    assert problem.value(discount=0.9) == pytest.approx(0.9**13)
    with pytest.raises(rl.InputError, match="slipery"):
        resolve_problem("gym:id=FrozenLake-v1:options=slipery=false")


def test_gym_max_episode_steps_option_sets_episode_length():
    assert Gym(id="FrozenLake-v1", options=("max_episode_steps=5",)).build_mdp_spec().episode_length == 5


def test_gym_overridden_step_bypasses_transition_table():
    from gymnasium.envs.toy_text import FrozenLakeEnv

    class ConstantRewardLake(FrozenLakeEnv):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, -0.5, *rest

    assert rl.simulate(Gym(env=ConstantRewardLake), "auto", horizon=50, runs=1)[0].reward.tolist() == [-25]


class ConstantStepEnvironment(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, step_result=(1, 2.0, False, False, {})):
        self.step_result = step_result

    def reset(self, *, seed=None, options=None):
        self.random = np.random.RandomState(seed)
        return 0, {}

    def step(self, action):
        return self.step_result


def test_gym_reset_seed_is_valid_for_random_state():
    assert rl.simulate(Gym(env=ConstantStepEnvironment), "auto", horizon=5, runs=2)[0].reward.tolist() == [
        10,
        10,
    ]


@pytest.mark.parametrize(
    ("step_result", "message"),
    [((1, 0.0, False, {}), "terminated, truncated"), ((1, None, False, False, {}), "finite number")],
)
def test_gym_malformed_step_result_raises(step_result, message):
    with pytest.raises(rl.InputError, match=message):
        rl.simulate(Gym(env=ConstantStepEnvironment(step_result)), "auto", horizon=5, runs=1)


@pytest.mark.parametrize("outcome", [(1.0, 1, 0), (1.0, 1.5, 0, False), (1.0, (1, 2), 0, False)])
def test_gym_malformed_transition_table_raises(outcome):
    environment = gymnasium.make("FrozenLake-v1")
    environment.unwrapped.P[0][0] = [outcome]
    with pytest.raises(rl.InputError, match="cannot read the table"):
        Gym(env=environment)


@pytest.mark.parametrize("observation", [(1.5, 2, 0), ("1", 2, 0), None, 3, (1, 2), (1, 2, 0, 1), (32, 2, 0)])
def test_space_encoder_member_outside_space_raises(observation):
    with pytest.raises(rl.InputError, match="outside the space"):
        Gym(id="Blackjack-v1").observations.number(observation)
