"""The names on which generated clients, dashboards and log queries depend, listed literally."""

from prometheus_client.parser import text_string_to_metric_families

from tests.service.harness import ServiceProcess

BANDIT_PATH = "/v1/bandits/{name}"
# Operation id: (method, path, body), in an order in which every request succeeds.
OPERATIONS = {
    "put_bandit": ("PUT", BANDIT_PATH, {"arms": ["a", "b"], "reward_window": 60, "policy": "thompson"}),
    "decide": ("POST", f"{BANDIT_PATH}/decisions", {}),
    "decide_batch": ("POST", f"{BANDIT_PATH}/decisions/batch", [{}]),
    "reward": ("POST", f"{BANDIT_PATH}/rewards", {"id": "x", "reward": 1}),
    "reward_batch": ("POST", f"{BANDIT_PATH}/rewards/batch", []),
    "list_bandits": ("GET", "/v1/bandits", None),
    "get_bandit": ("GET", BANDIT_PATH, None),
    "get_traffic": ("GET", f"{BANDIT_PATH}/traffic", None),
    "get_log": ("GET", f"{BANDIT_PATH}/log", None),
    "pause": ("POST", f"{BANDIT_PATH}/pause", None),
    "resume": ("POST", f"{BANDIT_PATH}/resume", None),
    "remove_arms": ("POST", f"{BANDIT_PATH}/remove-arms", {"arms": ["b"]}),
    "prune": ("POST", f"{BANDIT_PATH}/prune", {"before": 0}),
    "delete_bandit": ("DELETE", BANDIT_PATH, None),
    "health": ("GET", "/healthz", None),
    "readiness": ("GET", "/readyz", None),
    "metrics": ("GET", "/metrics", None),
}
SCHEMA_NAMES = """
    ArmStatus BanditList BanditRequest BanditSettings BanditStatus BanditSummary DecisionReply DecisionRequest
    Done PruneRequest Pruned Refusal RemovalRequest RewardReply RewardRequest Traffic
"""


def test_openapi_document_has_released_operation_ids_tags_and_schema_names(sqlite_service):
    document = sqlite_service.send_request("GET", "/openapi.json").json()
    operations = [
        (method.upper(), path, operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    assert {operation["operationId"]: (method, path) for method, path, operation in operations} == {
        operation_id: (method, path) for operation_id, (method, path, _) in OPERATIONS.items()
    }
    assert {tag for *_, operation in operations for tag in operation["tags"]} == {"anyone", "decide", "admin"}
    assert sorted(document["components"]["schemas"]) == SCHEMA_NAMES.split()


def test_operation_ids_are_prometheus_labels_and_log_events(tmp_path):
    with ServiceProcess(tmp_path / "bandits.db", tmp_path) as service:
        for method, path, body in OPERATIONS.values():
            assert service.send_request(method, path.format(name="x"), body).is_success
        families = text_string_to_metric_families(service.send_request("GET", "/metrics").text)
        labels = [
            sample.labels["operation"]
            for family in families
            for sample in family.samples
            if sample.name == "regretless_request_seconds_count"
        ]
        events = [line["event"] for line in service.read_log_events() if "status" in line]
    assert labels == list(OPERATIONS)
    assert events == ["put_bandit", "pause", "resume", "remove_arms", "prune", "delete_bandit"]
