"""The throughput and latency of durable decisions over HTTP, against an empty handler on the same server.

Run `python -m benchmarks.service` on an idle Linux machine, with Debian's `wrk` and `postgresql` installed.
With `--large` it measures memory over a million decisions, and recovery with 10 million (8 GB of disk).
All traffic goes to 127.0.0.1.
"""

import argparse
import asyncio
import contextlib
import json
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks.markdown import print_header, print_row
from tests.service.harness import PostgresCluster, wait_until
lazy from regretless.service.runtime.replica import Replica
lazy from regretless.service.server import create_http_server, get_loop_factory

DURATION_SECONDS, CONNECTION_COUNT, BANDIT_COUNT, ARMS = 4, 64, 300, list("abcdefghij")
BANDIT_PATH = "/v1/bandits/test"

# Lua scripts for wrk.
REPORT_SCRIPT = """
done = function(summary, latency)
  local failed = summary.errors.status + summary.errors.timeout + summary.errors.read + summary.errors.connect
  print(summary.requests, summary.duration, failed,
        latency:percentile(50), latency:percentile(99), latency:percentile(99.9))
end
"""
DECISIONS_SCRIPT = 'wrk.method = "POST"; wrk.body = "{}"'
UNITS_SCRIPT = """
local n = 0
request = function() n = n + 1; return wrk.format("POST", nil, nil, '{"unit":"user-' .. n .. '"}') end
"""
CONTEXTS_SCRIPT = """
request = function()
  local body = '{"context":{"age":%d,"hour":%d,"country":"c%d"}}'
  return wrk.format("POST", nil, nil, body:format(math.random(80), math.random(24), math.random(5)))
end
"""
REWARDS_SCRIPT = """
local ids = {}
response = function(status, headers, body) ids[#ids + 1] = body:match('"id":"(.-)"') end
request = function()
  local id = table.remove(ids)
  if not id then return wrk.format("POST", nil, nil, "{}") end
  local body = '{"id":"' .. id .. '","reward":' .. math.random(0, 1) .. '}'
  return wrk.format("POST", (wrk.path:gsub("decisions", "rewards")), nil, body)
end
"""
BATCHES_SCRIPT = (
    'wrk.method = "POST"; wrk.path = wrk.path .. "/batch"; wrk.body = "[" .. ("{},"):rep(99) .. "{}]"'
)
WIDE_CONTEXT = json.dumps({"context": {f"feature_{index}": index / 7 for index in range(500)}})
WIDE_CONTEXT_SCRIPT = f"wrk.method = 'POST'; wrk.body = '{WIDE_CONTEXT}'"
MANY_BANDITS_SCRIPT = f"""
request = function()
  return wrk.format("POST", "/v1/bandits/" .. math.random({BANDIT_COUNT}) .. "/decisions", nil, "{{}}")
end
"""


class Load(NamedTuple):
    """A traffic pattern, and the bandits that it needs."""

    name: str
    script: str
    settings: dict  # Overrides DEFAULT_SETTINGS.
    extra_bandit_count: int = 0


# Reward windows of one second close during the run, so the measurements include model updates.
DEFAULT_SETTINGS = {"arms": ARMS, "reward_window": 1}
LOADS = [
    Load("decisions", DECISIONS_SCRIPT, {}),
    Load("decisions, each for a new unit", UNITS_SCRIPT, {}),
    Load("alternating decisions and rewards", REWARDS_SCRIPT, {"reward_window": None}),
    Load("contextual decisions", CONTEXTS_SCRIPT, {"contextual": True}),
    Load("batches of 100 decisions", BATCHES_SCRIPT, {}),
]
SQLITE_ONLY_LOADS = [
    Load("decisions among 10,000 arms", DECISIONS_SCRIPT, {"arms": list(range(10_000))}),
    Load("decisions that log 500 features", WIDE_CONTEXT_SCRIPT, {}),
    Load(f"decisions of {BANDIT_COUNT} bandits", MANY_BANDITS_SCRIPT, {}, BANDIT_COUNT),
]


def serve_empty_handler(port: int) -> None:
    async def handle_request(scope, protocol):
        await protocol.read()
        protocol.write_bytes(200, [], b"{}")

    async def run_http_server():
        await create_http_server(handle_request, "127.0.0.1", port).serve()

    asyncio.Runner(loop_factory=get_loop_factory()).run(run_http_server())


@contextlib.contextmanager
def run_server(database: str | None):
    """Yield the process of a ready service and a client, and then kill it. `None` starts the empty handler."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command = (
        ["regretless", "serve", "--db", database, "--port"] if database else ["benchmarks.service", "--empty"]
    )
    process = subprocess.Popen([sys.executable, "-m", *command, port], stderr=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client:

            def probe_readiness():
                with contextlib.suppress(httpx.TransportError):
                    return client.get("/readyz")

            wait_until(probe_readiness, 120)
            yield process, client
    finally:
        process.kill()
        process.wait()


def read_cpu_seconds(process: subprocess.Popen) -> float:
    user_ticks, system_ticks = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def read_resident_megabytes(process: subprocess.Popen) -> float:
    page_count = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return page_count * os.sysconf("SC_PAGE_SIZE") / 1e6


def run_wrk(name: str, script: str, process: subprocess.Popen, client: httpx.Client, directory: Path) -> None:
    """Send the traffic of `script` to a running server, and print its row."""
    script_path, url = directory / "load.lua", str(client.base_url.join(f"{BANDIT_PATH}/decisions"))
    script_path.write_text(script + REPORT_SCRIPT)
    options = "-t1", f"-c{CONNECTION_COUNT}", f"-d{DURATION_SECONDS}", "--timeout=10", "-s", script_path
    initial_cpu_seconds = read_cpu_seconds(process)
    output = subprocess.run(["wrk", *options, url], check=True, capture_output=True, text=True).stdout
    cpu_seconds = read_cpu_seconds(process) - initial_cpu_seconds
    request_count, microseconds, failure_count, *latencies = map(float, output.splitlines()[-1].split())
    print_row(
        name,
        f"{1e6 * (request_count - failure_count) / microseconds:,.0f}",
        *(f"{latency / 1000:.1f}" for latency in latencies),
        f"{1e6 * cpu_seconds / request_count:,.0f}",
        f"{failure_count:.0f}",
    )


def run_loads(backend: str, database: str, loads: list[Load], directory: Path) -> None:
    with run_server(database) as (process, client):
        for load in loads:
            for bandit in "test", *range(1, load.extra_bandit_count + 1):
                client.put(f"/v1/bandits/{bandit}", json=DEFAULT_SETTINGS | load.settings).raise_for_status()
            run_wrk(f"{backend}: {load.name}", load.script, process, client, directory)
            client.delete(BANDIT_PATH).raise_for_status()


def measure_throughput(directory: Path) -> None:
    print_header("load", "requests/s", "median ms", "99% ms", "99.9% ms", "service CPU µs/request", "failed")
    with run_server(None) as (process, client):
        run_wrk("empty handler", DECISIONS_SCRIPT, process, client, directory)
    run_loads("SQLite", str(directory / "bandits.db"), LOADS + SQLITE_ONLY_LOADS, directory)
    if PostgresCluster.find_binary_directory():
        with PostgresCluster() as cluster:
            run_loads("PostgreSQL", cluster.create_database(), LOADS, directory)
    else:
        print("Skipping PostgreSQL: initdb was not found", file=sys.stderr)


def multiply_log(database: str, factor: int) -> None:
    """Copy the decisions of a stopped service until there are `factor` times as many. Requests would be slower."""
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        (snapshot,) = connection.execute("SELECT state FROM regretless_snapshots").fetchone()
        replica = Replica.from_bytes(1, snapshot)
        state, decision_count = replica.state, replica.state.counts.decision_count
        copy_rows = """INSERT INTO regretless_log SELECT bandit, sequence + ?, kind, due + ?, about, record
                       FROM regretless_log WHERE bandit = 1 AND sequence BETWEEN 2 AND ?"""
        for index in range(1, factor):
            connection.execute(copy_rows, (index * decision_count, index * 3600, decision_count + 1))
        state.sequence, state.counts.decision_count = factor * decision_count + 1, factor * decision_count
        connection.execute("UPDATE regretless_snapshots SET state = ?", (replica.to_bytes(),))
        connection.execute("UPDATE regretless_bandits SET head = ?", (state.sequence,))


def request_decisions(client: httpx.Client, decision_count: int) -> None:
    for _ in range(decision_count // 1000):
        client.post(f"{BANDIT_PATH}/decisions/batch", json=[{}] * 1000).raise_for_status()


def measure_memory_and_recovery(directory: Path, decision_count: int = 10**6) -> None:
    print_header("after", "measurement")
    database, total, replayed_count = str(directory / "bandits.db"), 0, 15_000
    with run_server(database) as (process, client):
        client.put(BANDIT_PATH, json={"arms": ARMS, "reward_window": 86400}).raise_for_status()
        for next_total in decision_count // 10, decision_count // 2, decision_count:
            request_decisions(client, next_total - total)
            total = next_total
            print_row(
                f"{total:,} unrewarded decisions", f"{read_resident_megabytes(process):.0f} MB of memory"
            )
        process.terminate()
        process.wait()
    print_row("the same", f"{Path(database).stat().st_size / total:.0f} bytes of disk a decision")
    multiply_log(database, 10)
    with run_server(database) as (
        process,
        client,
    ):  # These follow the last snapshot, so recovery replays them.
        request_decisions(client, replayed_count)
    start = time.perf_counter()
    with run_server(database) as (process, client):
        client.post(f"{BANDIT_PATH}/decisions").raise_for_status()
        seconds, cpu_seconds = time.perf_counter() - start, read_cpu_seconds(process)
        assert client.get(BANDIT_PATH).json()["decisions"] == 10 * total + replayed_count + 1
    print_row(
        f"SIGKILL with {10 * total:,} logged",
        f"first decision after {seconds:.1f} s ({cpu_seconds:.1f} s of CPU)",
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.service", description=__doc__)
    parser.add_argument("--large", action="store_true", help="measure memory and recovery instead")
    parser.add_argument("--empty", type=int, metavar="PORT", help="only serve the empty handler")
    arguments = parser.parse_args()
    if arguments.empty:
        serve_empty_handler(arguments.empty)
        return
    with tempfile.TemporaryDirectory() as directory:
        (measure_memory_and_recovery if arguments.large else measure_throughput)(Path(directory))


if __name__ == "__main__":
    main()
