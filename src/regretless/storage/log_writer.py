"""Appends records to a decision log file."""

import io
import os
import weakref
from pathlib import Path

from regretless.core.errors import InputError
from regretless.storage.log_format import LogHeader, LogRecord, encode_records, is_log_file


class LogWriter:
    """Appends records to a file that threads and processes may share.

    Each call is one `write` to a file opened for appending, so lines never interleave and are never
    buffered: a record survives a process crash. There is no `fsync`, so it may not survive a power failure.

    If the file is renamed, deleted or truncated, the next write reopens `path` and starts with `header`,
    which the caller keeps up to date.
    """

    def __init__(self, path: str | os.PathLike[str], header: LogHeader) -> None:
        self.path, self.header = Path(path).expanduser().absolute(), header
        self._path_bytes = os.fsencode(self.path)
        self._file = self._open_path()
        self.close = weakref.finalize(self, self._file.close)
        self._start_file()

    def _open_path(self) -> io.FileIO:
        path = self.path
        try:
            if path.is_file() and path.stat().st_size and not is_log_file(path):
                raise InputError(f"{path} exists and is not a decision log; choose another file")
            return path.open("a+b", buffering=0)
        except OSError as error:
            raise InputError(f"cannot write the log {path}: {error.strerror}; choose another file") from error

    def _start_file(self) -> None:
        """Write `header`, and record the identity and the size by which rotation is detected."""
        self._append_lines(self._get_missing_newline() + encode_records([self.header]))
        status = os.fstat(self._file.fileno())
        self._minimum_size, self._file_id = status.st_size, (status.st_ino, status.st_dev)

    def write(self, *records: LogRecord) -> None:
        """Append one record, or a batch with `write(*records)`. If one cannot be encoded, none is written."""
        lines = encode_records(records)
        size = self._reopen_if_rotated()
        self._append_lines(lines)
        if size:  # A device, such as /dev/null, always has size 0.
            self._minimum_size = size + len(lines)

    def _reopen_if_rotated(self) -> int:
        """Ensure that the open file is the one at `path` and has `header`, and return its size."""
        minimum_size = self._minimum_size  # Read before `stat`, since another thread may append.
        try:
            status = os.stat(self._path_bytes)  # noqa: PTH116 (faster than Path.stat)
        except OSError:
            pass  # `_open_path` creates the file, or reports the error.
        else:
            if status.st_size >= minimum_size and (status.st_ino, status.st_dev) == self._file_id:
                return status.st_size
        with self._open_path() as file:
            # Replacing the descriptor is atomic, so a concurrent write never finds it closed.
            os.dup2(file.fileno(), self._file.fileno(), inheritable=False)
        self._start_file()
        return self._minimum_size

    def _append_lines(self, lines: bytes) -> None:
        while (written := self._file.write(lines)) < len(lines):
            # Another writer may have appended after this partial write, so rewrite the torn line in full.
            lines = b"\n" + lines[lines.rfind(b"\n", 0, written) + 1 :]

    def _get_missing_newline(self) -> bytes:
        """Return a newline if the file's last line is unterminated, as after a crash, and else no bytes."""
        if self._file.seek(0, os.SEEK_END) == 0:
            return b""
        self._file.seek(-1, os.SEEK_END)
        return b"" if self._file.read(1) == b"\n" else b"\n"
