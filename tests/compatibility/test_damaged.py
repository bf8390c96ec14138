"""Each key of each sample is damaged in turn, in a file whose checksums are valid."""

import copy
import functools
import math
import operator
import pickle
import zipfile

import numpy as np
import pytest

import regretless as rl
from tests.compatibility.archives import (
    SAMPLES_DIRECTORY,
    find_samples,
    get_sample_id,
    read_archive,
    write_archive,
)
from tests.compatibility.generate_fixtures import PROBE_CONTEXT, get_arm_features, run_agent

MISSING = sentinel("MISSING")
# `rmax` stores version numbers in `choices`, unless it plans by policy iteration.
INDEX_ARRAYS = {"rmax-policy-iteration": {"choices"}}
FLOAT_INDEX_ARRAYS = {
    "entered",
    "limited",
    "path_length",
    "next_state",
    "next_action",
    "arm.count",
    "shared.outcomes",
}


def replace_first(array, value):
    array = array.copy()
    array.flat[0] = value
    return array


def generate_invalid_arrays(name, array, sample_name):
    yield "missing", MISSING
    yield "extra axis", array[None]
    yield "text", array.astype(str)
    if name != "mean_rewards":  # It passes through the constructor, which takes any numbers.
        yield "wrong dtype", np.ones_like(array, np.float32 if array.dtype == float else float)
    if not array.size:
        return
    yield "row dropped", array[:-1]
    yield "column dropped", array[..., :-1]
    yield "row added", np.concatenate([array, array[:1]])
    if array.dtype == float and name != "shared.memory":  # There NaN is a missing feature.
        yield "NaN", replace_first(array, math.nan)
    is_index = array.dtype == np.int64 and (name != "choices" or name in INDEX_ARRAYS.get(sample_name, ()))
    if is_index or name in FLOAT_INDEX_ARRAYS:
        yield "index too high", replace_first(array, 10**6)
        yield "index too low", replace_first(array, -(10**6))


def generate_paths(value, path=()):
    """Yield the path of each key in a JSON value, and of the first item of each list."""
    items = (
        value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    )
    for key, item in items:
        yield (*path, key)
        yield from generate_paths(item, (*path, key))


def replace_value(container, path, value):
    container = copy.deepcopy(container)
    parent = functools.reduce(operator.getitem, path[:-1], container)
    if value is MISSING:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return container


def load_sample(sample_path, path):
    if sample_path.suffix == ".agent":
        return rl.Agent.load(path)
    return rl.Bandit.load(path) if sample_path.suffix == ".bandit" else rl.Ledger.load(path).bandit


def is_rejected(load):
    try:
        load()
    except rl.InputError as error:
        return "\n" not in str(error)
    return False


def get_value_paths(manifest):
    """Return the paths of the bandit's or agent's values, without a ledger's own."""
    return [path for path in generate_paths(manifest["values"]) if path[0] != "ledger"]


SAMPLES = [*find_samples("*.bandit"), *find_samples("ledger"), *find_samples("*.agent")]


@pytest.mark.parametrize("sample_path", SAMPLES, ids=get_sample_id)
def test_load_with_invalid_array_raises_input_error(sample_path, tmp_path):
    (manifest, arrays), path, accepted = read_archive(sample_path.read_bytes()), tmp_path / "damaged", []
    for name, array in arrays.items():
        for damage, replacement in generate_invalid_arrays(name, array, sample_path.stem):
            write_archive(path, manifest, replace_value(arrays, [name], replacement))
            if not is_rejected(lambda: load_sample(sample_path, path)):
                accepted.append((name, damage))
    assert accepted == []


@pytest.mark.parametrize("sample_path", SAMPLES, ids=get_sample_id)
def test_load_with_missing_or_mistyped_value_raises_input_error(sample_path, tmp_path):
    (manifest, arrays), path, accepted = read_archive(sample_path.read_bytes()), tmp_path / "damaged", []
    for value_path in get_value_paths(manifest):
        for replacement in MISSING, {"unexpected": "object"}:
            write_archive(path, replace_value(manifest, ("values", *value_path), replacement), arrays)
            if not is_rejected(lambda: load_sample(sample_path, path)):
                accepted.append((value_path, replacement))
    assert accepted == []


@pytest.mark.parametrize("sample_path", SAMPLES, ids=get_sample_id)
def test_load_with_negative_value_is_rejected_or_usable(sample_path, tmp_path):
    (manifest, arrays), path = read_archive(sample_path.read_bytes()), tmp_path / "damaged"
    for value_path in get_value_paths(manifest):
        write_archive(path, replace_value(manifest, ("values", *value_path), -7), arrays)
        try:
            loaded = load_sample(sample_path, path)
        except rl.InputError:
            continue
        if isinstance(loaded, rl.Agent):
            assert set(run_agent(loaded, 3)) <= {0, 1}, value_path
        else:
            features = get_arm_features(loaded) and {arm: {"size": 1} for arm in loaded.arms}
            loaded.update(decision := loaded.choose(PROBE_CONTEXT, features=features), 1)
            assert 0 < decision.probability <= 1, value_path


@pytest.mark.parametrize("sample_path", find_samples("*.pickle"), ids=get_sample_id)
def test_unpickle_with_invalid_array_raises_input_error(sample_path):
    restore, (snapshot, *arguments) = pickle.loads(sample_path.read_bytes()).__reduce__()
    statistics, accepted = snapshot.statistics, []
    for field, prefix in ("per_arm", "arm."), ("shared", "shared."):
        arrays = getattr(statistics, field)
        for name, array in arrays.items():
            for damage, replacement in generate_invalid_arrays(prefix + name, array, sample_path.stem):
                damaged = statistics._replace(**{field: replace_value(arrays, [name], replacement)})
                if not is_rejected(
                    functools.partial(restore, snapshot._replace(statistics=damaged), *arguments)
                ):
                    accepted.append((name, damage))
    assert accepted == []


@pytest.mark.parametrize(
    ("sample_name", "key", "value", "message"),
    [
        ("q-learning.agent", "q", MISSING, r"not a saved agent \(q is missing\)"),
        ("shared.bandit", "shared.terms", np.zeros((8, 1), np.int64), r"terms has shape \(8, 1\)"),
        ("bayes-optimal.bandit", "arm.total", np.full(3, -1.0), "total has a value out of range"),
        ("auto.agent", "familiarity", np.zeros(4, np.int64), "does not match familiarity"),
    ],
)
def test_load_with_invalid_array_names_file_and_key(sample_name, key, value, message, tmp_path):
    sample_path = SAMPLES_DIRECTORY / "0.1" / sample_name
    manifest, arrays = read_archive(sample_path.read_bytes())
    write_archive(tmp_path / "model", manifest, replace_value(arrays, [key], value))
    with pytest.raises(rl.InputError, match=f"model is damaged.*{message}"):
        load_sample(sample_path, tmp_path / "model")


def test_load_with_deeply_nested_manifest_raises_input_error(tmp_path):
    nested = "[" * 100_000 + "]" * 100_000
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr(
            "state.json", '{"kind":"bandit","format":1,"arrays":[],"values":{"a":' + nested + "}}"
        )
    with pytest.raises(rl.InputError, match="damaged"):
        rl.Bandit.load(tmp_path / "model")
