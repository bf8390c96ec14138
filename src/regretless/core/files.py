"""Output files: validation of their paths, and atomic writes."""

import contextlib
import errno
import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from regretless.core.errors import InputError

PathLike = str | os.PathLike[str]


def validate_output_path(
    path: PathLike, suffixes: Collection[str] = (), *, protected_paths: Iterable[PathLike | None] = ()
) -> Path:
    """Return `path` with `~` expanded.

    Raises:
        InputError: If `path` is not writable, has none of `suffixes` (if any are given), or is the same file
            as one of `protected_paths`.
    """
    target = Path(path).expanduser()
    if any(
        other is not None and _is_same_file(target, Path(other).expanduser()) for other in protected_paths
    ):
        raise InputError(f"{path} is already read or written by this command; choose another name")
    if target.is_dir():
        raise InputError(f"{path} is a directory; name a file in it")
    if suffixes and target.suffix.lower() not in suffixes:
        raise InputError(f"cannot infer a format from the name {path}; end it with {' or '.join(suffixes)}")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no directory {target.parent}; create it first")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"cannot write {path}: permission denied; choose another path")
    return target


def _is_same_file(first: Path, second: Path) -> bool:
    return (
        first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()
    )


@contextlib.contextmanager
def open_atomic(path: PathLike) -> Iterator[BinaryIO]:
    """Open a temporary file that atomically replaces `path` once it is complete and synced to the disk."""
    target = validate_output_path(path).resolve()
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with temporary_path.open("xb") as file:
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            yield file
        with temporary_path.open("ab") as file:  # The caller's writer may have closed the first handle.
            os.fsync(file.fileno())
        temporary_path.replace(target)
        sync_directory(target.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory` to the disk, so that a rename in it survives a power failure."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except PermissionError:  # Windows cannot open a directory, nor can a user without read permission.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a directory.
            raise
    finally:
        os.close(descriptor)
