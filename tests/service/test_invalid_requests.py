"""Invalid input, limits and access control."""

import asyncio
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from regretless.cli import main
from regretless.core.config import Family
from regretless.core.errors import InputError
from regretless.policies.registry import get_policy_classes
from regretless.service import limits
from regretless.service.errors import RequestTimeoutError
from regretless.service.http.auth import ADMIN_TOKEN_VARIABLE, DECIDE_TOKEN_VARIABLE, AccessControl, Role
from regretless.service.http.routes import OPERATIONS
from regretless.service.http.rsgi import read_body
from regretless.storage.database_url import redact_source
from tests.service.harness import ServiceProcess, execute_sql

TOKENS = {DECIDE_TOKEN_VARIABLE: "decide-0123456789abcdef", ADMIN_TOKEN_VARIABLE: "admin-0123456789abcdef"}


@pytest.mark.parametrize(
    ("path", "body", "expected_message"),
    [
        ("/rewards", '{"id": "ID", "reward": NaN}', "JSON"),
        ("/rewards", '{"id": "ID", "reward": 1e999}', "range"),
        ("/rewards", '{"id": "ID", "reward": 19.99}', "set rewards to its range"),
        ("/rewards", '{"id": "ID", "reward": "1"}', "reward"),
        ("/rewards", '{"id": "ID"}', "reward"),
        ("/rewards/batch", '[{"id": "ID", "reward": 1}, {"id": "ID", "reward": -1}]', "row 1"),
        ("/decisions", '{"eligible": []}', "eligible"),
        ("/decisions", '{"eligible": ["c"]}', "unknown arm"),
        ("/decisions", '{"contxt": {}}', "unknown field 'contxt'; did you mean 'context'?"),
        ("/rewards/batch", '[{"id": "ID", "reward": 1}, {"rewards": 1}]', "row 1: unknown field 'rewards'"),
        (
            "/decisions",
            f'{{"context": {{"a": {[0] * limits.MAX_FEATURES}, "b": 1}}}}',
            "each entry of a list",
        ),
        ("/decisions", '{"context": {"a": {"b": 1}}}', "context"),
        ("/decisions", '{"unit": "\\ud800"}', "JSON"),
        ("/decisions", '{"features": {"a": [1]}}', "features"),
        ("/decisions", "[" * 100_000, "JSON"),
        ("/decisions", f'{{"context": {[0] * (limits.MAX_FEATURES + 1)}}}', "1000"),
        ("/decisions?unit=1", "{}", "parameter"),
        ("/decisions/batch", '[{}, {"eligible": ["c"]}]', "row 1"),
        ("/decisions/batch", str([{}] * (limits.MAX_BATCH_SIZE + 1)), "1000"),
    ],
    ids=lambda value: value[:30],
)
def test_request_invalid_input_returns_400_and_changes_nothing(sqlite_service, path, body, expected_message):
    bandit = sqlite_service.create_bandit(reward_window=None)
    decision, before = bandit.decide(), bandit.get_status()
    response = bandit.send_request("POST", path, content=body.replace("ID", decision["id"]))
    assert (response.status_code, expected_message in response.json()["error"]) == (400, True), response.text
    assert bandit.get_status() == before


@pytest.mark.parametrize(
    ("method", "path", "status", "expected_message"),
    [
        ("POST", "/v1/bandits/x/decision", 404, "did you mean /v1/bandits/x/decisions?"),
        ("GET", "/v1/bandits/x/", 404, "did you mean /v1/bandits/x?"),
        ("GET", "/health", 404, "did you mean /healthz?"),
        ("POST", "/v1/bandits", 405, "with PUT /v1/bandits/NAME"),
        ("POST", "/v1/bandits/x", 405, "with PUT /v1/bandits/NAME"),
    ],
)
def test_request_wrong_path_or_method_suggests_correct_one(
    sqlite_service, method, path, status, expected_message
):
    response = sqlite_service.send_request(method, path)
    assert (response.status_code, expected_message in response.json()["error"]) == (status, True), (
        response.text
    )


def test_health_checks_accept_head(sqlite_service):
    for path in "/healthz", "/readyz":
        assert sqlite_service.send_request("HEAD", path).status_code == 200
        # The HEAD response must have left no body on the connection.
        assert "status" in sqlite_service.send_request("GET", path).json()


def test_service_accepts_float_horizon_and_list_features(sqlite_service):
    bandit = sqlite_service.create_bandit(reward_window=None, policy="linucb", horizon=1e6)
    assert repr(bandit.get_status()["settings"]["horizon"]) == "1000000"
    contexts = {arm: {"tags": ["news", f"likes {arm}"], "vector": [0.1, True]} for arm in "ab"}
    for preferred_arm in "ab" * 20:
        decision = bandit.decide(context=contexts[preferred_arm])
        bandit.reward(decision, int(decision["arm"] == preferred_arm))
    for preferred_arm, context in contexts.items():
        decision = bandit.decide(context=context)
        assert (decision["arm"] == preferred_arm) == (decision["probability"] > 0.9)
    assert bandit.get_log_records("decision")[0]["context"] == contexts["a"]


def test_special_characters_round_trip(service):
    special_text = "'; DROP TABLE x; -- <b>\0\né😀"
    bandit = service.create_bandit(arms=[special_text])
    decision = bandit.decide(
        unit=special_text, idempotency_key=special_text, context={special_text: special_text}
    )
    assert (decision["arm"], bandit.decide(unit=special_text), bandit.reward({"id": special_text})) == (
        special_text,
        decision,
        "unknown",
    )
    assert bandit.get_log_records("decision")[0]["context"] == {special_text: special_text}


def test_oversized_body_fixed_or_chunked_returns_413(sqlite_service):
    bandit, oversized_body = sqlite_service.create_bandit(), b" " * (limits.MAX_BODY_BYTES + 1)
    assert bandit.send_request("POST", "/decisions", content=oversized_body).status_code == 413
    assert bandit.send_request("POST", "/decisions", content=iter([oversized_body])).status_code == 413
    assert bandit.send_request("POST", "/decisions", content=b"\xef\xbb\xbf{}\r\n").status_code == 200


def test_read_body_stalled_client_times_out(monkeypatch):
    monkeypatch.setattr(limits, "BODY_TIMEOUT_SECONDS", 0.01)
    stalled_protocol = SimpleNamespace(read=lambda: asyncio.sleep(5))
    with pytest.raises(RequestTimeoutError, match="retry the request"):
        asyncio.run(read_body(stalled_protocol, {"content-length": "10"}))


def test_unknown_bandit_error_reveals_no_other_name(sqlite_service):
    sqlite_service.create_bandit("secret-plan")
    response = sqlite_service.send_request("POST", "/v1/bandits/secret-plans/decisions", {})
    assert (response.status_code, "secret-plan" in response.text.replace("secret-plans", "")) == (404, False)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"policy": "this.Anything"}, "unknown policy"),
        ({"policy": "bayes-search:simulations=1e7"}, "simulations"),
        ({"policy": "gittins:discount=0.999999"}, "discount"),
        ({"policy": "bayes-search:simulations=3000:depth=100", "arms": list(range(1000))}, "fewer arms"),
        ({"policy": "thompson", "contextual": True}, "linear-thompson"),
        ({"arms": ["a", "a"]}, "two arms"),
        ({"arms": list(range(limits.MAX_ARMS + 1))}, "10000"),
        ({"reward_window": 0}, "reward_window"),
        ({"rewardWindow": 60}, "did you mean 'reward_window'?"),
        ({"horizon": 10.5}, "horizon"),
        ({"rewards": [1, 5]}, "default_reward"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_put_invalid_settings_returns_400(sqlite_service, settings, expected_message):
    response = sqlite_service.send_request(
        "PUT", "/v1/bandits/refused", {"arms": ["a", "b"], "reward_window": 1} | settings
    )
    assert (response.status_code, expected_message in response.json()["error"]) == (400, True), response.text
    assert "Zen of Python" not in sqlite_service.log_path.read_text()


def test_decision_oversized_context_returns_413(sqlite_service):
    bandit = sqlite_service.create_bandit(arms=list(range(100)), policy="linucb")
    for context in dict.fromkeys(range(200), "x" * 1000), [1] * 1000, {"vector": [1] * 1000}:
        assert bandit.send_request("POST", "/decisions", {"context": context}).status_code == 413
        assert bandit.send_request("POST", "/decisions/batch", [{}, {"context": context}]).status_code == 413
    assert bandit.get_status()["decisions"] == 0


def test_static_routes_serve_only_dashboard_files(sqlite_service):
    page = sqlite_service.send_request("GET", "/", follow_redirects=True)
    assert (page.url.path, "default-src 'self'" in page.headers["content-security-policy"]) == (
        "/dashboard/",
        True,
    )
    assert sqlite_service.send_request("GET", "/dashboard/style.css").status_code == 200
    for path in "%2e%2e/report.html", "%00", "x" * 5000:
        assert sqlite_service.send_request("GET", f"/dashboard/{path}").status_code == 404


def test_policy_integer_settings_have_limits():
    policies = [*get_policy_classes(Family.K_ARMED).values(), *get_policy_classes(Family.CONTEXTUAL).values()]
    integer_settings = {
        setting.name
        for cls in policies
        for setting in cls.describe_settings()
        if "integer" in setting.allowed_values
    }
    assert "pulls" in integer_settings
    assert integer_settings - {"pulls"} <= limits.MAX_POLICY_SETTINGS.keys()


def test_arm_limit_includes_retired_arms(sqlite_service):
    bandit = sqlite_service.create_bandit(arms=list(range(limits.MAX_ARMS)), policy="ucb1")
    assert bandit.change_settings(arms=["new"]).status_code == 409
    bandit.request_json("POST", "/remove-arms", {"arms": [0]})
    assert bandit.change_settings(arms=["new"]).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.test"},
        {"Host": "localhost.example.test"},
        {"Origin": "http://example.test"},
        {"Origin": "null"},
    ],
)
def test_access_without_tokens_rejects_foreign_host_or_origin(sqlite_service, headers):
    bandit = sqlite_service.create_bandit()
    assert bandit.send_request("POST", "/decisions", headers=headers).status_code == 403
    for path in "/v1/bandits", "/docs", "/dashboard/", "/metrics":
        assert sqlite_service.send_request("GET", path, headers=headers).status_code == 403
    assert (
        bandit.send_request("POST", "/decisions", headers={"Origin": sqlite_service.url}).status_code == 200
    )
    assert bandit.get_status()["decisions"] == 1


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {ADMIN_TOKEN_VARIABLE: "x" * 20},
        dict.fromkeys(TOKENS, "x" * 20),
        TOKENS | {ADMIN_TOKEN_VARIABLE: "short"},
    ],
)
def test_access_non_loopback_host_requires_two_valid_tokens(environment):
    with pytest.raises(InputError, match=DECIDE_TOKEN_VARIABLE):
        AccessControl.from_environment("0.0.0.0", environment)


def test_tokens_enforce_roles_and_are_not_logged(database_url, tmp_path):
    with ServiceProcess(database_url, tmp_path, TOKENS) as service:
        for operation in OPERATIONS:
            path = operation.path.format(name="nobody")
            for role, token in (
                (Role.ANYONE, "wrong"),
                (Role.DECIDE, TOKENS[DECIDE_TOKEN_VARIABLE]),
                (Role.ADMIN, TOKENS[ADMIN_TOKEN_VARIABLE]),
            ):
                response = service.send_request(
                    operation.method, path, {}, headers={"Authorization": f"Bearer {token}"}
                )
                expected_status = None if role >= operation.role else 403 if role else 401
                assert (
                    response.status_code if response.status_code in (401, 403) else None
                ) == expected_status
        assert service.send_request("GET", "/v1/bandits").status_code == 401
        assert service.stop() == 0
        assert not any(secret in service.log_path.read_text() for secret in [*TOKENS.values(), "hunter2"])


@pytest.mark.parametrize(
    "database_url",
    [
        "postgresql://me:hunter2@host/db",
        "postgres://me:a@hunter2@host/db",
        "postgresql://host/db?password=x@hunter2",
    ],
)
def test_redact_source_removes_password(database_url):
    assert "hunter2" not in redact_source(database_url)


def test_serve_startup_failure_reports_cause(sqlite_service, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("not a database, " * 100)
    execute_sql(tmp_path / "other.db", "CREATE TABLE theirs (x)")
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        for arguments, expected_message in [
            (["--db", sqlite_service.database_url], "another process is serving"),
            (["--db", tmp_path / "notes.txt"], "not a database"),
            (["--db", tmp_path / "other.db"], "another program's"),
            (["--db", tmp_path], "is a directory"),
            (["--db", tmp_path / "no" / "bandits.db"], "does not exist"),
            (["--db", "mysql://me:hunter2@host/db"], "postgresql://"),
            (["--db", f"postgresql://me:hunter2@/db?host={tmp_path}"], "cannot use"),
            (["--db", tmp_path / "b.db", "--port", occupied_socket.getsockname()[1]], "cannot listen"),
            (["--db", tmp_path / "b.db", "--port", sqlite_service.url.rpartition(":")[2]], "cannot listen"),
        ]:
            assert main(["serve", "--port", "0", *map(str, arguments)]) != 0
            message = capsys.readouterr().err
            assert (expected_message in message, message.count("\n"), "hunter2" in message) == (
                True,
                1,
                False,
            ), message
    assert (tmp_path / "notes.txt").read_text() == "not a database, " * 100


def test_health_metrics_and_docs_are_served(sqlite_service):
    bandit = sqlite_service.create_bandit()
    bandit.reward(bandit.decide_batch(3)[0])
    assert [
        sqlite_service.send_request("GET", path).status_code for path in ("/healthz", "/readyz", "/nothing")
    ] == [
        200,
        200,
        404,
    ]
    metrics = sqlite_service.send_request("GET", "/metrics").text
    assert f'regretless_bandit_decisions_total{{bandit="{bandit.name}"}} 3.0' in metrics
    assert 'regretless_request_seconds_count{operation="decide_batch",status="200"}' in metrics
    page = sqlite_service.send_request("GET", "/docs").text
    assert all(f"{operation.method} {operation.path}" in page for operation in OPERATIONS)
    assert "<script" not in page
    assert "//" not in page


def test_api_schemathesis_run_passes(tmp_path):
    with ServiceProcess(tmp_path / "bandits.db", tmp_path) as service:
        service.create_bandit("headline")
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json", "--seed=0"]
        # A body can match its schema and still name a nonexistent arm or policy, and a deleted bandit's log
        # intentionally remains readable.
        command += ["--exclude-checks=positive_data_acceptance,use_after_free", "--phases=examples,fuzzing"]
        command += ["--max-examples=15", "--exclude-method=DELETE", "--request-timeout=120"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
        assert result.returncode == 0, result.stdout[-5000:] + result.stderr
        assert not [line for line in service.read_log_events() if line["level"] == "error"]
