import math

import numpy as np
import pytest
from scipy import special, stats

from regretless.jit.decorators import jit_entry
from regretless.numerics import elementary_functions, samplers
from regretless.numerics.counter_rng import (
    POLICY_STREAM,
    REWARD_STREAM,
    derive_run_keys,
    draw_bits,
    sample_uniform,
)
from regretless.numerics.special_functions import (
    compute_beta_fraction,
    compute_log_beta,
    compute_normal_upper_quantile,
)

RNG = np.random.default_rng(0)
SIGNIFICANCE_LEVEL = 1e-4


def test_draw_bits_matches_splitmix64():
    state, mask = 1234567, 2**64 - 1
    for counter in range(5):
        z = state = (state + 0x9E3779B97F4A7C15) & mask
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & mask
        z = (z ^ z >> 27) * 0x94D049BB133111EB & mask
        assert draw_bits(np.uint64(1234567), counter) == z ^ z >> 31


def test_sample_uniform_extreme_bits_stay_in_open_interval():
    assert 0 < sample_uniform(np.uint64(0)) < sample_uniform(np.uint64(2**64 - 1)) < 1


def test_derive_run_keys_depend_only_on_seed_run_and_stream():
    assert np.array_equal(
        derive_run_keys(1, 5, 3, POLICY_STREAM), derive_run_keys(1, 0, 8, POLICY_STREAM)[5:]
    )
    keys = [
        derive_run_keys(seed, 0, 1000, stream)
        for seed in range(3)
        for stream in (POLICY_STREAM, REWARD_STREAM)
    ]
    assert len(np.unique(keys)) == 6000


def test_log_and_exp_match_math_module():
    for x in [*np.exp(RNG.uniform(-700, 700, 500)), *RNG.uniform(0.5, 2, 500), 1.0]:
        assert elementary_functions.log(x) == pytest.approx(math.log(x), rel=5e-16, abs=0)
    for x in RNG.uniform(-700, 700, 500):
        assert elementary_functions.exp(x) == pytest.approx(math.exp(x), rel=5e-16, abs=0)
    assert (elementary_functions.exp(0.0), elementary_functions.exp(-math.inf)) == (1, 0)


@jit_entry(allocates=True)
def draw_samples(shape, count):
    samples = np.empty((4, count))
    for i in range(count):
        random_bits = draw_bits(np.uint64(9), i)
        samples[0, i], samples[1, i] = samplers.sample_normal_pair(random_bits)
        samples[2, i], samples[3, i] = (
            samplers.sample_log_gamma(random_bits, shape),
            samplers.sample_beta(random_bits, shape, 2.5),
        )
    return samples


def test_sample_normal_pair_is_normal_and_independent():
    x, y = draw_samples(1.0, 400_000)[:2]
    for sample in x, y, (x + y) / math.sqrt(2):
        assert stats.kstest(sample, "norm").pvalue > SIGNIFICANCE_LEVEL
    assert (
        stats.binomtest(int(np.sum(abs(x) > 3.5)), len(x), 2 * stats.norm.sf(3.5)).pvalue > SIGNIFICANCE_LEVEL
    )


@pytest.mark.parametrize("shape", [0.001, 0.1, 1.0, 2.2, 1e3, 1e9])
def test_gamma_and_beta_samplers_any_shape_match_scipy(shape):
    log_gamma, beta = draw_samples(shape, 20_000)[2:]
    assert stats.kstest(log_gamma, stats.loggamma(shape).cdf).pvalue > SIGNIFICANCE_LEVEL
    quartile = stats.beta(shape, 2.5).ppf(0.75)
    assert stats.binomtest(int(np.sum(beta > quartile)), len(beta), 0.25).pvalue > SIGNIFICANCE_LEVEL


def test_special_functions_match_scipy():
    for a, b in [*np.exp(RNG.uniform(-6, 12, (200, 2))), (1.0, 1.0), (3.0, 11.0)]:
        assert compute_log_beta(a, b) == pytest.approx(special.betaln(a, b), rel=1e-9, abs=1e-9)
        x = min(special.betaincinv(a, b, 0.05), (a + 1) / (a + b + 2))
        if x > 1e-200:
            prefactor = math.exp(a * math.log(x) + b * math.log1p(-x) - compute_log_beta(a, b)) / a
            assert prefactor * compute_beta_fraction(a, b, x) == pytest.approx(
                special.betainc(a, b, x), rel=1e-8
            )
    for tail in 0.5, 0.3, 1e-3, 1e-12:
        assert compute_normal_upper_quantile(tail) == pytest.approx(stats.norm.isf(tail), abs=1e-12)
