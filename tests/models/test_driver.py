"""A second reward model, which shares no code with the ridge model, runs through every user of the driver."""

import pickle
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl
import pytest

import regretless as rl
from regretless.core.config import Principle
from regretless.core.stored_values import validate_stored_array
from regretless.engine.model_kernels import ModelKernels, accumulate_rewards
from regretless.engine.policy_kernels import PolicyKernels
from regretless.engine.policy_state import PolicyState
from regretless.jit.decorators import jit_entry
from regretless.jit.native_struct import ExternalArray, NativeStruct, create_struct_cast, get_entry_point
from regretless.models.base import RewardModel, get_header
from regretless.policies.contextual.base import ContextualPolicy
from regretless.policies.greedy import score_by_mean
from regretless.problems.contextual import Labels

REFIT_INTERVAL = 10
CITIES = ["oslo", "rome", "lima"]  # The best arm for a city is the city's index.
TABLE_KEYS = "reward_sums", "reward_counts", "fitted_means"


class CategoryTables(NativeStruct):
    reward_sums: ExternalArray  # [column, arm]
    reward_counts: ExternalArray
    fitted_means: ExternalArray


cast_to_tables = create_struct_cast(CategoryTables)


@jit_entry
def predict_by_category(state: PolicyState) -> None:
    header = get_header(state)
    tables = cast_to_tables(header.model_address)
    for arm in range(state.arm_count):
        state.posterior_mean[arm] = 1.0
        for column in range(header.column_count):
            if header.row[column] == 1:
                state.posterior_mean[arm] = tables.fitted_means[column * state.arm_count + arm]


@jit_entry
def learn_by_category(state: PolicyState) -> None:
    header = get_header(state)
    tables = cast_to_tables(header.model_address)
    for column in range(header.column_count):
        if header.row[column] == 1:
            tables.reward_sums[column * state.arm_count + state.chosen_index[0]] += state.reward[0]
            tables.reward_counts[column * state.arm_count + state.chosen_index[0]] += 1
    accumulate_rewards(state)


class CategoryModel(RewardModel):
    """The mean reward of each category and arm as of the last refit, or 1 without data."""

    def __init__(self, state, header):
        self.policy_state, self.header, self.tables = state, header, CategoryTables()
        self.column_count, self.arm_column_count, self.shared = 0, 0, False
        for key in TABLE_KEYS:
            setattr(self.tables, key, np.zeros((0, state.arm_count)))
        header.model_address, header.next_refit = self.tables.address, REFIT_INTERVAL

    def predict(self):
        get_entry_point(predict_by_category)(self.policy_state.address)
        return self.policy_state.posterior_mean.copy(), np.zeros(self.policy_state.arm_count)

    def resize(self, column_count, arm_column_count):
        padding = (0, column_count - self.column_count), (0, 0)
        for key, value in zip(TABLE_KEYS, (0, 0, 1), strict=True):
            setattr(self.tables, key, np.pad(getattr(self.tables, key), padding, constant_values=value))
        self.column_count, self.arm_column_count = column_count, arm_column_count

    def refit(self):
        sums, counts = self.tables.reward_sums, self.tables.reward_counts
        np.divide(sums, counts, out=self.tables.fitted_means, where=counts > 0)
        self.header.next_refit += REFIT_INTERVAL

    def clear_arm(self, arm_index):
        for key, value in zip(TABLE_KEYS, (0, 0, 1), strict=True):
            getattr(self.tables, key)[:, arm_index] = value

    def estimate_bytes(self, column_count, arm_column_count, *, keep_sharing=False):
        return CategoryConfig().estimate_bytes(self.policy_state.arm_count, column_count, arm_column_count)

    def get_state(self):
        values = {"next_refit": self.header.next_refit, "arm_column_count": self.arm_column_count}
        return values, {key: getattr(self.tables, key).copy() for key in TABLE_KEYS}

    def set_state(self, values, arrays, origins):
        self.column_count, self.arm_column_count = len(arrays["fitted_means"]), values["arm_column_count"]
        self.header.next_refit = values["next_refit"]
        for key in TABLE_KEYS:
            setattr(self.tables, key, arrays[key][:, origins])
        self.clear_arm(origins < 0)


class CategoryConfig(NamedTuple):
    requires_arm_features: bool = False
    has_refits: bool = True

    def build_kernels(self, forgetting):
        return ModelKernels(predict=predict_by_category, learn=learn_by_category, forgetting=forgetting)

    def create_model(self, state, header):
        return CategoryModel(state, header)

    def estimate_bytes(self, arm_count, column_count, arm_column_count):
        return 8 * len(TABLE_KEYS) * arm_count * column_count

    def validate_state(self, values, arrays, arm_count, update_count):
        for key in TABLE_KEYS:
            validate_stored_array(key, arrays[key], (None, arm_count), low=0)


class CategoryGreedy(ContextualPolicy, frozen=True):
    principle: ClassVar[Principle] = Principle.NAIVE

    def get_model_config(self, task):
        return CategoryConfig()

    def build_kernels(self, task):
        return PolicyKernels(self.get_model_config(task).build_kernels(1.0), score_by_mean)


def create_outcomes(row_count):
    """Return uniformly logged rows, in which the last city first appears after row 25."""
    rng = np.random.default_rng(0)
    city_indices = np.concatenate([rng.integers(2, size=25), rng.integers(3, size=row_count - 25)])
    arms = rng.integers(3, size=row_count)
    return pl.DataFrame(
        {"city": np.take(CITIES, city_indices), "arm": arms, "reward": 1.0 * (arms == city_indices)}
    )


def get_estimates(bandit):
    return np.array([bandit.explain({"city": city})["estimate"] for city in CITIES])


@pytest.mark.parametrize("batch_size", [1, 7, 87])
def test_bandit_custom_model_estimates_match_rows_before_last_refit(batch_size):
    outcomes = create_outcomes(87).with_columns(reward=np.random.default_rng(1).random(87))
    bandit = rl.Bandit(3, CategoryGreedy())
    for batch in outcomes.iter_slices(batch_size):
        bandit.warm_start(arm=batch["arm"], reward=batch["reward"], context=batch.select("city"))
    means = outcomes[:80].group_by("city", "arm").agg(pl.mean("reward"))
    expected = np.ones((3, 3))
    for city, arm, mean in means.iter_rows():
        expected[CITIES.index(city), arm] = mean
    np.testing.assert_allclose(get_estimates(bandit), expected)


def test_bandit_custom_model_learns_singly_and_chooses_in_batches():
    bandit = rl.Bandit(3, CategoryGreedy(), floor=0, seed=0)
    for city in create_outcomes(200)["city"]:
        decision = bandit.choose({"city": city})
        bandit.update(decision, decision.arm == CITIES.index(city))
    np.testing.assert_array_equal(get_estimates(bandit), np.eye(3))
    decisions = bandit.choose_batch(pl.DataFrame({"city": CITIES * 2000}))  # More than one kernel call.
    np.testing.assert_array_equal(decisions.arm, [0, 1, 2] * 2000)


def test_bandit_custom_model_keeps_state_through_pickle_and_new_arm():
    outcomes, bandit = create_outcomes(100), rl.Bandit(3, CategoryGreedy())
    bandit.warm_start(arm=outcomes["arm"], reward=outcomes["reward"], context=outcomes.select("city"))
    restored = pickle.loads(pickle.dumps(bandit))
    restored.add_arms([3])
    np.testing.assert_array_equal(get_estimates(restored), np.column_stack([np.eye(3), np.ones(3)]))


@pytest.mark.parametrize("delay", [0, 30])
def test_simulate_custom_model_stops_incurring_regret(delay):
    problem = Labels(pl.DataFrame({"city": CITIES * 200, "label": [0, 1, 2] * 200}))
    early, late = (
        rl.simulate(problem, CategoryGreedy(), horizon=horizon, runs=3, delay=delay)[0].regret
        for horizon in (300, 600)
    )
    assert early.min() > 0
    np.testing.assert_array_equal(late, early)


def test_evaluate_custom_model_replay_approaches_best_value():
    outcomes = create_outcomes(6000).with_columns(propensity=1 / 3)
    estimate = rl.evaluate(outcomes, CategoryGreedy(), context=["city"]).results[0]
    assert estimate.steps > 1500
    assert estimate.value > 0.95  # A policy that ignores the city earns 1/3.
