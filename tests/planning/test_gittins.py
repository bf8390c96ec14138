import math

import numpy as np
import pytest
from scipy import optimize, special, stats

from regretless.core.errors import InputError
from regretless.planning import gittins_index, gittins_tables, normal_gittins_index
from regretless.planning.gittins_tables import (
    build_discounted_table,
    build_finite_horizon_table,
    compute_count_coordinate,
    compute_horizon_coordinate,
    compute_index_log_odds,
    interpolate_standardized_bonus,
)


def compute_reference_beta_index(a, b, discount, depth):
    def compute_advantage(rate):
        value = np.zeros(depth + 1)
        for pulls in range(depth - 1, -1, -1):
            mean = (a + np.arange(pulls + 1)) / (a + b + pulls)
            continue_value = mean - rate + discount * (mean * value[1:] + (1 - mean) * value[:-1])
            value = np.maximum(continue_value, 0)
        return continue_value[0]

    return optimize.brentq(compute_advantage, a / (a + b) - 1e-9, 1, xtol=1e-10)


def compute_reference_normal_bonus(count, horizon):
    means = np.linspace(-8, 8, 2001) / math.sqrt(count)
    value = np.zeros_like(means)
    for pulls in range(horizon - 1, -1, -1):
        step = stats.norm.pdf(means, scale=1 / math.sqrt((count + pulls) * (count + pulls + 1)))
        continue_value = means + np.convolve(value, step / step.sum(), "same")
        value = np.maximum(continue_value, 0)
    return -np.interp(0, continue_value[:1100], means[:1100])


@pytest.mark.parametrize(
    ("a", "b", "index"),
    [(1, 1, 0.7029), (2, 1, 0.8001), (3, 1, 0.8452), (1, 2, 0.5001), (2, 2, 0.6346), (1, 3, 0.3796)],
)
def test_gittins_index_with_discount_matches_published(a, b, index):
    assert gittins_index(a, b, discount=0.9) == pytest.approx(index, abs=5e-5)


@pytest.mark.parametrize(("count", "index"), [(1, 0.9956), (2, 0.6343), (3, 0.4781)])
def test_normal_index_with_discount_matches_published(count, index):
    assert normal_gittins_index(count, discount=0.95) == pytest.approx(index, abs=1e-4)
    assert normal_gittins_index(count, mean=5, noise=10, discount=0.95) == pytest.approx(
        5 + 10 * index, abs=1e-3
    )


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.01, 0.02), (0.5, 300), (700, 2.5), (4000, 6000), (1e9, 2e9)])
def test_gittins_index_across_counts_matches_reference(a, b):
    assert gittins_index(a, b, discount=0.99) == pytest.approx(
        compute_reference_beta_index(a, b, 0.99, 1500), abs=1e-7
    )
    for horizon in 1, 2, 50:
        assert gittins_index(a, b, horizon=horizon) == pytest.approx(
            compute_reference_beta_index(a, b, 1, horizon), abs=1e-8
        )
    assert gittins_index(a, b, horizon=9, discount=0.5) == pytest.approx(
        compute_reference_beta_index(a, b, 0.5, 9), abs=1e-8
    )


def test_gittins_index_with_long_horizon_meets_tolerance():
    assert gittins_index(2, 5, horizon=6000) == pytest.approx(
        compute_reference_beta_index(2, 5, 1, 6000), abs=1e-6
    )


@pytest.mark.parametrize(("count", "horizon"), [(1, 2), (0.1, 5), (3, 30)])
def test_normal_index_with_horizon_matches_reference(count, horizon):
    assert normal_gittins_index(count, horizon=horizon) == pytest.approx(
        compute_reference_normal_bonus(count, horizon), 1e-3
    )


def test_normal_index_with_diffuse_prior_matches_full_information():
    full_information_bonus = optimize.brentq(
        lambda z: 99 * (stats.norm.pdf(z) - z * stats.norm.sf(z)) - z, 0, 5
    )
    assert normal_gittins_index(1e-6, discount=0.99) == pytest.approx(1000 * full_information_bonus, rel=1e-5)


def test_gittins_index_with_large_counts_matches_normal_index():
    bonus = gittins_index(1e6, 1e6, horizon=10**6) - 0.5
    assert bonus == pytest.approx(normal_gittins_index(2e6, noise=0.5, horizon=10**6), rel=2e-3)


def test_index_without_later_pulls_equals_mean():
    assert gittins_index(1, 3, discount=0) == 0.25
    assert normal_gittins_index(1, mean=2, discount=0) == normal_gittins_index(1, mean=2, horizon=1) == 2


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"discount": 1},
        {"discount": math.nan},
        {"horizon": 0},
        {"horizon": 2.5},
        {"alpha": 0, "horizon": 5},
    ],
)
def test_gittins_index_with_invalid_arguments_raises(arguments):
    with pytest.raises(InputError):
        gittins_index(**{"alpha": 1, "beta": 1} | arguments)


@pytest.mark.parametrize("horizon", [None, 3, 40, 1000])
@pytest.mark.parametrize(("a", "b"), [(1, 1), (2, 3), (1.5, 40), (90, 2), (300, 500), (3e8, 1e9)])
def test_table_interpolation_across_states_matches_solver(a, b, horizon):
    objective, remaining_pulls = (
        ({"horizon": horizon}, horizon - 1.0) if horizon else ({"discount": 0.9}, 9.0)
    )
    beta_table, normal_table = (
        build_finite_horizon_table(1.0, 1000, normal=normal)
        if horizon
        else build_discounted_table(1.0, 0.9, normal=normal)
        for normal in (False, True)
    )
    tolerance = 0.02 if horizon else 0.003
    a, b = float(a), float(b)
    standardized_bonus = interpolate_standardized_bonus(
        beta_table,
        compute_count_coordinate(beta_table, a),
        compute_count_coordinate(beta_table, b),
        compute_horizon_coordinate(a + b, remaining_pulls),
    )
    index = special.expit(compute_index_log_odds(a, b, standardized_bonus))
    assert index == pytest.approx(gittins_index(a, b, **objective), abs=tolerance * stats.beta.std(a, b))
    normal_bonus = interpolate_standardized_bonus(
        normal_table,
        compute_count_coordinate(normal_table, a),
        0.0,
        compute_horizon_coordinate(a, remaining_pulls),
    ) / math.sqrt(a)
    assert normal_bonus == pytest.approx(normal_gittins_index(a, **objective), abs=tolerance / math.sqrt(a))


def test_table_layer_on_disk_is_reused_unless_corrupt(monkeypatch, tmp_path):
    solved_layers, solve = [], gittins_tables._solve_layer
    monkeypatch.setattr(gittins_tables, "get_cache_directory", lambda: tmp_path)
    monkeypatch.setattr(
        gittins_tables, "_solve_layer", lambda *key: solved_layers.append(key[-1]) or solve(*key)
    )

    def reload_table(horizon):
        gittins_tables._load_layer.cache_clear()
        return build_finite_horizon_table(1.0, horizon, normal=True)

    first = reload_table(5)
    reload_table(20)
    np.testing.assert_array_equal(reload_table(5), first)
    assert solved_layers == list(range(10))
    for path in tmp_path.iterdir():
        stored = bytearray(path.read_bytes())
        stored[300] ^= 1
        path.write_bytes(stored)
    np.testing.assert_array_equal(reload_table(5), first)
    assert solved_layers[10:] == list(range(8))
