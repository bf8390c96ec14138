"""Creating, changing, reading, exporting and pruning bandits."""

import json
import math
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import regretless as rl
from regretless.cli import main
from regretless.core.errors import InputError
from regretless.service.runtime.traffic_histogram import TrafficHistogram
from tests.service.harness import BanditClient, ServiceProcess, execute_sql


def train_bandit(bandit, batch_count, success_rates, seed=0):
    rng = random.Random(seed)
    for _ in range(batch_count):
        bandit.reward_batch(
            bandit.decide_batch(200), lambda decision: int(rng.random() < success_rates[decision["arm"]])
        )


def test_put_without_reward_window_returns_400(sqlite_service):
    response = sqlite_service.send_request("PUT", "/v1/bandits/windowless", {"arms": ["a"]})
    assert response.status_code == 400
    assert all(word in response.json()["error"] for word in ("reward_window", "successes", "null"))
    assert sqlite_service.send_request("GET", "/v1/bandits/windowless").status_code == 404


def test_put_repeated_changes_nothing(service):
    bandit, body = BanditClient(service, "repeated"), {"arms": ["a", 2], "reward_window": None}
    assert bandit.send_request("PUT", "", body).status_code == 201
    train_bandit(bandit, 1, {"a": 0.5, 2: 0.5})
    bandit.request_json("POST", "/pause")
    before = bandit.get_status()
    assert bandit.send_request("PUT", "", body).status_code == bandit.change_settings().status_code == 200
    assert bandit.get_status() == before


def test_put_concurrent_create_only_succeeds_once(service):
    def create_bandit(arm):
        body = {"arms": [arm], "reward_window": None, "policy": "thompson"}
        return (
            BanditClient(service, "contested")
            .send_request("PUT", "", body, headers={"If-None-Match": "*"})
            .status_code
        )

    with ThreadPoolExecutor(4) as pool:
        statuses = list(pool.map(create_bandit, range(4)))
    assert sorted(statuses) == [201, 412, 412, 412]
    assert list(BanditClient(service, "contested").get_arms()) == [statuses.index(201)]


def test_warm_start_from_other_bandit_applies_its_log(service):
    original = service.create_bandit(policy="random", reward_window=None)
    for preferred_arm in "ababab":
        decisions = original.decide_batch(1000, context={"likes": preferred_arm})
        original.reward_batch(
            decisions, lambda decision, preferred_arm=preferred_arm: int(decision["arm"] == preferred_arm)
        )
    original.decide()
    assert f'"warm_start": "{original.name}"' in original.change_settings(policy="linucb").json()["error"]
    successor = service.create_bandit(policy="linucb", arms=["a", "b", "c"], warm_start=original.name)
    before = successor.get_status()
    assert [arm["outcomes"] for arm in before["arms"]] == [
        *(arm["outcomes"] for arm in original.get_arms().values()),
        0,
    ]
    original.request_json("DELETE")
    assert (
        successor.change_settings().status_code
        == successor.change_settings(warm_start=None).status_code
        == 200
    )
    assert (
        successor.change_settings(warm_start="another").status_code
        == successor.change_settings(rewards="real").status_code
        == 409
    )
    assert successor.get_status() == before
    for preferred_arm in "ab":
        decisions = successor.decide_batch(100, context={"likes": preferred_arm}, eligible=["a", "b"])
        assert sum(decision["arm"] == preferred_arm for decision in decisions) > 90

    recreated = service.create_bandit(original.name, warm_start=f"{original.name}/1")
    assert sum(arm["outcomes"] for arm in recreated.get_arms().values()) == 6000
    local_bandit = rl.Bandit(["a", "b"], "thompson")
    local_bandit.warm_start(f"{service.database_url}#{original.name}/1")
    assert local_bandit.probabilities()["a"] == pytest.approx(recreated.get_arms()["a"]["probability"])
    for source, status in ("nobody", 404), (f"{original.name}/1", 400):
        body = {"arms": ["z"], "reward_window": None, "policy": "thompson", "warm_start": source}
        assert BanditClient(service, "never").send_request("PUT", "", body).status_code == status


def test_put_horizon_is_passed_to_policy(sqlite_service):
    bandit = sqlite_service.create_bandit(
        policy="explore-then-commit", horizon=16, floor=0, reward_window=None
    )
    for _ in range(8):  # Four pulls each, and a hundred without a horizon.
        decision = bandit.decide()
        bandit.reward(decision, int(decision["arm"] == "b"))
    assert bandit.get_arms()["b"]["probability"] == 1
    assert bandit.change_settings(policy="bayes-optimal").status_code == 400


def test_put_omitted_arm_is_retired_and_restorable(service):
    bandit = service.create_bandit(reward_window=None)
    bandit.reward_batch(bandit.decide_batch(30, eligible=["a"]))
    bandit.change_settings(arms=["b", "c"])
    assert {decision["arm"] for decision in bandit.decide_batch(100)} == {"b", "c"}
    assert not bandit.get_arms()["a"]["active"]
    bandit.change_settings(arms=["a", "b", "c"], floor=0.3, policy="epsilon-greedy:epsilon=0")
    arm = bandit.get_arms()["a"]
    assert (arm["active"], arm["outcomes"], arm["mean"], arm["probability"]) == (
        True,
        30,
        1,
        pytest.approx(0.8),
    )


@pytest.mark.parametrize(
    "change", [{"rewards": [0, 5]}, {"policy": "linucb"}, {"policy": "gradient"}, {"default_reward": 0.5}]
)
def test_put_change_that_discards_model_is_rejected_atomically(service, change):
    bandit, unused = service.create_bandit(), service.create_bandit()
    train_bandit(bandit, 1, {"a": 0.5, "b": 0.5})
    service.advance_clock(3601)
    before = bandit.get_status()
    assert bandit.change_settings(arms=["a", "b", "c"], **change).status_code == 409
    assert bandit.get_status() == before
    assert unused.change_settings(**change).json()["settings"].items() >= change.items()


def test_pause_rejects_decisions_and_accepts_rewards(service):
    bandit = service.create_bandit()
    decision = bandit.decide(idempotency_key="sent twice")
    assert bandit.request_json("POST", "/pause")["paused"]
    assert bandit.send_request("POST", "/decisions").status_code == 409
    assert bandit.decide(idempotency_key="sent twice") == decision
    assert bandit.reward(decision) == "accepted"
    bandit.request_json("POST", "/resume")
    assert bandit.send_request("POST", "/decisions").status_code == 200


def test_delete_keeps_log_and_leaves_windows_open(service):
    bandit = service.create_bandit()
    decision = bandit.decide()
    bandit.request_json("DELETE")
    assert (
        bandit.send_request("GET").status_code == bandit.send_request("POST", "/decisions").status_code == 404
    )
    assert bandit.name not in service.send_request("GET", "/v1/bandits").text
    service.advance_clock(7200)
    assert (
        [record["id"] for record in bandit.get_log_records("decision")],
        bandit.get_log_records("outcome"),
    ) == (
        [decision["id"]],
        [],
    )
    recreated = service.create_bandit(bandit.name)
    assert (
        recreated.get_status()["decisions"],
        recreated.reward(decision),
        recreated.get_log_records("decision"),
    ) == (
        0,
        "unknown",
        [],
    )
    assert len(recreated.get_log_records("decision", generation=1)) == 1
    assert rl.analyze(f"{service.database_url}#{bandit.name}/1").decisions == 0


@pytest.fixture
def seeded_service(database_url, tmp_path):
    with ServiceProcess(database_url, tmp_path, seed=0) as service:
        yield service


def test_analysis_from_status_export_and_database_is_equal(seeded_service, tmp_path, capsys):
    service = seeded_service
    bandit, rng = service.create_bandit(floor=0.5), random.Random(0)
    for _ in range(4):
        decisions = bandit.decide_batch(500)
        bandit.reward_batch(
            [decision for decision in decisions if rng.random() < {"a": 0.2, "b": 0.5}[decision["arm"]]]
        )
        service.advance_clock(3601)
    # Their windows are open, so only successes have been reported.
    bandit.reward_batch(bandit.decide_batch(100, eligible=["a"]))
    status, path, source = (
        bandit.get_status(),
        tmp_path / "log.jsonl",
        f"{service.database_url}#{bandit.name}",
    )
    path.write_bytes(bandit.send_request("GET", "/log").content)
    assert (status["winner"], status["decisions"], status["pending"]) == ("b", 2100, 100)
    for analysis in rl.analyze(path), rl.analyze(source):
        assert (analysis.verdict, analysis.decisions) == (status["verdict"], 2000)
        for status_arm, analysis_arm in zip(status["arms"], analysis.arms, strict=True):
            assert (status_arm["estimate"], status_arm["low"]) == pytest.approx(
                (analysis_arm.estimate, analysis_arm.low)
            )
    pulls = {arm["arm"]: arm["outcomes"] for arm in status["arms"]}
    standard_error_a, standard_error_b = math.sqrt(0.2 * 0.8 / pulls["a"]), math.sqrt(0.5 * 0.5 / pulls["b"])
    lift = bandit.request_json("GET", params={"control": "b"})["arms"][0]["lift"]
    assert lift == pytest.approx(-0.3, abs=3 * math.hypot(standard_error_a, standard_error_b))
    assert main(["evaluate", source, "--target", "arm:a", "--json"]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["results"][0]["value"] == pytest.approx(0.2, abs=3 * standard_error_a)
    assert "hunter2" not in output.out + output.err
    with pytest.raises(InputError, match="unknown bandit"):
        rl.analyze(f"{service.database_url}#nobody")


def test_contextual_bandit_after_training_chooses_by_context(service):
    bandit = service.create_bandit(policy="linucb", reward_window=None)
    for _ in range(4):
        for preferred_arm in "ab":
            decisions = bandit.decide_batch(25, context={"likes": preferred_arm, "age": 30, "gap": None})
            bandit.reward_batch(
                decisions, lambda decision, preferred_arm=preferred_arm: int(decision["arm"] == preferred_arm)
            )
    for preferred_arm in "ab":
        assert (
            sum(
                decision["arm"] == preferred_arm
                for decision in bandit.decide_batch(100, context={"likes": preferred_arm})
            )
            > 90
        )


def test_arm_features_with_numeric_labels_are_used(sqlite_service):
    bandit = sqlite_service.create_bandit(arms=[1, 2, 3], policy="linucb:shared=true", reward_window=None)
    features = {"1": {"good": 1}, "2": {"good": 0}, "3": {"good": 1}}
    for _ in range(4):
        decisions = bandit.decide_batch(25, eligible=[1, 2], features=features)
        bandit.reward_batch(decisions, lambda decision: int(decision["arm"] == 1))
    assert (
        sum(decision["arm"] == 3 for decision in bandit.decide_batch(100, eligible=[2, 3], features=features))
        > 90
    )


def test_bandit_float_labels_and_boolean_rewards_are_accepted(sqlite_service):
    bandit = sqlite_service.create_bandit(arms=[9.99, 20], reward_window=None)
    bandit.reward_batch(bandit.decide_batch(50, eligible=[9.99]), lambda decision: True)
    assert (
        bandit.get_arms()[9.99]["mean"],
        bandit.request_json("GET", params={"control": "9.99"})["control"],
    ) == (1, 9.99)
    assert [
        (arm.arm, arm.pulls) for arm in rl.analyze(f"{sqlite_service.database_url}#{bandit.name}").arms
    ] == [
        ("9.99", 50),
        (20, 0),
    ]


def test_status_over_arm_limit_omits_live_verdict(sqlite_service):
    bandit = sqlite_service.create_bandit(arms=list(range(101)), reward_window=None)
    bandit.reward_batch(bandit.decide_batch(10))
    assert "regretless analyze" in bandit.get_status()["verdict"]
    bandit.change_settings(arms=[0, 1])
    train_bandit(bandit, 1, {0: 0.5, 1: 0.5})
    assert "after 200 decisions" in bandit.get_status()["verdict"]


def test_prune_keeps_model_and_open_windows(service):
    bandit = service.create_bandit()
    old = bandit.decide_batch(1000) + bandit.decide_batch(500)
    bandit.reward_batch(old[:100])
    cutoff_time = time.time()
    newer = bandit.decide()
    service.advance_clock(3601)
    still_open = bandit.decide()
    before = bandit.get_status()
    assert (
        len(bandit.get_log_records("decision", before=cutoff_time))
        == len(bandit.get_log_records("outcome", before=cutoff_time))
        == 1500
    )
    assert bandit.request_json("POST", "/prune", {"before": cutoff_time}) == {"pruned": 1500}
    assert [record["id"] for record in bandit.get_log_records("decision")] == [newer["id"], still_open["id"]]
    assert bandit.request_json("POST", "/prune", {"before": 1e12}) == {"pruned": 1}
    assert bandit.get_status() == before
    assert bandit.reward_batch([old[0], still_open]) == ["unknown", "accepted"]
    select_bandit_id = f"SELECT id FROM regretless_bandits WHERE name = '{bandit.name}'"
    count_rows = f"SELECT count(*) FROM regretless_log WHERE bandit = ({select_bandit_id})"
    assert execute_sql(service.database_url, count_rows)[0][0] < 10


def test_traffic_counts_sum_to_totals(sqlite_service):
    bandit = sqlite_service.create_bandit()
    bandit.decide_batch(30, eligible=["a"])
    bandit.decide_batch(10, eligible=["b"])
    traffic = bandit.request_json("GET", "/traffic")
    assert (traffic["arms"], list(map(sum, traffic["counts"])), sum(traffic["totals"])) == (
        ["a", "b"],
        [30, 10],
        40,
    )
    assert abs(traffic["times"][0] - time.time()) < 60


def test_traffic_histogram_long_span_is_bounded_and_keeps_totals():
    histogram = TrafficHistogram()
    for step in range(10_000):
        histogram.add_decision(1.7e9 + 3000 * step, 0 if step < 5000 else step % 30)
    histogram.merge_removed_arms({29})
    traffic = histogram.build_response({arm_id: arm_id for arm_id in range(29)})
    assert (60 <= len(traffic.times) <= 120, len(traffic.arms), sum(traffic.totals)) == (True, 20, 10_000)
    assert traffic.counts[0][0] == traffic.totals[0]
