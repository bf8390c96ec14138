"""Elementary functions as branch-free polynomials.

A call to the C math library prevents a loop from vectorising, and these functions do not. `log` and `exp` are
accurate to about 2 ulp. The single-precision functions are for samplers, whose inputs have no more bits.
"""

import math

import numpy as np

from regretless.jit.decorators import jit_inline

f32 = np.float32

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # Their sum is ln 2.
_ROUNDING_CONSTANT = 1.5 * 2.0**52  # Adding it to x leaves round(x) in the low bits of the mantissa.
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD  # √½ as a float64.
# Taylor coefficients, highest degree first.
_ATANH_COEFFICIENTS = tuple(2 / (2 * k + 1) for k in range(10, 0, -1))
_EXP_COEFFICIENTS = tuple(1 / math.factorial(k) for k in range(13, -1, -1))


@jit_inline(fastmath="contract")
def log(x: float) -> float:
    """Return ln x, for finite x of at least 1e-307.

    Writes x = 2ᵉ × m with m in [√½, √2). Then ln x = e ln 2 + 2 atanh(s), where s = (m - 1) / (m + 1). The series
    of atanh is evaluated as two independent Horner chains, to shorten the latency.
    """
    offset_bits = np.uint64(np.float64(x).view(np.uint64) + np.uint64(0x3FF0000000000000 - _SQRT_HALF_BITS))
    biased_exponent = np.uint64((offset_bits >> np.uint64(52)) | np.uint64(0x4330000000000000)).view(
        np.float64
    )
    exponent = biased_exponent - (2.0**52 + 1023)
    mantissa = np.uint64((offset_bits & np.uint64(2**52 - 1)) + np.uint64(_SQRT_HALF_BITS)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    z, c = s * s, _ATANH_COEFFICIENTS
    z2 = z * z
    even_terms = (((c[1] * z2 + c[3]) * z2 + c[5]) * z2 + c[7]) * z2 + c[9]
    odd_terms = (((c[0] * z2 + c[2]) * z2 + c[4]) * z2 + c[6]) * z2 + c[8]
    return exponent * _LN2_HIGH + (2 * s + (s * z * (even_terms + z * odd_terms) + exponent * _LN2_LOW))


@jit_inline(fastmath="contract")
def exp(x: float) -> float:
    """Return eˣ for x up to 709, or 0 for x below -708.

    Writes x = k ln 2 + r with an integer k and |r| ≤ ½ ln 2. Then eˣ = 2ᵏ eʳ, where eʳ is a Taylor polynomial
    of degree 13, and 2ᵏ is constructed from its exponent bits.
    """
    rounded = x * (1 / math.log(2)) + _ROUNDING_CONSTANT
    exponent = rounded - _ROUNDING_CONSTANT
    r = (x - exponent * _LN2_HIGH) - exponent * _LN2_LOW
    r2, c = r * r, _EXP_COEFFICIENTS
    odd_terms = (((((c[0] * r2 + c[2]) * r2 + c[4]) * r2 + c[6]) * r2 + c[8]) * r2 + c[10]) * r2 + c[12]
    even_terms = ((((c[1] * r2 + c[3]) * r2 + c[5]) * r2 + c[7]) * r2 + c[9]) * r2 + c[11]
    scale = np.uint64((np.float64(rounded).view(np.uint64) + np.uint64(1023)) << np.uint64(52))
    return (1 + (r * odd_terms + r2 * even_terms)) * scale.view(np.float64) if x > -708 else 0.0


@jit_inline(fastmath="contract")
def log32(x: f32) -> f32:
    """Return ln x in single precision, for a positive normal float x, by the method of `log`."""
    offset_bits = np.int32(f32(x).view(np.int32) - np.int32(0x3F3504F3))
    mantissa = np.int32((offset_bits & np.int32(0x7FFFFF)) + np.int32(0x3F3504F3)).view(np.float32)
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    z = s * s
    series = f32(2) + z * (f32(2 / 3) + z * (f32(2 / 5) + z * (f32(2 / 7) + z * f32(2 / 9))))
    return f32(np.int32(offset_bits >> np.int32(23))) * f32(math.log(2)) + s * series


@jit_inline(fastmath="contract")
def sin_cos32(x: f32) -> tuple[f32, f32]:
    """Return sin x and cos x in single precision, for |x| ≤ π/4, from their Taylor polynomials."""
    z = x * x
    sine = x + x * z * (f32(-1 / 6) + z * (f32(1 / 120) + z * (f32(-1 / 5040) + z * f32(1 / 362880))))
    cosine = f32(1) + z * (f32(-1 / 2) + z * (f32(1 / 24) + z * (f32(-1 / 720) + z * f32(1 / 40320))))
    return sine, cosine
