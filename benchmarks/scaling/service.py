"""The service on loopback and SQLite, with one client that waits for each response."""

import contextlib
import http.client
import json
import sqlite3
from collections.abc import Iterator
from functools import cache, partial

from benchmarks.peers.contextual import to_dicts
from benchmarks.scaling import contextual, k_armed
from benchmarks.scaling.cases import Baseline, BaselineKind, ScalingCase, compute_square, get_policy_classes
from benchmarks.scaling.inputs import SCALING_ARMS, sample_bernoulli_inputs, sample_numeric_contexts
from benchmarks.scaling.measurement import measure_job
from benchmarks.timing import Cost, measure_wall_seconds, track_peak_memory
lazy from benchmarks.service import run_server

_BANDIT_PATH, _DATABASE, _OVERHEAD_SAMPLES = "/v1/bandits/test", "bandits.db", 20


class _Servers(contextlib.ExitStack):
    """The service, and an empty handler on the same HTTP server. Each is started on first use."""

    def __init__(self) -> None:
        super().__init__()
        self._get_server = cache(lambda database: self.enter_context(run_server(database)))

    def _open_connection(self, database):
        """Return `send(method, path, body)`. It uses `http.client`, because httpx is slower than the service."""
        _, client = self._get_server(database)
        connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=120)

        def send_request(method, path, body=None):
            connection.request(
                method, _BANDIT_PATH + path, None if body is None else json.dumps(body).encode()
            )
            response = connection.getresponse()
            content = response.read()
            if response.status >= 400 and method != "DELETE":
                raise RuntimeError(content)
            return json.loads(content or "null")

        return send_request

    def _create_job(self, settings, send_traffic):
        send, (process, _) = self._open_connection(_DATABASE), self._get_server(_DATABASE)
        send("DELETE", "")
        send("PUT", "", settings | {"reward_window": None})

        def run():
            read_memory_increase = track_peak_memory(process.pid)
            return Cost(measure_wall_seconds(partial(send_traffic, send)), read_memory_increase())

        return run

    def create_k_armed_job(self, policy, arm_count, step_count):
        means, uniform_samples = (array.tolist() for array in sample_bernoulli_inputs(arm_count, step_count))

        def send_traffic(send):
            for sample in uniform_samples:
                decision = send("POST", "/decisions", {})
                send(
                    "POST", "/rewards", {"id": decision["id"], "reward": int(sample < means[decision["arm"]])}
                )

        return self._create_job({"arms": list(range(arm_count)), "policy": policy}, send_traffic)

    def create_contextual_job(self, policy, feature_count, step_count):
        contexts, best_arms = sample_numeric_contexts(feature_count, step_count, SCALING_ARMS)
        rows = list(zip(to_dicts(contexts), best_arms.tolist(), strict=True))

        def send_traffic(send):
            for context, best_arm in rows:
                decision = send("POST", "/decisions", {"context": context})
                send("POST", "/rewards", {"id": decision["id"], "reward": int(decision["arm"] == best_arm)})

        settings = {"arms": list(range(SCALING_ARMS)), "policy": policy, "contextual": True}
        return self._create_job(settings, send_traffic)

    def create_batch_job(self, policy, row_count):
        def send_traffic(send):
            decisions = send("POST", "/decisions/batch", [{}] * row_count)
            rewards = [{"id": decision["id"], "reward": decision["arm"] % 2} for decision in decisions]
            send("POST", "/rewards/batch", rewards)

        return self._create_job({"arms": list(range(SCALING_ARMS)), "policy": policy}, send_traffic)

    def _create_overhead_job(self, row_count):
        """Return the mean time to send `row_count` records to the empty handler and to commit them to SQLite."""
        send, database = self._open_connection(None), sqlite3.connect("empty.db")
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS log (record)"
        )

        def send_and_commit():
            for _ in range(_OVERHEAD_SAMPLES):
                send("POST", "/decisions", [{"id": "3f2a9c1e5b7d4086-2", "reward": 1}] * row_count)
                with database:
                    database.executemany("INSERT INTO log VALUES (?)", [("x" * 100,)] * row_count)

        return lambda: Cost(measure_wall_seconds(send_and_commit) / _OVERHEAD_SAMPLES)

    def build_case(self, family, operation, policy, axis, sizes, create_job, create_python_job, **options):
        """Compare `create_job` with the same job through Python, plus an empty request and a commit for each call."""

        def estimate_baseline_cost(*arguments):
            request_count, row_count = (2, arguments[-1]) if axis == "rows" else (2 * arguments[-1], 1)
            overhead = measure_job(self._create_overhead_job, row_count, resample=True)
            return Cost(measure_job(create_python_job, *arguments).seconds + request_count * overhead.seconds)

        baseline = Baseline(
            "Python + empty requests and commits",
            BaselineKind.INTERFACE,
            partial(partial, estimate_baseline_cost),
        )
        options |= {"time_budget": 0.15, "create_pilot_job": create_python_job}
        return ScalingCase("HTTP", family, operation, policy, axis, sizes, create_job, [baseline], **options)


def list_scaling_cases() -> Iterator[ScalingCase]:
    with _Servers() as servers:
        for policy in get_policy_classes("k-armed"):
            if policy != k_armed.EXACT_POLICY:  # It requires a horizon, which the service does not take.
                yield servers.build_case(
                    "k-armed",
                    "decide",
                    policy,
                    "arms",
                    (2, 100, 1000),
                    partial(servers.create_k_armed_job, policy),
                    partial(k_armed.create_sequential_job, partial(k_armed.adapt_bandit, policy)),
                    max_count=40,
                    min_count=4,
                )
        for policy in "auto", "thompson":
            yield servers.build_case(
                "k-armed",
                "decide in a batch",
                policy,
                "rows",
                (1, 100, 1000),
                partial(servers.create_batch_job, policy),
                partial(k_armed.create_sequential_job, partial(k_armed.adapt_bandit, policy), SCALING_ARMS),
            )
        for policy in get_policy_classes("contextual"):
            yield servers.build_case(
                "contextual",
                "decide",
                policy,
                "features",
                (2, 50, 500),
                partial(servers.create_contextual_job, policy),
                partial(contextual.create_numeric_job, partial(contextual.adapt_dict_bandit, policy)),
                max_count=100,
                min_count=10,
                complexity=compute_square,
            )
