"""Special functions for kernels, which cannot be cached if they call SciPy."""

import math

import numpy as np

from regretless.jit.decorators import jit_function, jit_inline


@jit_inline
def compute_log_sigmoids(log_odds: float) -> tuple[float, float, float]:
    """Return x, ln x and ln(1 - x) for x = sigmoid(`log_odds`), without overflow or cancellation."""
    exp_term = math.exp(-abs(log_odds))
    log_normalizer = math.log1p(exp_term)
    x = (1.0 if log_odds > 0 else exp_term) / (1 + exp_term)
    return x, min(log_odds, 0.0) - log_normalizer, min(-log_odds, 0.0) - log_normalizer


@jit_inline
def _compute_stirling_error(x: float) -> float:
    """Return the error of Stirling's approximation: ln Γ(x) - (x - ½) ln x + x - ½ ln 2π."""
    if x < 12:
        integer_part = int(x)
        if integer_part == x:
            return _STIRLING_ERRORS[integer_part]
        return math.lgamma(x) - (x - 0.5) * math.log(x) + x - 0.5 * math.log(math.tau)
    inverse = 1 / x
    z = inverse * inverse
    return inverse * (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z * (1 / 1680 - z / 1188))))


_STIRLING_ERRORS = np.array(
    [0.0] + [math.lgamma(x) - (x - 0.5) * math.log(x) + x - math.log(math.tau) / 2 for x in range(1, 12)]
)


@jit_function
def compute_log_beta(a: float, b: float) -> float:
    """Return ln B(a, b) by Stirling's formula and its error. Three ln Γ terms would cancel for a large parameter."""
    smaller, larger = min(a, b), max(a, b)
    fraction = smaller / (a + b)
    correction = _compute_stirling_error(a) + _compute_stirling_error(b) - _compute_stirling_error(a + b)
    return (
        smaller * math.log(fraction)
        + larger * math.log1p(-fraction)
        - 0.5 * math.log(fraction * larger / math.tau)
        + correction
    )


@jit_function
def compute_beta_fraction(a: float, b: float, x: float) -> float:
    """Return the continued fraction F of the regularized incomplete beta function, for x < (a + 1)/(a + b + 2).

    I_x(a, b) = xᵃ (1 - x)ᵇ F / (a B(a, b)).
    """
    # The recurrence of the convergents, rescaled in each iteration so that the latest denominator is 1.
    numerator = denominator = value = 1 / (1 - (a + b) * x / (a + 1))
    for m in range(1, 1_000_000):
        common_factor = x / (a + 2 * m)
        even_coefficient, odd_coefficient = (
            m * (b - m) * common_factor / (a + 2 * m - 1),
            -(a + m) * (a + b + m) * common_factor / (a + 2 * m + 1),
        )
        numerator, denominator = value + even_coefficient * numerator, 1 + even_coefficient * denominator
        scale = 1 / (denominator + odd_coefficient)
        previous, value = value, (numerator + odd_coefficient * value) * scale
        if abs(value - previous) <= 1e-13 * value:
            break
        numerator, denominator = numerator * scale, denominator * scale
    return value


@jit_function
def compute_normal_upper_quantile(tail_probability: float) -> float:
    """Return the z that a standard normal exceeds with `tail_probability`, which is at most ½."""
    # Newton's method on the log of the tail probability. It starts above the root, so it converges monotonically.
    z = math.sqrt(-2 * math.log(2 * tail_probability))
    for _ in range(20):
        current_tail = 0.5 * math.erfc(z / math.sqrt(2))
        step = (
            math.log(current_tail / tail_probability)
            * current_tail
            * math.sqrt(math.tau)
            * math.exp(z * z / 2)
        )
        z += step
        if abs(step) < 1e-8:
            break
    return z
