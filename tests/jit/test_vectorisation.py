"""Hot kernels compile to vector instructions. Losing them changes no result, so only the LLVM IR shows it."""

import re

import numpy as np

from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_function
from regretless.jit.function_snapshot import create_dispatcher, get_jit_arguments
from regretless.jit.native_struct import get_kernel_address
from regretless.policies.ucb import _score_by_moss
from regretless.problems.k_armed.base import EnvironmentState
from regretless.simulation.engines.k_armed import KArmedRunMetrics, _sample_rewards
from regretless.simulation.metrics import METRIC_COUNT, record_curve_point


def copy_kernel(kernel):
    """Return an uncached copy of `kernel`, since a kernel loaded from the cache has no IR to inspect."""
    function, options, _ = get_jit_arguments(kernel)
    return create_dispatcher(function, options)


def get_llvm_ir(kernel):
    (llvm_ir,) = kernel.inspect_llvm().values()
    return llvm_ir


def test_reward_sampling_both_distributions_vectorise():
    @jit_function
    def sample_rewards(state: PolicyState, environment: EnvironmentState, metrics: KArmedRunMetrics) -> None:
        _sample_rewards(state, environment, metrics)

    get_kernel_address(sample_rewards)
    # Each basic block that hashes eight counters at once is the body of a vectorised loop.
    basic_blocks = get_llvm_ir(sample_rewards).split("\n\n")
    loop_bodies = [body for body in basic_blocks if "xor <8 x i64>" in body]
    assert {"@llvm.sqrt.v8f32" in body for body in loop_bodies} == {False, True}  # Bernoulli and Normal.


def test_moss_scores_vectorise():
    kernel = copy_kernel(_score_by_moss)
    get_kernel_address(kernel)
    assert re.search(r"call .*@llvm\.sqrt\.v8f64", get_llvm_ir(kernel))


def test_curve_recording_sums_vectorise():
    kernel = copy_kernel(record_curve_point)
    kernel(np.zeros((METRIC_COUNT, 64)), np.zeros((METRIC_COUNT, 64)), np.zeros((METRIC_COUNT, 2)))
    assert re.search(r"fadd reassoc .*<\d+ x double>", get_llvm_ir(kernel))
