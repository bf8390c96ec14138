"""The playground's server, its worker process and its command."""

import json
import multiprocessing
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from benchmarks.browser import run_playground
from regretless.cli import main
from regretless.playground import server as server_module
from regretless.playground.worker import WorkerProcess

COMPARISON_REQUEST = {"problem": "bernoulli", "policies": ["ucb1"], "step": 10, "horizon": 10}


@pytest.fixture(scope="module")
def client():
    with (
        run_playground() as server,
        httpx.Client(base_url=server.url, timeout=300, trust_env=False) as client,
    ):
        assert server.server_address[0] == "127.0.0.1"
        yield client


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.test"},
        {"Host": "localhost.example.test"},
        {"Origin": "http://example.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_server_foreign_host_or_origin_returns_403(client, headers):
    assert client.get("/", headers=headers).status_code == 403
    assert client.post("/api/race", json=COMPARISON_REQUEST, headers=headers).status_code == 403


def test_server_get_serves_only_playground_files(client):
    assert "default-src 'self'" in client.get("/").headers["content-security-policy"]
    assert (
        client.get("/charts.js", headers={"Host": "localhost:1"})
        .headers["content-type"]
        .startswith("text/javascript")
    )
    for path in "/%2e%2e/report.html", "/..%2ffigures.py", "/playground", "/dashboard.html":
        assert client.get(path).status_code == 404


def test_server_malformed_request_returns_error_and_keeps_serving(client):
    for body in b"", b"\xff", b"[" * 60_000, b'{"problem": "\\ud800"}':
        assert "refusal" in client.post("/api/race", content=body).json()
    assert "unknown endpoint" in client.post("/api/other", json={}).json()["refusal"]
    assert client.post("/api/race", content=b" " * 70_000).status_code == 400
    assert client.post("/api/race", json=COMPARISON_REQUEST).json()["step"] == 10


def test_server_concurrent_requests_get_matching_responses(client):
    with ThreadPoolExecutor(6) as pool:
        responses = pool.map(
            lambda step: client.post("/api/race", json=COMPARISON_REQUEST | {"step": step}).json(),
            range(1, 25),
        )
        assert [response["step"] for response in responses] == list(range(1, 25))


def test_worker_timeout_or_exit_restarts_process():
    initial_children = set(multiprocessing.active_children())
    worker = WorkerProcess(heartbeat_timeout=1)
    try:
        slow_settings = {
            "policies": ["bayes-search:simulations=10000:depth=1000"],
            "problem": "bernoulli:arms=50",
        }
        request = COMPARISON_REQUEST | slow_settings | {"horizon": 1000, "runs": 64}
        assert (
            "limit exceeded"
            in json.loads(worker.send_request("race", json.dumps(request).encode()))["refusal"]
        )
        (process,) = set(multiprocessing.active_children()) - initial_children
        process.kill()
        assert "engine process exited" in json.loads(worker.send_request("catalog", b"{}"))["refusal"]
        worker._heartbeat_timeout = 60
        assert "principles" in json.loads(worker.send_request("catalog", b"{}"))
    finally:
        worker.close()
    assert set(multiprocessing.active_children()) == initial_children


def test_server_port_in_use_fails_only_if_explicit(monkeypatch, capsys):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert main(["play", "--no-browser", "--port", str(port)]) == 2
        assert f"cannot listen on port {port}" in capsys.readouterr().err
        monkeypatch.setattr(server_module, "DEFAULT_PORT", port)
        with server_module.PlaygroundServer() as server:
            assert server.server_port != port


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_play_command_sigterm_exits_cleanly():
    command = [sys.executable, "-m", "regretless", "play", "--no-browser", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://\S+", process.stdout.readline())[0]
            assert (
                "principles" in httpx.post(f"{url}api/catalog", json={}, timeout=120, trust_env=False).json()
            )
        finally:
            process.terminate()
        # The pipes close only once the worker has gone too.
        assert process.communicate(timeout=30) == ("", "")
    assert process.returncode == 0
