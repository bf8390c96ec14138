"""Service processes and temporary databases, which listen only on loopback or on private Unix sockets."""

import contextlib
import itertools
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sa

# Services are forked from a process that has preloaded the imports, which dominate the startup time.
PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload(["regretless.service.server", "regretless.cli", "psycopg", __name__])
_ID_COUNTER = itertools.count()


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} seconds"
        time.sleep(0.02)
    return result


def _run_cli(arguments, log_path, environment):
    from regretless.cli import main

    os.environ.update(environment)
    os.dup2(os.open(log_path, os.O_WRONLY | os.O_APPEND), 2)
    sys.exit(main(arguments))


class ServiceProcess:
    """`regretless serve` in a child process, with an HTTP client for it."""

    def __init__(self, database_url, log_directory, environment=None, seed=None):
        self.seed = seed
        self.database_url = str(database_url)
        self.log_path = Path(log_directory) / f"service-{next(_ID_COUNTER)}.log"
        self.environment, self.client = environment or {}, httpx.Client(timeout=120, trust_env=False)
        self.start()

    def start(self, *, rebuilding=False):
        self.log_path.write_text("")
        arguments = ["serve", "--db", self.database_url, "--port", "0"]
        if self.seed is not None:
            arguments += ["--seed", str(self.seed)]
        self.process = PROCESS_CONTEXT.Process(
            target=_run_cli, args=(arguments, self.log_path, self.environment), daemon=True
        )
        self.process.start()
        wait_until(lambda: '"listening"' in self.log_path.read_text() or not self.process.is_alive(), 300)
        assert self.process.is_alive(), self.log_path.read_text()
        assert ("rebuilding" in self.log_path.read_text()) == rebuilding
        self.url = next(line["url"] for line in self.read_log_events() if line["event"] == "listening")

    def read_log_events(self):
        return [json.loads(line) for line in self.log_path.read_text().splitlines()]

    def stop(self, stop_signal=signal.SIGTERM):
        if stop_signal == signal.SIGKILL:
            self.url = None  # Another process may reuse its port.
        if self.process.is_alive():
            os.kill(self.process.pid, stop_signal)
        self.process.join(60)
        return self.process.exitcode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.stop(signal.SIGKILL)

    def send_request(self, method, path, body=None, **options):
        return self.client.request(method, self.url + path, json=body, **options)

    def create_bandit(self, name=None, **settings):
        bandit = BanditClient(self, name or f"bandit-{next(_ID_COUNTER)}")
        bandit.request_json(
            "PUT", "", {"arms": ["a", "b"], "reward_window": 3600, "policy": "thompson"} | settings
        )
        return bandit

    def advance_clock(self, seconds):
        """Advance the service clock by `seconds`, and wait until the expired windows have closed."""
        execute_sql(
            self.database_url,
            f"UPDATE regretless_service SET clock = clock + {seconds}, downtime = downtime - {seconds}",
        )
        previous = None
        while previous != (previous := self.send_request("GET", "/v1/bandits").json()):
            pass


class BanditClient:
    """An HTTP client for one bandit of `service`."""

    def __init__(self, service, name):
        self.service, self.name = service, name

    def send_request(self, method, path="", body=None, **options):
        return self.service.send_request(method, f"/v1/bandits/{self.name}{path}", body, **options)

    def request_json(self, method, path="", body=None, **options):
        response = self.send_request(method, path, body, **options)
        assert response.is_success, response.text
        return response.json()

    def decide(self, **body):
        return self.request_json("POST", "/decisions", body)

    def decide_batch(self, count, **body):
        return self.request_json("POST", "/decisions/batch", [body] * count)

    def reward(self, decision, reward=1):
        return self.request_json("POST", "/rewards", {"id": decision["id"], "reward": reward})["status"]

    def reward_batch(self, decisions, reward=lambda decision: 1):
        body = [{"id": decision["id"], "reward": reward(decision)} for decision in decisions]
        return [response["status"] for response in self.request_json("POST", "/rewards/batch", body)]

    def change_settings(self, **changes):
        return self.send_request("PUT", "", self.get_status()["settings"] | changes)

    def get_status(self):
        return self.request_json("GET")

    def get_arms(self):
        return {arm["arm"]: arm for arm in self.get_status()["arms"]}

    def get_log_records(self, kind, **parameters):
        lines = map(json.loads, self.send_request("GET", "/log", params=parameters).text.splitlines())
        return [line for line in lines if line["kind"] == kind]


def execute_sql(database_url, statement):
    """Execute `statement` on a separate connection, and return its rows, if any."""
    is_postgresql = "://" in str(database_url)
    url = (
        database_url.replace("postgresql:", "postgresql+psycopg:")
        if is_postgresql
        else f"sqlite:///{database_url}"
    )
    options = {"client_encoding": "utf8"} if is_postgresql else {"timeout": 60}
    engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT", connect_args=options)
    with engine.connect() as connection:
        result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


def find_program(name):
    """Return the path of a server program, which Debian installs outside a user's PATH, or skip the test."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return path or pytest.skip(f"{name} is not installed")


@contextlib.contextmanager
def run_daemon(command, socket_path, user=None):
    """Run a server program, and enter the context once it has created `socket_path`."""
    with subprocess.Popen(command, user=user) as process:
        try:
            wait_until(lambda: socket_path.exists() or process.poll() is not None)
            assert process.poll() is None
            yield process
        finally:
            process.terminate()


class PostgresCluster:
    """A PostgreSQL server that listens only on a Unix socket in its own temporary directory."""

    @staticmethod
    def find_binary_directory():
        candidates = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
        return candidates[-1] and Path(candidates[-1]).parent

    def __init__(self, port=5432):
        self.port = port  # It only names the socket file.
        self.directory = Path(tempfile.mkdtemp(prefix="regretless-pg-"))
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if self.user:
            shutil.chown(self.directory, self.user)
        self._run_program("initdb", "--no-sync", "--auth=trust", "--username=tester")
        self.start()

    def _run_program(self, program, *arguments):
        command = [self.find_binary_directory() / program, "-D", self.directory / "data", *arguments]
        subprocess.run(
            command, user=self.user, cwd=self.directory, check=True, capture_output=True, timeout=120
        )

    def start(self):
        self._run_program(
            "pg_ctl", "-l", self.directory / "log", "-o", f"-h '' -k {self.directory} -p {self.port}", "start"
        )

    def crash(self):
        self._run_program("pg_ctl", "-m", "immediate", "stop")

    def get_url(self, name):
        return f"postgresql://tester:hunter2-secret@/{name}?host={self.directory}&port={self.port}"

    def create_database(self, options=""):
        name = f"test_{next(_ID_COUNTER)}"
        execute_sql(self.get_url("postgres"), f"CREATE DATABASE {name} {options}")
        return self.get_url(name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(subprocess.CalledProcessError):
            self.crash()
        shutil.rmtree(self.directory)
