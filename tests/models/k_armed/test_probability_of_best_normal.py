import numpy as np
import pytest
from scipy.stats import norm

from regretless.core.rewards import REAL_REWARDS
from regretless.engine.initialization import create_policy_state
from regretless.jit.native_struct import get_entry_point
from regretless.policies.base import Task
from regretless.policies.contextual import LinearThompson


@pytest.mark.parametrize("arm_count", [2, 3, 10, 24, 40])
@pytest.mark.parametrize(("mean_scale", "log_std_range"), [(0.01, 0), (1, 0.1), (3, 0.5), (1, 1.5)])
def test_trapezoid_weights_for_random_posteriors_match_fine_grid(arm_count, mean_scale, log_std_range):
    rng, task = np.random.default_rng(arm_count), Task(arm_count, REAL_REWARDS)
    kernels = LinearThompson().build_kernels(task)
    state = create_policy_state(kernels, task, 1, 0.0)
    for _ in range(3):
        mean, std = (
            rng.normal(0, mean_scale, arm_count),
            np.exp(rng.uniform(-log_std_range, log_std_range, arm_count)),
        )
        eligible = (rng.random(arm_count) < 0.9) | (np.arange(arm_count) == 1)
        state.posterior_mean[:], state.posterior_std[:], state.eligible[:] = mean, std, eligible
        get_entry_point(kernels.compute_weights)(state.address)
        grid = np.linspace(-35, 35, 2001)[:, None]
        cdf = norm.cdf(grid, mean[eligible], std[eligible]) + 1e-300
        integrand = norm.pdf(grid, mean[eligible], std[eligible]) / cdf * cdf.prod(axis=1)[:, None]
        assert state.scores[eligible] == pytest.approx(integrand.sum(axis=0) * 70 / 2000, abs=1e-4)
