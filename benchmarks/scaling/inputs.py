"""Seeded inputs that several modules share. Files are written to the current directory."""

from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
import polars as pl

import regretless as rl
from benchmarks.timing import Job

SEED = 0
# The scaling cases use other dimensions than the fixed-size cases, so that tuning for one shape cannot hide.
SCALING_ARMS, SCALING_FEATURES, FIXED_ARMS = 7, 13, 10


def create_rng() -> np.random.Generator:
    return np.random.default_rng(SEED)


def sample_bernoulli_inputs(arm_count: int, step_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of each arm, and the uniform sample that decides the reward of each step."""
    rng = create_rng()
    return rng.random(arm_count), rng.random(step_count)


@lru_cache(8)
def sample_numeric_contexts(
    feature_count: int, row_count: int, arm_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return standard normal contexts, and the only arm with a reward in each."""
    contexts = create_rng().standard_normal((row_count, feature_count))
    return contexts, contexts[:, :arm_count].argmax(axis=1)


@lru_cache(8)
def sample_text_contexts(
    key_count: int, row_count: int, arm_count: int, *, zipf: bool = True
) -> tuple[list[dict], np.ndarray]:
    """Return dicts of text, and the only arm with a reward in each, which the first key determines.

    The values of each key follow Zipf's law or, without `zipf`, are uniform over `arm_count` categories.
    """
    rng, shape = create_rng(), (row_count, key_count)
    values = rng.zipf(1.5, shape) if zipf else rng.integers(arm_count, size=shape)
    contexts = [{f"k{key}": f"v{value}" for key, value in enumerate(row)} for row in values.tolist()]
    return contexts, values[:, 0] % arm_count


@lru_cache(4)
def sample_log(row_count: int, arm_count: int = SCALING_ARMS, feature_count: int = 4) -> pl.DataFrame:
    """Return the log of an even traffic split, with click rates of 10 to 20%."""
    rng = create_rng()
    arms = rng.integers(arm_count, size=row_count)
    rewards = (rng.random(row_count) < 0.1 + 0.1 * arms / arm_count).astype(int)
    features = {f"x{index}": rng.normal(size=row_count).round(4) for index in range(feature_count)}
    return pl.DataFrame(
        {"arm": arms, "reward": rewards, "probability": np.full(row_count, 1 / arm_count), **features}
    )


@cache
def write_csv_log(row_count: int, text_column_count: int = 0) -> Path:
    """Write `sample_log` with additional columns of text, and return its path."""
    path, log = Path(f"log-{row_count}-{text_column_count}.csv"), sample_log(row_count)
    if text_column_count:
        log = log.hstack(pl.DataFrame(sample_text_contexts(text_column_count, row_count, SCALING_ARMS)[0]))
    log.write_csv(path)
    return path


def create_simulation_job(
    problem: object, policy: object, run_count: int, horizon: int, **options: object
) -> Job:
    """Return a call of `simulate`, on one thread unless `options` sets `threads`."""
    return partial(
        rl.simulate, problem, policy, runs=run_count, horizon=horizon, seed=SEED, **{"threads": 1} | options
    )
