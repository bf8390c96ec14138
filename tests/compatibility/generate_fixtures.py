"""Write a sample of each stored format to a new directory, which every later release must load.

Run `python -m tests.compatibility.generate_fixtures NAME` whenever a format changes. Never edit a directory
that was released.
"""

import contextlib
import json
import pickle
import re
import sqlite3
import subprocess
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

import numpy as np

import regretless as rl
from regretless.core.config import Family
from regretless.policies.registry import get_policy_classes
from tests.compatibility.plain_policy import LeastRewarded
from tests.service.harness import PostgresCluster, ServiceProcess

PROBE_CONTEXT = {"age": 40, "device": "phone"}
FEATURES = {"a": {"size": 1}, 5: {"size": 2}, Decimal("9.90"): {"size": 3}}
STATE_COUNT, ACTION_COUNT = 4, 2
EPISODIC_OPTIONS = {"episode_length": 7, "horizon": 1000}
CONTINUING = {"terminates": False}
AGENT_VARIANTS = {
    "auto-continuing": ("auto", CONTINUING | {"rewards": "real", "noisy": True}),
    "psrl-continuing": ("psrl", CONTINUING),
    "ucbvi-continuing": ("ucbvi", CONTINUING),
    "rmax-policy-iteration": ("rmax:planner=policy-iteration", EPISODIC_OPTIONS),
    "rmax-tree": ("rmax:planner=tree:depth=5", EPISODIC_OPTIONS),
    "bamcp-mean-rewards": ("bamcp:simulations=20", EPISODIC_OPTIONS | {"mean_rewards": np.eye(4, 2)}),
}


def describe_bandit(bandit):
    """Return the values that loading must preserve. Choices are excluded, because a policy may improve."""
    table = bandit.explain(PROBE_CONTEXT, features=get_arm_features(bandit))
    arms = [
        (arm.identity, arm.label, arm.active, arm.pulls, arm.rewards, arm.total) for arm in bandit.records
    ]
    exact_values = [arms, tuple(bandit.rewards), bandit.floor, bandit.horizon]
    return {
        "facts": repr(exact_values),
        "policy": bandit.policy.get_spec_name(),
        "estimates": table["estimate"].to_list(),
    }


def get_arm_features(bandit):
    return FEATURES if getattr(bandit.policy, "shared", False) else None


def train_bandit(policy, steps, **options):
    bandit, rng = rl.Bandit(FEATURES, policy, seed=0, floor=0.5, **options), np.random.default_rng(0)
    for _ in range(steps):
        context = {"age": int(rng.integers(18, 70)), "device": str(rng.choice(["phone", "desk"]))}
        decision = bandit.choose(context, features=get_arm_features(bandit))
        is_better_arm = (decision.arm == "a") == (context["device"] == "phone")
        bandit.update(decision, float(rng.random() < 0.2 + 0.6 * is_better_arm))
    bandit.retire_arms([5])
    return bandit


def train_bandits():
    for policy in get_policy_classes(Family.K_ARMED):
        yield policy, train_bandit(policy, 15, horizon=20)
    for policy in get_policy_classes(Family.CONTEXTUAL):
        yield f"contextual-{policy}", train_bandit(policy, 150, contextual=True)
    yield "shared", train_bandit("linucb:shared=true", 150)
    yield "diagonal", train_bandit("linucb:diagonal=true", 150)
    yield "real", train_bandit("auto:forgetting=0.99", 50, rewards="real")
    yield "range", train_bandit("thompson", 50, rewards=(0, 10))


def write_ledger(output_directory):
    now = 1000.0
    bandit = rl.Bandit(["a", "b"], "thompson", seed=0, log=output_directory / "decisions.jsonl")
    ledger = rl.Ledger(bandit, 60, default_reward=0.25, clock=lambda: now)
    closed, now = ledger.choose(), 1070.0
    rewarded, assigned = ledger.choose(PROBE_CONTEXT), ledger.choose(unit="user")
    ledger.reward(rewarded, 1)
    ledger.save(output_directory / "ledger")
    return {"closed": closed.id, "paid": rewarded.id, "held": assigned.id}


def get_served_counts(bandit):
    status = bandit.get_status()
    arms = [
        [arm[key] for key in ("arm", "active", "decisions", "outcomes", "mean")] for arm in status["arms"]
    ]
    counts = [status[key] for key in ("decisions", "rewards", "late", "pending", "winner", "sequence")]
    return [
        *counts,
        arms,
        bandit.request_json("GET", "/traffic")["totals"],
        len(bandit.get_log_records("outcome")),
    ]


def populate_database(database_url, temporary_directory):
    with ServiceProcess(database_url, temporary_directory) as service:
        service.create_bandit("headline").request_json("DELETE")
        bandit = service.create_bandit("headline", arms=["a", "b", "gone"], policy="auto")
        decisions = bandit.decide_batch(12, context=PROBE_CONTEXT)
        bandit.reward_batch(decisions[:5])
        service.advance_clock(3601)
        bandit.reward(decisions[-1])
        bandit.request_json("POST", "/remove-arms", {"arms": ["gone"]})
        bandit.change_settings(arms=["a", 2.5])
        warm = service.create_bandit("warm", policy="linucb", reward_window=None, warm_start="headline")
        warm.reward(warm.decide(context=PROBE_CONTEXT))
        assigned = bandit.decide(unit="user", idempotency_key="key")
        expected = {"held": assigned, "headline": get_served_counts(bandit), "warm": get_served_counts(warm)}
        service.stop()
    return expected


def run_agent(agent, step_count, *, terminates=False):
    """Step `agent` through a random chain MDP, and return its actions."""
    rng, state, actions = np.random.default_rng(0), 0, []
    for _ in range(step_count):
        actions.append(action := agent.act(state))
        next_state = (state + action + int(rng.random() < 0.3)) % STATE_COUNT
        terminated = terminates and rng.random() < 0.1
        agent.observe(state, action, rng.random() * (state + 1) / STATE_COUNT, next_state, terminated)
        state = 0 if terminated else next_state
    return actions


def describe_agent(agent):
    return {"steps": agent.steps, "visits": agent.visits().tolist(), "q_values": agent.q_values().tolist()}


def train_agents():
    specs = {name: name for name in get_policy_classes(Family.MDP)} | {"bamcp": "bamcp:simulations=20"}
    for name, (spec, options) in (
        {n: (spec, EPISODIC_OPTIONS) for n, spec in specs.items()} | AGENT_VARIANTS
    ).items():
        agent = rl.Agent(STATE_COUNT, ACTION_COUNT, spec, seed=0, **{"rewards": (0, 1)} | options)
        run_agent(agent, 303, terminates=options.get("terminates", True))
        yield name, agent


def train_plain_bandit():
    bandit = rl.Bandit(["a", "b", "c"], LeastRewarded(), seed=0, floor=0.5)
    for step in range(20):
        bandit.update(bandit.choose(), step % 2)
    return bandit


def write_samples(output_directory):
    """Pickle each saved bandit in `output_directory`, and add the agents and a plain Python policy."""
    for path in sorted(output_directory.glob("*.bandit")):
        path.with_suffix(".pickle").write_bytes(pickle.dumps(rl.Bandit.load(path)))
    plain_bandit = train_plain_bandit()
    (output_directory / "plain.pickle").write_bytes(pickle.dumps(plain_bandit))
    expected = {"plain": {"totals": plain_bandit.snapshot().setup.policy.prototype.totals}, "agents": {}}
    for name, agent in train_agents():
        agent.save(output_directory / f"{name}.agent")
        expected["agents"][name] = describe_agent(agent)
    (output_directory / "expected_samples.json").write_text(json.dumps(expected) + "\n")


def main(output_directory, temporary_directory):
    output_directory.mkdir()
    expected = {"bandits": {}, "ledger": write_ledger(output_directory)}
    for name, bandit in train_bandits():
        bandit.save(output_directory / f"{name}.bandit")
        expected["bandits"][name] = describe_bandit(bandit)
    write_samples(output_directory)
    expected["sqlite"] = populate_database(temporary_directory / "bandits.db", temporary_directory)
    with contextlib.closing(sqlite3.connect(temporary_directory / "bandits.db")) as database:
        (output_directory / "sqlite.sql").write_text("\n".join(database.iterdump()) + "\n")
    with PostgresCluster() as cluster:
        expected["postgresql"] = populate_database(
            database_url := cluster.create_database(), temporary_directory
        )
        command = [cluster.find_binary_directory() / "pg_dump", "--inserts", "--no-owner", database_url]
        dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        (output_directory / "postgresql.sql").write_text(
            re.sub(r"(?m)^((--|\\|SET |SELECT ).*)?\n", "", dump)
        )
    (output_directory / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(__file__).parent / sys.argv[1], Path(name))
