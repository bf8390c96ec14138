"""Read and write saved files without the package, so that the tests see exactly what is stored."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np

SAMPLES_DIRECTORY = Path(__file__).parent


def find_samples(pattern):
    return sorted(SAMPLES_DIRECTORY.glob(f"*/{pattern}"))


def get_sample_id(path):
    return f"{path.parent.name}/{path.name}"


def read_archive(content):
    """Return the manifest and the arrays in the bytes of a saved file."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        manifest = json.loads(archive.read("state.json"))
        return manifest, {
            name: np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in manifest["arrays"]
        }


def write_archive(path, manifest, arrays):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("state.json", json.dumps(manifest | {"arrays": list(arrays)}))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)


def save_and_read(instance, directory):
    """Return the manifest and the arrays that `instance.save` writes."""
    instance.save(directory / "saved")
    return read_archive((directory / "saved").read_bytes())


def flatten_json(value, path=()):
    """Return the scalars and empty containers in `value`, by their paths of keys and indices."""
    if not (isinstance(value, dict | list) and value):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in flatten_json(item, (*path, name)).items()}


def assert_archive_preserved(actual, expected):
    """Require every value and array in `expected` to be in `actual`, exactly. Later releases may add more."""
    (actual_manifest, actual_arrays), (expected_manifest, expected_arrays) = actual, expected
    actual_values, expected_values = (
        flatten_json(manifest["values"]) for manifest in (actual_manifest, expected_manifest)
    )
    differences = {
        path: (actual_values.get(path, "missing"), value)
        for path, value in expected_values.items()
        if value != {} and actual_values.get(path, "missing") != value
    }
    assert not differences, f"(actual, expected) by path: {differences}"
    for name, array in expected_arrays.items():
        np.testing.assert_array_equal(actual_arrays[name], array, err_msg=name, strict=True)
