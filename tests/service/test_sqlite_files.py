"""Backups of an SQLite database, and reading one without write permission."""

import os
import re
import shutil
import signal
import stat
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from regretless.core.errors import InputError
from regretless.storage.log_format import DecisionRecord
from regretless.storage.sql.connection import Database
from regretless.storage.sql.log_export import LogExport
from tests.service.harness import PROCESS_CONTEXT, ServiceProcess, execute_sql, find_program

GUIDE = (Path(__file__).parents[2] / "docs" / "guides" / "deploy.md").read_text("utf-8")
NOBODY_UID = 65534


def count_decisions(path):
    with Database(path, writable=False) as database:
        return sum(
            isinstance(record, DecisionRecord)
            for chunk in LogExport(database, None).read_chunks()
            for record in chunk
        )


def count_decisions_unprivileged(path, writable_path):
    count_decisions(writable_path)  # Completes the imports, which another user may not be able to read.
    if os.geteuid() == 0:
        os.setuid(NOBODY_UID)
    return count_decisions(path)


def create_database(directory, stop_signal=signal.SIGTERM):
    with ServiceProcess(directory / "bandits.db", directory) as service:
        service.create_bandit().decide_batch(20)
        service.stop(stop_signal)
    return directory / "bandits.db"


def test_documented_backup_default_umask_has_mode_0600(tmp_path):
    find_program("sqlite3")
    command = re.search(r"^.*VACUUM INTO.*$", GUIDE, re.MULTILINE)[0]
    with ServiceProcess(tmp_path / "bandits.db", tmp_path) as service:
        service.create_bandit().decide_batch(20)
        subprocess.run(["sh", "-ec", command], cwd=tmp_path, umask=0o022, check=True)
    assert stat.S_IMODE((tmp_path / "backup.db").stat().st_mode) == 0o600
    assert count_decisions(tmp_path / "backup.db") == 20


@pytest.mark.parametrize(
    ("stop_signal", "suffixes"),
    [(signal.SIGTERM, [""]), (signal.SIGKILL, ["", "-wal", "-shm"]), (signal.SIGKILL, ["", "-wal"])],
    ids=["stopped", "killed", "killed-without-shm"],
)
def test_database_read_only_directory_is_readable(tmp_path, stop_signal, suffixes):
    source = create_database(tmp_path, stop_signal)
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, PROCESS_CONTEXT) as pool:
        path = Path(directory) / "bandits.db"
        for suffix in suffixes:
            Path(shutil.copy(f"{source}{suffix}", directory)).chmod(0o444)
        path.parent.chmod(0o555)
        assert pool.submit(count_decisions_unprivileged, path, source).result() == 20


def test_database_modified_during_unlocked_read_raises(tmp_path, monkeypatch):
    path = create_database(tmp_path)
    monkeypatch.setattr(os, "access", lambda *_, **__: False)
    with Database(path, writable=False) as database:
        export = LogExport(database, None)
        execute_sql(path, "DELETE FROM regretless_log WHERE sequence > 10")
        with pytest.raises(InputError, match="changed while"):
            list(export.read_chunks())
