"""An `IndexPolicy` uses the current values of its globals, and draws no random numbers."""

import random
import sys
import types
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numba
import numpy as np
import pytest
from numba.extending import register_jitable

import regretless as rl
from regretless.core.rewards import BINARY_REWARDS
from regretless.policies.base import Task

SIGN = 1.0
SIGNS = np.ones(1)
config = types.ModuleType("config")
config.sign = 1.0


def read_sign():
    return SIGN


jitted = config.read_sign = numba.njit(read_sign)
declared = numba.njit("float64()")(read_sign)
vectorized = numba.vectorize(["float64(float64)"])(lambda value: SIGN * value)


@register_jitable
def read_sign_indirectly():
    return jitted()


SIGN_READERS = {
    "global": lambda self, arm, t: SIGN * abs(arm.mean),
    "array": lambda self, arm, t: SIGNS[0] * arm.mean,
    "module": lambda self, arm, t: config.sign * arm.mean,
    "module-helper": lambda self, arm, t: config.read_sign() * arm.mean,
    "signature": lambda self, arm, t: declared() * arm.mean,
    "jitable": lambda self, arm, t: read_sign_indirectly() * arm.mean,
    "vectorize": lambda self, arm, t: vectorized(arm.mean),
}


class Signed(rl.IndexPolicy):
    def index(self, arm, t):
        return jitted() * arm.mean


def create_policy(function):
    class Custom(rl.IndexPolicy):
        index = function

    return Custom()


def measure_regret(policy, **options):
    """Return 1 if the policy prefers the higher mean, and 9 if it prefers the lower."""
    return rl.simulate("bernoulli:means=0,1", policy, horizon=10, runs=2, **options)[0].regret.mean()


@pytest.fixture
def negate_signs(monkeypatch):
    def negate_globals():
        monkeypatch.setattr(sys.modules[__name__], "SIGN", -1.0)
        monkeypatch.setattr(config, "sign", -1.0)
        SIGNS[0] = -1.0

    yield negate_globals
    SIGNS[0] = 1.0


@pytest.mark.parametrize("reader", SIGN_READERS)
def test_simulate_changed_global_uses_new_value(reader, negate_signs):
    policy = create_policy(SIGN_READERS[reader])
    assert measure_regret(policy) == 1
    negate_signs()
    assert measure_regret(policy) == 9


def test_simulate_changed_closure_variable_uses_new_value():
    sign = 1.0
    policy = create_policy(lambda self, arm, t: sign * arm.mean)
    assert measure_regret(policy) == 1
    sign = -1.0
    assert measure_regret(policy) == 9


def test_checkpoint_changed_global_stores_new_result(negate_signs, tmp_path):
    assert measure_regret(Signed(), checkpoint=tmp_path) == 1
    negate_signs()
    assert [measure_regret(Signed(), checkpoint=tmp_path) for _ in range(2)] == [9, 9]


def test_worker_changed_helper_global_uses_new_value(negate_signs):
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert measure_regret(Signed(), executor=executor) == 1
        negate_signs()
        assert measure_regret(Signed(), executor=executor) == 9


def test_build_kernels_unchanged_globals_reuses_kernel(monkeypatch):
    kernel = Signed().build_kernels(Task(2, BINARY_REWARDS)).compute_scores
    monkeypatch.setitem(globals(), "mean", 3.0)  # `index` reads only an attribute of this name.
    assert Signed().build_kernels(Task(2, BINARY_REWARDS)).compute_scores is kernel


@numba.njit
def draw_noise():
    return np.random.normal()  # noqa: NPY002


@pytest.mark.parametrize(
    "index",
    [
        lambda self, arm, t: np.random.random(),  # noqa: NPY002
        lambda self, arm, t: random.random(),
        lambda self, arm, t: draw_noise(),
    ],
    ids=["numpy", "stdlib", "helper"],
)
def test_index_random_call_raises(index):
    with pytest.raises(rl.InputError, match=r"calls random or np\.random"):
        measure_regret(create_policy(index))
    with pytest.raises(rl.InputError, match=r"calls random or np\.random"):
        rl.Bandit(3, create_policy(index))
