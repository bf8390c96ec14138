"""Every key that a stored format has, listed literally.

A failure here means that a format has changed. If a Python name was renamed, keep its stored key, as with
`msgspec.field(name=...)`. If a key was added, list it here, and make sure that files without it still load.
"""

import contextlib
import sqlite3

import pytest

import regretless as rl
from regretless.core.config import Family
from regretless.live.decision import Decision
from regretless.live.memory_store import DecisionEntry, LedgerState
from regretless.live.reward_join import OutcomeCounts
from regretless.policies.registry import get_policy_classes
from regretless.service.runtime.replica import Replica, ReplicaState
from regretless.service.runtime.traffic_histogram import TrafficHistogram
from regretless.storage.log_format import DecisionRecord, LogHeader, OutcomeRecord
from regretless.storage.sql.records import BanditConfig, ConfigChange, RecordKind, WindowClosure
from tests.compatibility.archives import (
    assert_archive_preserved,
    find_samples,
    flatten_json,
    get_sample_id,
    read_archive,
    save_and_read,
)

POSTERIOR_SETTINGS = "alpha beta noise prior_mean prior_deviation prior_noise posterior forgetting"
LINEAR_SETTINGS = "ridge shared intercept diagonal initial forgetting"
# In the order of the fields, which a pickle relies on.
POLICY_SETTINGS = {
    "k-armed": {
        "auto": "anytime forgetting",
        "bayes-optimal": "alpha beta discount",
        "bayes-q": "alpha beta discount episodes",
        "bayes-search": "alpha beta simulations depth exploration",
        "bayes-ucb": f"{POSTERIOR_SETTINGS} c",
        "decaying-epsilon": "c gap step_size initial",
        "epsilon-greedy": "epsilon step_size initial",
        "exp3": "gamma",
        "explore-then-commit": "pulls",
        "finite-gittins": POSTERIOR_SETTINGS,
        "gittins": f"{POSTERIOR_SETTINGS} discount",
        "gradient": "step_size baseline",
        "greedy": "step_size initial",
        "ids": POSTERIOR_SETTINGS,
        "kl-ucb": "c forgetting",
        "knowledge-gradient": f"{POSTERIOR_SETTINGS} discount",
        "moss": "forgetting",
        "optimistic": "initial count step_size epsilon",
        "probability-matching": POSTERIOR_SETTINGS,
        "random": "",
        "softmax": "temperature step_size initial",
        "thompson": POSTERIOR_SETTINGS,
        "ucb": "c probability forgetting step_size",
        "ucb-tuned": "forgetting",
        "ucb1": "forgetting step_size",
    },
    "contextual": {
        "auto": "exploration shared forgetting",
        "linear-epsilon": f"{LINEAR_SETTINGS} epsilon",
        "linear-thompson": f"{LINEAR_SETTINGS} noise",
        "linucb": f"{LINEAR_SETTINGS} alpha",
        "squarecb": f"{LINEAR_SETTINGS} scale",
    },
    "mdp": {
        "auto": "discount aim effort",
        "bamcp": "simulations prior concentration rewards discount depth exploration rollouts epsilon",
        "mbie-eb": "beta discount effort",
        "monte-carlo": "step_size discount epsilon decay optimistic",
        "psrl": "concentration prior_mean prior_deviation noise discount",
        "q-learning": "step_size discount epsilon decay optimistic",
        "q-ucb": "step_size discount c covers",
        "rmax": "m discount planner depth effort",
        "sarsa": "step_size discount epsilon decay optimistic",
        "ucbvi": "c depth",
        "ucrl2": "delta width",
    },
}

BANDIT_KEYS = """
    family policy rewards floor horizon seed seeded identities learned_ids
    arms.identity arms.label arms.active arms.pulls arms.rewards arms.total
    training.earliest training.latest training.past learner.step learner.updates learner.weight
"""
CONTEXTUAL_KEYS = """
    learner.model.columns learner.model.arm_columns learner.model.shared learner.model.kind
    learner.model.origin learner.model.centre
    learner.contexts.names learner.contexts.length learner.contexts.limit learner.contexts.buckets
    learner.features.names learner.features.length learner.features.limit learner.features.buckets
    learner.contexts.form_counts learner.features.form_counts
"""
ADAPTIVE_KEYS = """
    learner.model.kept learner.model.due learner.model.widened
    learner.model.trust learner.model.interval learner.model.fitted
"""
# An array is float64 unless its name is followed by another dtype.
BANDIT_ARRAYS = "arm.count arm.total arm.scatter arm.pending"
CONTEXTUAL_ARRAYS = """
    shared.gram shared.moment shared.squares shared.seen shared.root shared.coefficients shared.misfit
    shared.ridge shared.sources:int64 shared.shapes shared.terms:int64 shared.landmarks shared.mixing
"""
EXTRA_BANDIT_ARRAYS = {
    "contextual-auto": "arm.residual shared.memory shared.outcomes shared.variances shared.weights",
    "exp3": "arm.weighted_total",
    "explore-then-commit": "arm.trial_count arm.trial_total",
    "gradient": "arm.preference",
    "real": "arm.skew",
}

AGENT_KEYS = """
    policy steps steps_in_episode told.states told.actions told.rewards told.noisy told.episode_length
    told.terminates told.horizon told.seed
"""
MODEL_ARRAYS = """
    transition_state:int64 transition_action:int64 transition_next_state:int64 transition_count
    reward_mean reward_scatter start_count
"""
MODEL_FREE_ARRAYS = """
    q updates carried path_pairs:int64 path_rewards on_path:bool steps path_length next_state next_action
"""
OPTIMISTIC_ARRAYS = f"{MODEL_ARRAYS} hopes q values choices:int64 stale news version credit"
AGENT_ARRAYS = {
    "auto": f"""
        {MODEL_ARRAYS} values summaries credit limited_credit best_ending steps earned pairs_at_best endings
        cut_off tried_before limited news limited_news sweeps
        familiarity:int64 entry_order:int64 state_finds state_exposure best_reward worst_reward
        finds_since_new_state finds exposure reward_finds reward_exposure retried tried entered glimpsed
    """,
    "bamcp": f"{MODEL_ARRAYS} q rewards rollout_q",
    "mbie-eb": OPTIMISTIC_ARRAYS,
    "monte-carlo": MODEL_FREE_ARRAYS,
    "psrl": f"{MODEL_ARRAYS} q values stale",
    "q-learning": MODEL_FREE_ARRAYS,
    "q-ucb": MODEL_FREE_ARRAYS,
    "rmax": OPTIMISTIC_ARRAYS,
    "sarsa": MODEL_FREE_ARRAYS,
    "ucbvi": OPTIMISTIC_ARRAYS,
    "ucrl2": f"{MODEL_ARRAYS} q values visits_when_planned stale",
}

STRUCT_KEYS = {
    # The ledger.
    LedgerState: "reward_window default_reward unit_window memory now counts waiting closed units",
    DecisionEntry: "decision closes reward",
    Decision: "id arm probability arm_id time context features",
    OutcomeCounts: "decisions rewards late outcomes silent skipped skipped_for",
    # The decision log.
    LogHeader: "format arms rewards default_reward policy contextual time downtime export",
    DecisionRecord: "id time arm label eligible probability floor probabilities smallest context features unit closes",
    OutcomeRecord: "id time reward status",
    # The database.
    ReplicaState: "setting created sequence closed counts timeline analysed",
    TrafficHistogram: "seconds counts",
    BanditConfig: """
        arms policy policy_settings contextual rewards floor horizon reward_window default_reward unit_window
        warm_start paused
    """,
    ConfigChange: "time setting removed added spec seed model",
    WindowClosure: "count through",
}
ANALYSIS_KEYS = """
    format rewards alpha contextual arms
    totals.decisions totals.next_look totals.baseline totals.variance totals.recent_floor totals.low
    totals.high totals.arms_seen
    sums.pulls sums.total sums.offered sums.last_offered sums.rarest sums.predicted sums.correction
    sums.baseline sums.surprise sums.expected sums.excess sums.overlap sums.contrast sums.weight
    sums.weighted_total sums.chosen_over sums.beat_at
"""


def collect_keys(value):
    """Return the dotted paths of the keys in a JSON value, without list indices."""
    return {".".join(key for key in path if isinstance(key, str)) for path in flatten_json(value)}


def collect_dtypes(arrays):
    return {name if array.dtype == float else f"{name}:{array.dtype}" for name, array in arrays.items()}


def read_snapshots(path):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript(path.read_text())
        return database.execute("SELECT bandit, state FROM regretless_snapshots").fetchall()


@pytest.mark.parametrize("family", Family)
def test_policy_settings_match_stored_keys(family):
    actual = {name: " ".join(cls.__struct_fields__) for name, cls in get_policy_classes(family).items()}
    assert actual == POLICY_SETTINGS[family.value]


@pytest.mark.parametrize("path", find_samples("*.bandit"), ids=get_sample_id)
def test_save_bandit_writes_listed_keys(path, tmp_path):
    manifest, arrays = save_and_read(rl.Bandit.load(path), tmp_path)
    values, keys = manifest["values"], f"{BANDIT_KEYS} arms.label.decimal"
    array_names = f"{BANDIT_ARRAYS} {EXTRA_BANDIT_ARRAYS.get(path.stem, '')}"
    if values["family"] == "contextual":
        keys += CONTEXTUAL_KEYS + ADAPTIVE_KEYS * (values["policy"] == "auto")
        array_names += CONTEXTUAL_ARRAYS
    assert list(manifest) == ["kind", "format", "arrays", "values"]
    assert (manifest["kind"], manifest["format"]) == ("bandit", 1)
    assert list(values.pop("settings")) == POLICY_SETTINGS[values["family"]][values["policy"]].split()
    assert collect_keys(values) == set(keys.split())
    assert collect_dtypes(arrays) == set(array_names.split())


def test_save_bandit_with_step_size_and_warm_start_writes_listed_keys(tmp_path):
    bandit = rl.Bandit(["a", "b"], "greedy:step_size=0.1")
    bandit.warm_start(arm=["a"], reward=[1])
    manifest, arrays = save_and_read(bandit, tmp_path)
    assert manifest["values"]["training"]["past"] == [{"rows": 1, "arms": ["a"], "rewards": [1.0]}]
    assert collect_dtypes(arrays) == {*BANDIT_ARRAYS.split(), "arm.recent_mean"}


def test_save_ledger_writes_listed_keys(tmp_path):
    manifest, arrays = save_and_read(rl.Ledger(rl.Bandit(2, "random"), 60), tmp_path)
    values = manifest["values"]
    assert (manifest["kind"], manifest["format"], values["bandit_format"]) == ("ledger", 1, 1)
    assert set(values) == {"ledger", "bandit", "bandit_format"}
    assert set(values["ledger"]) == set(STRUCT_KEYS[LedgerState].split())
    assert collect_keys(values["bandit"]) == {*BANDIT_KEYS.split(), "settings"}
    assert collect_dtypes(arrays) == set(BANDIT_ARRAYS.split())


@pytest.mark.parametrize("path", find_samples("*.agent"), ids=get_sample_id)
def test_save_agent_writes_listed_keys(path, tmp_path):
    manifest, arrays = save_and_read(rl.Agent.load(path), tmp_path)
    values = manifest["values"]
    assert (manifest["kind"], manifest["format"]) == ("agent", 1)
    assert list(values.pop("settings")) == POLICY_SETTINGS["mdp"][values["policy"]].split()
    assert collect_keys(values) == set(AGENT_KEYS.split())
    optional = {"mean_rewards"} if path.stem == "bamcp-mean-rewards" else set()
    assert collect_dtypes(arrays) == {"visits:int64", *AGENT_ARRAYS[values["policy"]].split(), *optional}


@pytest.mark.parametrize("struct", STRUCT_KEYS)
def test_struct_encodes_listed_keys(struct):
    assert set(struct.__struct_encode_fields__) == set(STRUCT_KEYS[struct].split())


def test_record_kinds_match_stored_values():
    configs = [record.__struct_config__ for record in (LogHeader, DecisionRecord, OutcomeRecord)]
    assert {config.tag_field for config in configs} == {"kind"}
    assert [config.tag for config in configs] == ["regretless-log", "decision", "outcome"]
    assert [RecordKind.CHANGE, RecordKind.DECISION, RecordKind.REWARD, RecordKind.CLOSING] == [0, 1, 2, 3]


@pytest.mark.parametrize("path", find_samples("sqlite.sql"), ids=get_sample_id)
def test_database_snapshot_round_trip_writes_listed_keys_and_same_values(path):
    stored = dict(read_snapshots(path))
    written = {id: read_archive(Replica.from_bytes(id, stored[id]).to_bytes()) for id in stored}
    for id, (manifest, arrays) in written.items():
        assert (manifest["kind"], manifest["format"]) == ("served bandit", 1)
        assert set(manifest["values"]) == {"state", "analysis", "bandit", "bandit_format"}
        expected_manifest, expected_arrays = read_archive(stored[id])
        del expected_manifest["values"]["bandit"]["seed"]  # Each replica draws a new one.
        assert_archive_preserved((manifest, arrays), (expected_manifest, expected_arrays))
    assert collect_keys(written[2][0]["values"]["analysis"]) == set(ANALYSIS_KEYS.split())
