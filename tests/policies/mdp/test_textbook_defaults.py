"""The default settings of published algorithms are their papers' constants."""

import math

import numpy as np
import pytest

import regretless as rl


def create_trained_agent(policy, visit_count, **options):
    """Return an agent of one state, whose two actions each had `visit_count` rewards of 0.25."""
    agent = rl.Agent(1, 2, policy, rewards=(0, 1), terminates=False, seed=0, **options)
    for step in range(2 * visit_count):
        agent.observe(0, step % 2, 0.25, 0)
    agent.act(0)
    return agent


@pytest.mark.parametrize(("horizon", "total_steps"), [(100_000, 100_000), (None, 10**6)])
def test_ucbvi_default_bonus_matches_paper(horizon, total_steps):
    agent = create_trained_agent("ucbvi", 40_000, episode_length=1, horizon=horizon)
    bonus = 7 * math.log(5 * 2 * total_steps / 0.05) / math.sqrt(40_000)
    np.testing.assert_allclose(agent.exploring_values(), 0.25 + bonus)


def test_ucrl2_default_reward_bound_matches_paper():
    bound = math.sqrt(7 * math.log(2 * 2 * 1001 / 0.05) / (2 * 500))
    np.testing.assert_allclose(create_trained_agent("ucrl2", 500).exploring_values(), 0.25 + bound)


def test_psrl_episodic_riverswim_beats_ucrl2():
    """Osband, Russo and Van Roy's ranking."""
    psrl, ucrl2 = rl.simulate("riverswim-episodic", ["psrl", "ucrl2"], runs=30)
    difference = ucrl2.regret - psrl.regret
    assert difference.mean() > 4 * difference.std(ddof=1) / math.sqrt(30)
