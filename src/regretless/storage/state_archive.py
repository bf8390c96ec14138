"""Saved state: one file of named arrays and plain values, with a kind, a format version and a checksum.

The file is a zip archive that holds `state.json` and one `.npy` member for each array, so any NumPy can
open it. Nothing in it is pickled, and it replaces an older file atomically, after it is flushed to disk.
"""

import io
import zipfile
import zlib
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import numpy as np

from regretless.core.errors import InputError
from regretless.core.files import PathLike, open_atomic
from regretless.core.types import Array

_MANIFEST_NAME = "state.json"


class _Manifest[Value](msgspec.Struct):
    kind: str
    format: int
    arrays: list[str]
    values: dict[str, Value]


class StateArchive(NamedTuple):
    """An archive's contents. `kind` is the type of object, such as "bandit", and has its own `format_version`."""

    kind: str
    format_version: int
    values: dict[str, Any]  # JSON-serialisable.
    arrays: Mapping[str, Array]

    def _write_zip(self, file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            manifest = _Manifest(self.kind, self.format_version, list(self.arrays), self.values)
            archive.writestr(zipfile.ZipInfo(_MANIFEST_NAME), msgspec.json.encode(manifest))
            for name, array in self.arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)

    def to_bytes(self) -> bytes:
        self._write_zip(buffer := io.BytesIO())
        return buffer.getvalue()

    def write(self, path: PathLike) -> None:
        with open_atomic(path) as file:
            self._write_zip(file)

    def validate_header(self, kind: str, max_version: int, name: str) -> StateArchive:
        """Return `self`, or raise `InputError` if it is of another `kind` or has a format above `max_version`."""
        if self.kind != kind:
            raise InputError(
                f"{name} holds a saved {self.kind:.40}, not a {kind}; open it with {self.kind.title():.40}.load"
            )
        if self.format_version < 1:
            raise create_damaged_file_error(name, kind)
        if self.format_version > max_version:
            raise InputError(
                f"{name} has format {self.format_version}, and this release reads up to {max_version}; "
                "upgrade regretless"
            )
        return self

    @classmethod
    def _read_zip(
        cls, file: BinaryIO, kind: str, max_version: int, name: str, raw_keys: Container[str]
    ) -> StateArchive:
        """Read and validate an archive. The zip members' CRCs detect corruption."""
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = msgspec.json.decode(archive.read(_MANIFEST_NAME), type=_Manifest[msgspec.Raw])
                arrays = {
                    array: np.lib.format.read_array(
                        io.BytesIO(archive.read(f"{array}.npy")), allow_pickle=False
                    )
                    for array in manifest.arrays
                }
            values = {
                key: text if key in raw_keys else msgspec.json.decode(text)
                for key, text in manifest.values.items()
            }
        except (
            zipfile.BadZipFile,
            zlib.error,
            KeyError,
            ValueError,
            EOFError,
            OSError,
            RuntimeError,
        ) as error:
            raise create_damaged_file_error(name, kind) from error
        return cls(manifest.kind, manifest.format, values, arrays).validate_header(kind, max_version, name)

    @classmethod
    def from_bytes(
        cls, content: bytes, kind: str, max_version: int, name: str = "the saved state"
    ) -> StateArchive:
        """Read an archive of this `kind`, with a format up to `max_version`. Error messages call it `name`."""
        return cls._read_zip(io.BytesIO(content), kind, max_version, name, ())

    @classmethod
    def read(
        cls, path: PathLike, kind: str, max_version: int, *, raw_keys: Container[str] = ()
    ) -> StateArchive:
        """Like `from_bytes`, for a file. The values of `raw_keys` stay encoded, for the caller to decode."""
        with Path(path).expanduser().open("rb") as file:
            return cls._read_zip(file, kind, max_version, str(path), raw_keys)


def create_damaged_file_error(name: object, kind: str, cause: object = None) -> InputError:
    """Return the error for a file that is corrupt, or was not written by `save`."""
    detail = f" ({cause!s:.200})" if cause else ""
    return InputError(f"{name} is damaged, or is not a saved {kind}{detail}; restore it from a backup")
