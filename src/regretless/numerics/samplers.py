"""Scalar samplers. Each takes 64 random bits, and draws any more that it needs from the substream with that key."""

import math

import numpy as np

from regretless.jit.decorators import jit_function, jit_inline
from regretless.numerics.counter_rng import RandomBits, draw_bits, sample_uniform
from regretless.numerics.elementary_functions import f32, log, log32, sin_cos32


@jit_inline(fastmath="contract")
def sample_radius(random_bits: RandomBits) -> f32:
    """Return the Box-Muller radius √(-2 ln u), with u in (0, 1) from the top 30 of `random_bits`."""
    odd_integer = np.int32(np.int32(random_bits >> np.uint64(33)) | np.int32(1))
    return np.sqrt(f32(-2) * log32(f32(odd_integer) * f32(2.0**-31)))


@jit_inline(fastmath="contract")
def rotate_radius(radius: f32, bits: np.int32) -> tuple[f32, f32]:
    """Return the Box-Muller pair (radius × cos θ, radius × sin θ), with a uniform θ from the top 22 of `bits`."""
    # The top 20 bits give an angle in (-π/4, π/4). The next two reflect it into one of the four quadrants.
    sine, cosine = sin_cos32((f32(np.int32(bits >> np.int32(12))) + f32(0.5)) * f32(math.pi * 2.0**-21))
    radius = -radius if np.int32(bits << np.int32(20)) < 0 else radius
    is_swapped = np.int32(bits << np.int32(21)) < 0
    return radius * (sine if is_swapped else cosine), radius * (cosine if is_swapped else sine)


@jit_inline
def sample_normal_pair(random_bits: RandomBits) -> tuple[f32, f32]:
    """Return two independent standard normal samples in single precision. The low 10 bits are not used."""
    return rotate_radius(sample_radius(random_bits), np.int32(random_bits))


@jit_inline
def sample_normal(random_bits: RandomBits) -> float:
    """Return a standard normal sample, which has single precision."""
    return np.float64(sample_normal_pair(random_bits)[0])


@jit_inline
def compute_log_acceptance(d: float, t: float) -> float:
    """Return the log probability that the Marsaglia-Tsang method accepts the proposal d(1 + t)³, for t > -1."""
    return 3 * d * (log(1 + t) - t * (1 - t * (0.5 - t / 3)))


@jit_inline
def is_accepted(d: float, x: float, u: float) -> bool:
    """Return whether the Marsaglia-Tsang test accepts the gamma proposal d(1 + t)³, where t = x/√(9d).

    `d` is the shape minus ⅓, `x` a standard normal sample and `u` a uniform sample. The test is
    ln u < 3d(ln(1 + t) - t + t²/2 - t³/3). Its right side is at least -3d t⁴ / (4 min(1, 1 + t)), and that
    squeeze decides most cases without a logarithm.
    """
    t = x / math.sqrt(9 * d)
    if t <= -1:
        return False
    if 12 * (1 - u) * min(1.0, 1 + t) > x * x * t * t:
        return True
    return math.log(u) < compute_log_acceptance(d, t)


@jit_function(allocates=True)
def sample_gamma_above_one(random_bits: RandomBits, shape: float) -> float:
    """Return a Gamma(`shape`) sample for `shape` ≥ 1, by Marsaglia-Tsang rejection sampling."""
    d, attempt = shape - 1 / 3, 0
    while True:
        x = sample_normal(draw_bits(random_bits, attempt))
        if is_accepted(d, x, sample_uniform(draw_bits(random_bits, attempt + 1))):
            cube_root = 1 + x / math.sqrt(9 * d)
            return d * cube_root * cube_root * cube_root
        attempt += 2


@jit_function(allocates=True)
def sample_log_gamma(random_bits: RandomBits, shape: float) -> float:
    """Return the logarithm of a Gamma(`shape`) sample. For a small `shape` the sample itself underflows.

    For `shape` < 1 it uses Gamma(shape) = Gamma(shape + 1) × u^(1/shape), with u uniform.
    """
    if shape >= 1:
        return math.log(sample_gamma_above_one(random_bits, shape))
    return (
        math.log(sample_gamma_above_one(draw_bits(random_bits, 0), shape + 1))
        + math.log(sample_uniform(draw_bits(random_bits, 1))) / shape
    )


@jit_function(allocates=True)
def sample_gamma(random_bits: RandomBits, shape: float) -> float:
    """Return a Gamma(`shape`) sample. To compare samples with `shape` below about 0.05, use `sample_log_gamma`."""
    return (
        sample_gamma_above_one(random_bits, shape)
        if shape >= 1
        else math.exp(sample_log_gamma(random_bits, shape))
    )


@jit_function(allocates=True)
def sample_beta(random_bits: RandomBits, a: float, b: float) -> float:
    """Return a Beta(`a`, `b`) sample as X / (X + Y), with X ~ Gamma(a) and Y ~ Gamma(b).

    If a parameter is below 1, the ratio is computed from logarithms, because X and Y can both underflow.
    """
    if min(a, b) >= 1:
        gamma_a = sample_gamma_above_one(draw_bits(random_bits, 0), a)
        return gamma_a / (gamma_a + sample_gamma_above_one(draw_bits(random_bits, 1), b))
    log_odds = sample_log_gamma(draw_bits(random_bits, 0), a) - sample_log_gamma(draw_bits(random_bits, 1), b)
    odds = math.exp(-abs(log_odds))
    return (1.0 if log_odds > 0 else odds) / (1 + odds)
