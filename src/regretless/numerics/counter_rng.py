"""A counter-based random number generator: each value is a pure function of a key and a counter.

A key identifies a stream, such as one run's rewards, and `draw_bits(key, i)` is the i-th 64-bit value of that
stream. Any value can be used as the key of a substream, for an arm or a rejection sampler's attempts. So a run
gets the same numbers in any batch, thread or process, and all policies get the same problem instances and the
same noise (common random numbers).

From Python, convert a returned value with `np.uint64` before passing it back as a key.
"""

import numpy as np

from regretless.core.types import Array
from regretless.jit.decorators import jit_entry, jit_inline

RandomBits = np.uint64

# The streams of one run.
INSTANCE_STREAM, REWARD_STREAM, DRIFT_STREAM, POLICY_STREAM, SELECTION_STREAM, CONTEXT_STREAM = range(6)

MAX_SEED = 2**63 - 1
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's increment: 2⁶⁴ divided by the golden ratio.


@jit_inline
def draw_bits(key: RandomBits, counter: int) -> RandomBits:
    """Return value number `counter` of the stream `key`: that output of SplitMix64 seeded with `key`."""
    z = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * _GOLDEN_GAMMA
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@jit_inline
def sample_uniform(random_bits: RandomBits) -> float:
    """Return a uniform sample in the open interval (0, 1), from the top 52 of `random_bits`."""
    # Filling a mantissa vectorises everywhere; converting a 64-bit integer does so only with AVX-512.
    between_1_and_2 = np.uint64((random_bits >> np.uint64(12)) | np.uint64(0x3FF0000000000000)).view(
        np.float64
    )
    return between_1_and_2 - (1.0 - 2.0**-53)


@jit_inline
def sample_integer(random_bits: RandomBits, count: int) -> int:
    """Return a uniform integer in [0, `count`)."""
    return int(sample_uniform(random_bits) * count)


@jit_inline
def derive_run_key(seed: int, run: int, stream: int) -> RandomBits:
    """Return the key of `stream`, one of the `*_STREAM` constants, for run number `run`."""
    return draw_bits(draw_bits(draw_bits(np.uint64(seed), 0), run), stream)


@jit_entry(allocates=True)
def _fill_keys(seed: int, first_run: int, stream: int, keys: Array) -> None:
    for lane in range(len(keys)):
        keys[lane] = derive_run_key(seed, first_run + lane, stream)


def derive_run_keys(seed: int, first_run: int, run_count: int, stream: int) -> Array:
    """Return the uint64 keys [run] of `stream` for `run_count` consecutive runs, starting at `first_run`."""
    keys = np.empty(run_count, np.uint64)
    _fill_keys(seed, first_run, stream, keys)
    return keys
