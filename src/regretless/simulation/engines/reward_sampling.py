"""The reward distributions of the k-armed and contextual simulators."""

from regretless.jit.decorators import jit_inline
from regretless.jit.simd import where
from regretless.numerics.counter_rng import RandomBits, sample_uniform
from regretless.numerics.samplers import sample_normal


def encode_noise(noise_std: float | None) -> float:
    """Return the `noise` of `sample_reward` for Normal rewards or, if `noise_std` is None, Bernoulli ones."""
    return -1.0 if noise_std is None else noise_std


@jit_inline
def sample_reward(mean: float, noise: float, random_bits: RandomBits) -> float:
    """Sample from Bernoulli(`mean`) if `noise` is negative, and otherwise from Normal(`mean`, `noise`²)."""
    if noise < 0:
        return where(sample_uniform(random_bits) < mean, 1.0, 0.0)
    return mean + noise * sample_normal(random_bits)
