"""The `DecisionStore` contract: a sequence of events has the same result in a `Ledger` and in the service."""

import contextlib

import pytest

import regretless as rl
from regretless.service.bandit_config import resolve_bandit_config
from regretless.service.handlers import admin, decisions, status
from regretless.service.schemas import BanditRequest, DecisionRequest, RewardRequest
from regretless.storage.decision_loader import read_database
from regretless.storage.log_reader import read_log
from regretless.storage.sql.connection import Database
from tests.service.harness import execute_sql
from tests.service.in_process import call_in_transaction, open_runner, run_job

ARMS, REWARD_RANGE, DEFAULT_REWARD = ["a", "b"], (-1, 1), -0.5
START_TIME = 1_000_000.0
# It has the format of a service id, and the first decision's sequence number.
UNKNOWN_ID = "0123456789abcdef-2"

# An event is a method of `Scenario` and its arguments. Decisions have names, since their ids are random.
# fmt: off
SCENARIOS = {
    "accepted": ({"reward_window": 60}, [
        ("choose", "x"), ("advance_clock", 59), ("reward", "x", 1, "accepted"), ("expect_learned", {}),
        ("advance_clock", 1), ("expect_learned", {"x": 1}),
    ]),
    "duplicate": ({"reward_window": 60}, [
        ("choose", "x"), ("reward", "x", 1, "accepted"), ("reward", "x", 0, "duplicate"),
        ("advance_clock", 60), ("reward", "x", 0, "duplicate"), ("expect_learned", {"x": 1}),
    ]),
    "late": ({"reward_window": 60}, [
        ("choose", "x"), ("advance_clock", 60), ("reward", "x", 1, "late"), ("reward", "x", 1, "duplicate"),
        ("expect_learned", {"x": DEFAULT_REWARD}),
    ]),
    "unknown": ({"reward_window": 60}, [
        ("choose", "x"), ("reward", "never chosen", 1, "unknown"),
        ("advance_clock", 60), ("expect_learned", {"x": DEFAULT_REWARD}),
    ]),
    "default_reward": ({"reward_window": 60}, [
        ("choose", "x"), ("choose", "y"), ("choose", "z"),
        ("reward", "z", 1, "accepted"), ("reward", "x", 0, "accepted"),
        ("advance_clock", 60), ("expect_learned", {"x": 0, "y": DEFAULT_REWARD, "z": 1}),
    ]),
    "no_window": ({"reward_window": None}, [
        ("choose", "x"), ("choose", "y"), ("advance_clock", 86400), ("expect_learned", {}),
        ("reward", "y", 1, "accepted"), ("reward", "y", 0, "duplicate"), ("expect_learned", {"y": 1}),
    ]),
    "shortened_window": ({"reward_window": 600}, [
        ("choose", "long"), ("set_reward_window", 60), ("choose", "short"),
        ("advance_clock", 60), ("expect_learned", {"short": DEFAULT_REWARD}),
        ("reward", "short", 1, "late"), ("reward", "long", 1, "accepted"),
        ("advance_clock", 470), ("choose", "earlier"), ("advance_clock", 10), ("choose", "tied"), ("advance_clock", 60),
        ("expect_learned", {"short": DEFAULT_REWARD, "earlier": DEFAULT_REWARD, "long": 1, "tied": DEFAULT_REWARD}),
    ]),
    "unit": ({"reward_window": 60}, [
        ("choose", "x", "user", ["a"]), ("advance_clock", 30), ("choose", "x", "user"), ("choose", "other", "guest"),
        ("choose", "y", "user", ["b"]), ("advance_clock", 59), ("choose", "y", "user"),
        ("advance_clock", 1), ("choose", "z", "user"),
    ]),
    "unit_window": ({"reward_window": 60, "unit_window": 600}, [
        ("choose", "x", "user"), ("advance_clock", 599), ("choose", "x", "user"), ("reward", "x", 1, "late"),
        ("advance_clock", 1), ("choose", "y", "user"), ("expect_learned", {"x": DEFAULT_REWARD}),
    ]),
    "restart_with_downtime": ({"reward_window": 60}, [
        ("choose", "expired"), ("advance_clock", 40), ("choose", "x", "user"), ("choose", "y"), ("choose", "z"),
        ("reward", "y", 0, "accepted"), ("advance_clock", 20), ("restart", 86400),
        ("advance_clock", 39), ("expect_learned", {"expired": DEFAULT_REWARD}), ("choose", "x", "user"),
        ("reward", "expired", 1, "late"), ("reward", "x", 1, "accepted"), ("reward", "y", 1, "duplicate"),
        ("advance_clock", 1), ("expect_learned", {"expired": DEFAULT_REWARD, "x": 1, "y": 0, "z": DEFAULT_REWARD}),
        ("choose", "new", "user"),
    ]),
}
# fmt: on


class LedgerDriver:
    def __init__(self, directory, windows):
        self.now, self.log_path, self.state_path = START_TIME, directory / "log", directory / "ledger"
        bandit = rl.Bandit(ARMS, "thompson", rewards=REWARD_RANGE, log=self.log_path)
        self.ledger = rl.Ledger(bandit, default_reward=DEFAULT_REWARD, clock=lambda: self.now, **windows)

    def choose(self, unit, eligible):
        return self.ledger.choose(unit=unit, eligible=eligible).id

    def reward(self, decision_id, reward):
        return self.ledger.reward(decision_id, reward)

    def advance_clock(self, seconds):
        self.now += seconds

    def set_reward_window(self, seconds):
        self.ledger.configure(reward_window=seconds)

    def restart(self, downtime):
        self.ledger.save(self.state_path)
        self.now += downtime
        self.ledger = rl.Ledger.load(self.state_path, clock=lambda: self.now, log=self.log_path)

    def get_counts(self):
        return self.ledger.counts() | {"outcomes": sum(arm.rewards for arm in self.ledger.bandit.records)}

    def read_log(self):
        return read_log(self.log_path)


class ServiceDriver:
    def __init__(self, database_url, windows, cleanup):
        self.now, self.database_url, self.windows, self.cleanup = START_TIME, database_url, windows, cleanup

    def start(self):
        self.runner = self.cleanup.enter_context(open_runner(self.database_url))
        self.set_reward_window(self.windows["reward_window"])

    def choose(self, unit, eligible):
        return run_job(
            self.runner, decisions.create_decision_job("x", [DecisionRequest(unit=unit, eligible=eligible)])
        )[0].id

    def reward(self, decision_id, reward):
        job = decisions.create_reward_job("x", [RewardRequest(decision_id, reward)])
        return run_job(self.runner, job)[0].status

    def advance_clock(self, seconds):
        self.now += seconds  # Without the UPDATE, this would count as downtime.
        execute_sql(self.database_url, f"UPDATE regretless_service SET clock = clock + {seconds}")

    def set_reward_window(self, seconds):
        self.windows = self.windows | {"reward_window": seconds}
        request = BanditRequest(
            ARMS, policy="thompson", rewards=REWARD_RANGE, default_reward=DEFAULT_REWARD, **self.windows
        )
        call_in_transaction(self.runner, admin.put_bandit, "x", resolve_bandit_config(request))

    def restart(self, downtime):
        self.cleanup.close()
        self.now += downtime
        self.start()

    def get_counts(self):
        result = call_in_transaction(self.runner, status.get_status, "x", None)
        return {
            "decisions": result.decisions,
            "rewards": result.rewards,
            "late": result.late,
            "pending": result.pending,
            "outcomes": sum(arm.outcomes for arm in result.arms),
        }

    def read_log(self):
        return read_database(self.database_url)


class Scenario:
    """Applies events to a driver, and asserts the result that each event states."""

    def __init__(self, driver, updates):
        self.driver, self.updates, self.ids, self.statuses = driver, updates, {}, []
        self.advance_clock, self.restart = driver.advance_clock, driver.restart
        self.set_reward_window = driver.set_reward_window

    def choose(self, name, unit=None, eligible=None):
        """A known `name` must get its earlier decision, and a new `name` a new decision."""
        decision_id = self.driver.choose(unit, eligible)
        assert self.ids.setdefault(name, decision_id) == decision_id
        assert len(set(self.ids.values())) == len(self.ids)

    def reward(self, name, reward, expected_status):
        assert self.driver.reward(self.ids.get(name, UNKNOWN_ID), reward) == expected_status
        self.statuses.append(expected_status)

    def expect_learned(self, expected_rewards):
        """The bandit has learned exactly these rewards, in this order, and its log has the same."""
        assert self.driver.get_counts() == {
            "decisions": len(self.ids),
            "rewards": self.statuses.count("accepted"),
            "late": self.statuses.count("late"),
            "pending": len(self.ids) - len(expected_rewards),
            "outcomes": len(expected_rewards),
        }
        expected = {self.ids[name]: reward for name, reward in expected_rewards.items()}
        assert list(self.updates.items()) == list(expected.items())
        logged = dict(self.driver.read_log().frame.select("id", "reward").rows())
        assert {decision_id: logged[decision_id] for decision_id in expected} == expected


@pytest.fixture(params=["ledger", "sqlite", "postgresql"])
def create_driver(request, tmp_path, monkeypatch):
    def create_service_driver(windows):
        is_sqlite = request.param == "sqlite"
        database_url = (
            str(tmp_path / "db") if is_sqlite else request.getfixturevalue("cluster").create_database()
        )
        driver = ServiceDriver(database_url, windows, cleanup)
        monkeypatch.setattr(Database, "get_wall_time", lambda *_: driver.now)
        driver.start()
        return driver

    with contextlib.ExitStack() as cleanup:
        yield (
            (lambda windows: LedgerDriver(tmp_path, windows))
            if request.param == "ledger"
            else create_service_driver
        )


@pytest.fixture
def updates(monkeypatch):
    """The rewards that `Ledger` or the service passed to `Bandit.update`, by decision id, in order."""
    rewards, update = {}, rl.Bandit.update

    def record_update(bandit, decision, reward, *, log=True, **options):
        if not log:  # The service also updates trial bandits, with the default `log`.
            rewards[decision.id] = reward
        update(bandit, decision, reward, log=log, **options)

    monkeypatch.setattr(rl.Bandit, "update", record_update)
    return rewards


@pytest.mark.parametrize(("windows", "events"), SCENARIOS.values(), ids=SCENARIOS)
def test_store_event_sequence_gives_expected_results(create_driver, updates, windows, events):
    scenario = Scenario(create_driver(windows), updates)
    for method_name, *arguments in events:
        getattr(scenario, method_name)(*arguments)
