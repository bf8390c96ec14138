"""Irregular files through the public functions that read them."""

import gzip
from codecs import BOM_UTF8

import numpy as np
import pandas as pd
import polars as pl
import pytest

import regretless as rl
from regretless.core.errors import InputError

DEEP_JSON = b"[" * 100_000 + b"]" * 100_000


def evaluate_uniform(source):
    return rl.evaluate(source, "uniform").results


def analyze_arms(source):
    return rl.analyze(source).arms


def warm_start_bandit(source):
    bandit = rl.Bandit(["blue", "control"], "ucb1")
    bandit.warm_start(source)
    return bandit.explain().rows()


READERS = [evaluate_uniform, analyze_arms, warm_start_bandit]


@pytest.fixture
def log_path(tmp_path):
    bandit = rl.Bandit(["blue", "control"], "thompson", seed=0, log=tmp_path / "log.jsonl")
    for step in range(40):
        bandit.update(bandit.choose(), step % 2)
    return tmp_path / "log.jsonl"


@pytest.mark.parametrize("read", READERS)
def test_reader_one_uppercase_arm_matches_clean_table(read):
    rng = np.random.default_rng(0)
    arms = ["control", *rng.choice(["blue", "control"], 99).tolist()]
    clean = pl.DataFrame({"arm": arms, "reward": rng.integers(0, 2, 100), "probability": 0.5})
    assert read(clean.with_columns(arm=pl.Series(["CONTROL", *arms[1:]]))) == read(clean)


@pytest.mark.parametrize("read", READERS)
def test_reader_log_with_byte_order_mark_matches_clean_log(read, log_path):
    (path := log_path.with_name("marked.jsonl")).write_bytes(BOM_UTF8 + log_path.read_bytes())
    assert read(path) == read(log_path)


def test_analyze_gzipped_log_with_byte_order_mark_matches_clean_log(log_path):
    (path := log_path.with_suffix(".jsonl.gz")).write_bytes(gzip.compress(BOM_UTF8 + log_path.read_bytes()))
    assert analyze_arms(path) == analyze_arms(log_path)


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("line_index", [0, 3])
def test_reader_deeply_nested_line_raises(read, line_index, log_path):
    lines = log_path.read_bytes().splitlines(keepends=True)
    lines.insert(line_index, b'{"context":%b}\n' % DEEP_JSON)
    (path := log_path.with_name("deep.jsonl")).write_bytes(b"".join(lines))
    with pytest.raises(InputError, match=rf"deep\.jsonl, line {line_index + 1}: "):
        read(path)


@pytest.mark.parametrize("read", READERS)
def test_reader_pandas_extension_dtypes_and_unused_mixed_column_match_polars(read):
    rng = np.random.default_rng(0)
    columns = {
        "arm": rng.choice(["blue", "control"], 100),
        "reward": rng.integers(0, 2, 100),
        "probability": 0.5,
    }
    frame = pd.DataFrame(columns | {"note": [1, "a"] * 50}).astype({"arm": "category", "reward": "Int64"})
    assert read(frame) == read(pl.DataFrame(columns))


def test_warm_start_deeply_nested_context_raises(tmp_path):
    bandit = rl.Bandit(["blue", "control"], "linucb", log=(path := tmp_path / "log.jsonl"))
    bandit.update(bandit.choose({"age": "PLACEHOLDER"}), 1)
    path.write_bytes(path.read_bytes().replace(b'"PLACEHOLDER"', DEEP_JSON))
    with pytest.raises(InputError):
        rl.Bandit(["blue", "control"], "linucb").warm_start(path)
