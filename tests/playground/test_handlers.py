"""The playground's handlers return the engine's results, and reject invalid or oversized requests."""

import functools
import itertools
import json
import math
import re
import shlex
import time

import numpy as np
import pytest
from scipy import optimize, special, stats

import regretless as rl
from regretless.cli import main
from regretless.core.config import Family, Principle
from regretless.planning import BayesAdaptiveBandit, gittins_index
from regretless.playground.handlers import handle_request
from regretless.playground.requests import SimulationRequest
from regretless.playground.time_limit import TimeBudget, TimeLimitError
from regretless.policies.registry import get_policy_classes
from regretless.simulation.engines.k_armed import KArmedEngine
from regretless.simulation.metrics import METRIC_COUNT, REWARD

MEANS = [0.3, 0.7, 0.5]
PROBLEM = "bernoulli:means=0.3,0.7,0.5"
POLICIES = ["epsilon-greedy", "ucb1", "thompson"]


def send_request(endpoint, **request):
    return json.loads(handle_request(endpoint, json.dumps(request).encode(), TimeBudget()))


def request_comparison(**changes):
    defaults = {"problem": PROBLEM, "policies": POLICIES, "step": 200, "horizon": 200, "runs": 20, "seed": 4}
    while (response := send_request("race", **defaults | changes)).get("unfinished"):
        pass
    return response


def request_trace(policy, step, problem=PROBLEM):
    return send_request("inside", problem=problem, policies=[policy], step=step, horizon=40, seed=2)


def request_game(pulls, arms=2, horizon=6):
    return send_request("game", arms=arms, horizon=horizon, seed=5, pulls=pulls, policies=["ucb1"])


def get_regrets(response):
    return [policy["total"]["regret"] for policy in response["policies"]]


def count_outcomes(response):
    """Return each arm's pulls and successes before the response's step."""
    previous_choices = response["recent"][:-1]
    arms, rewards = [pull["arm"] for pull in previous_choices], [pull["reward"] for pull in previous_choices]
    return np.bincount(arms, minlength=3), np.bincount(arms, rewards, minlength=3)


def test_catalog_lists_all_policies_and_no_file_problems():
    catalog = send_request("catalog")
    assert [item["name"] for item in catalog["principles"]] == list(Principle)
    for family in Family.K_ARMED, Family.MDP:
        family_catalog = catalog["families"][family]
        assert {
            entry["name"]: [item["name"] for item in entry["settings"]]
            for entry in family_catalog["policies"]
        } == {name: list(cls.__struct_fields__) for name, cls in get_policy_classes(family).items()}
        assert not {"counts", "labels", "gym", "mdp"} & {
            entry["name"] for entry in family_catalog["problems"]
        }


def test_catalog_slider_bounds_are_valid_settings():
    for family, family_catalog in send_request("catalog")["families"].items():
        for entry in family_catalog["policies"]:
            cls = get_policy_classes(Family(family))[entry["name"]]
            for setting in entry["settings"]:
                for bound in setting["slider"] or ():
                    assert getattr(cls(**{setting["name"]: bound}), setting["name"]) == bound


def test_comparison_same_seed_equals_simulate():
    response, result = request_comparison(), rl.simulate(PROBLEM, POLICIES, horizon=200, runs=20, seed=4)
    for serialized, policy in zip(response["policies"], result, strict=True):
        assert serialized["regret"]["y"] == pytest.approx(policy.curve("regret")[0])
        assert serialized["shares"] == pytest.approx(policy.details["pulls"] / 200)
        assert serialized["rate"]["y"] == pytest.approx(
            policy.curve("optimal_share")[0].reshape(40, 5).mean(axis=1)
        )
    divergences = [stats.entropy([mean, 1 - mean], [0.7, 0.3]) for mean in (0.3, 0.5)]
    assert response["bounds"][0]["y"][-1] == pytest.approx(
        np.sum(np.divide([0.4, 0.2], divergences)) * math.log(200)
    )


def test_comparison_changed_step_extends_or_restarts_runs():
    result = rl.simulate(PROBLEM, ["moss"], horizon=200, runs=20, seed=4)
    for step in 200, 5200, 5201, 7:
        expected = result.extend(step - 200) if step > 200 else result
        index = np.searchsorted(expected.steps, step)
        assert get_regrets(request_comparison(policies=["moss"], step=step)) == [
            pytest.approx(expected[0].curve("regret")[0][index])
        ]


@pytest.mark.parametrize("problem", ["bernoulli", "gaussian:offset=100:spread=0.001:noise=0.01"])
def test_comparison_same_arms_uses_first_runs_means(problem):
    response = request_comparison(problem=problem, same=True, seed=6)
    sampled_means = rl.simulate(problem, "ucb1", horizon=1, runs=1).problem.sample_initial_means(6, 0, 1)[
        :, 0
    ]
    assert response["means"] == pytest.approx(sampled_means, abs=np.ptp(sampled_means) / 100)
    assert [bound["name"] for bound in response["bounds"]] == ["Lai–Robbins"]
    assert (
        request_comparison(problem=problem)["bounds"]
        == request_comparison(problem="random-walk", same=True)["bounds"]
        == []
    )


def test_exported_code_reproduces_response(capsys):
    response = request_comparison(
        problem="bernoulli", same=True, policies=["epsilon-greedy:epsilon=0.30", "moss"]
    )
    assert main([*shlex.split(response["code"]["command"])[1:], "--json"]) == 0
    assert [row["regret"] for row in json.loads(capsys.readouterr().out)["results"]] == pytest.approx(
        get_regrets(response)
    )
    assert response["code"]["note"] == ""
    response, namespace = request_comparison(policies=["moss"], step=900), {}
    exec(response["code"]["python"], namespace)
    assert get_regrets(response) == [pytest.approx(namespace["result"][0].regret.mean())]
    assert "horizon is 200" in response["code"]["note"]


@pytest.mark.parametrize("problem", ["riverswim", "deep-sea:size=10"])
def test_comparison_hard_mdp_only_directed_exploration_reaches_goal(problem):
    response = request_comparison(
        problem=problem, policies=["q-learning", "mbie-eb", "psrl"], step=5000, horizon=5000, runs=5
    )
    dithering, *others = (policy["shares"][-1] for policy in response["policies"])
    assert dithering < 0.005 and min(others) > 0.05


@pytest.mark.parametrize("policy", get_policy_classes(Family.K_ARMED))
def test_trace_every_policy_matches_simulate(policy):
    curve = rl.simulate(PROBLEM, policy, horizon=40, runs=1, seed=2)[0].curve("regret")[0]
    for step in *range(1, 31), 12:
        response = request_trace(policy, step)
        arm, scores = response["arm"], response["scores"]
        assert response["regret"] == pytest.approx(curve[step - 1])
        assert response["pulls"] == count_outcomes(response)[0].tolist()
        assert sum(response["probabilities"]) == pytest.approx(1) and response["probabilities"][arm] > 0
        assert "nan" not in response["why"]
        if scores and "ε =" not in response["why"] and "ignoring its estimates" not in response["why"]:
            scores = [math.inf if score is None else score for score in scores]
            assert scores[arm] >= max(scores) - 1e-8
            assert (
                policy in ("ucb1", "ucb", "ucb-tuned", "moss", "knowledge-gradient") or 0 <= scores[arm] <= 1
            )


def compute_kl_bound(count, successes, t):
    def compute_excess(q):
        return (
            special.rel_entr(successes, count * q)
            + special.rel_entr(count - successes, count * (1 - q))
            - math.log(t)
        )

    return optimize.brentq(compute_excess, successes / count + 1e-12, 1 - 1e-15) if successes < count else 1


@pytest.mark.parametrize(
    ("policy", "index", "tolerance"),
    [
        ("ucb1", lambda count, successes, t: successes / count + math.sqrt(2 * math.log(t) / count), 1e-7),
        ("kl-ucb", compute_kl_bound, 1e-7),
        (
            "bayes-ucb",
            lambda count, successes, t: stats.beta.ppf(1 - 1 / (t + 1), 1 + successes, 1 + count - successes),
            1e-7,
        ),
        (
            "gittins",
            lambda count, successes, t: gittins_index(1 + successes, 1 + count - successes, discount=0.99),
            2e-3,
        ),
    ],
)
def test_trace_index_policy_scores_match_formulas(policy, index, tolerance):
    response = request_trace(policy, 35)
    expected = [
        index(count, successes, 34) for count, successes in zip(*count_outcomes(response), strict=True)
    ]
    assert response["scores"] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("prior", [1, 0.5])
def test_trace_thompson_samples_follow_posteriors(prior):
    quantile_levels = []
    for step in range(1, 60):
        response = request_trace(f"thompson:alpha={prior}", step)
        counts, successes = count_outcomes(response)
        quantile_levels += [*stats.beta.cdf(response["scores"], prior + successes, 1 + counts - successes)]
    assert stats.kstest(quantile_levels, "uniform").pvalue > 1e-3
    density = stats.beta.pdf(
        response["posteriors"][1]["x"], prior + successes[1], 1 + counts[1] - successes[1]
    )
    assert response["posteriors"][1]["y"] == pytest.approx(density / density.max())


def test_trace_epsilon_greedy_reports_exploration_at_rate_epsilon():
    responses = [request_trace("epsilon-greedy:epsilon=0.4", step) for step in range(1, 301)]
    assert np.mean(["It explored" in response["why"] for response in responses]) == pytest.approx(
        0.4, abs=4 * 0.028
    )


@pytest.mark.parametrize("policy", ["thompson", "ucb1:forgetting=0.9", "auto"])
def test_trace_drifting_means_reports_current_state(policy):
    assert request_trace(policy, 1, "random-walk:arms=3")["means"] == [0, 0, 0]
    response = request_trace(policy, 500, "random-walk:arms=3")
    assert sum(response["pulls"]) == 499 and len(set(response["means"])) == 3
    assert [pull["step"] for pull in response["recent"]] == list(range(441, 501))
    assert response["scores"][response["arm"]] == max(response["scores"])


def test_game_same_pulls_as_policy_gives_same_rewards():
    choices = send_request(
        "inside", problem="bernoulli:arms=2", policies=["ucb1"], step=6, horizon=6, seed=5
    )["recent"]
    pulls = [pull["arm"] for pull in choices]
    assert not {"means", "you", "policies"} & request_game(pulls[:-1]).keys()
    response = request_game(pulls)
    assert [pull["reward"] for pull in response["history"]] == [pull["reward"] for pull in choices]
    assert response["you"]["total"] == response["policies"][0]["total"]


def get_transitions(state, arm):
    """Return the arm's success probability, and the information states after a success and after a failure."""
    successes, failures = state[arm]
    outcomes = [
        (*state[:arm], pair, *state[arm + 1 :])
        for pair in ((successes + 1, failures), (successes, failures + 1))
    ]
    return (successes + 1) / (successes + failures + 2), *outcomes


@functools.cache
def compute_value(state, remaining_pulls):
    pulls = (get_transitions(state, arm) for arm in range(len(state) if remaining_pulls else 0))
    return max(
        (
            p * (1 + compute_value(success_state, remaining_pulls - 1))
            + (1 - p) * compute_value(failure_state, remaining_pulls - 1)
            for p, success_state, failure_state in pulls
        ),
        default=0,
    )


@pytest.mark.parametrize(("arms", "horizon", "pulled_arms"), [(2, 9, [0, 1]), (3, 40, [2] * 34)])
def test_game_information_with_few_pulls_left_is_exact(arms, horizon, pulled_arms):
    response = request_game(pulled_arms, arms, horizon)
    state, remaining_pulls = tuple(map(tuple, response["record"])), horizon - len(pulled_arms) - 1
    pulls = [get_transitions(state, arm) for arm in range(arms)]
    expected = [
        p * compute_value(success_state, remaining_pulls)
        + (1 - p) * compute_value(failure_state, remaining_pulls)
        - compute_value(state, remaining_pulls)
        for p, success_state, failure_state in pulls
    ]
    assert max(expected) > 0
    assert response["next"]["information"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("horizon", [37, 41])
def test_game_information_beyond_exact_size_matches_exact(horizon):
    response = request_game([1, 1, 1, 1], 3, horizon)
    assert (response["exact"], response["exact_pulls"]) == (False, 36)
    for arm_values, outcome_counts, remaining_pulls in (
        (response["history"][0], [[0, 0]] * 3, horizon),
        (response["next"], response["record"], horizon - 4),
    ):
        exact = BayesAdaptiveBandit(np.add(outcome_counts, 1), horizon=remaining_pulls)
        assert arm_values["information"] == pytest.approx(exact.information_values, abs=0.03)
        assert arm_values["best"] == np.flatnonzero(exact.action_values > exact.value - 1e-9).tolist()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"policies": ["this.Zen"]}, "unknown policy"),
        ({"policies": ["psrl"]}, "is for mdp problems"),
        ({"policies": ["epsilon-greedy:epsilon=2"]}, "at most 1"),
        ({"policies": ["ucb1"] * 9}, "1 to 8 policies"),
        ({"policies": ["bayes-search:simulations=1e7"]}, "limit exceeded"),
        *(
            ({"problem": name}, "unknown problem")
            for name in ("counts:data=a.csv", "labels", "gym:id=a", "mdp")
        ),
        ({"problem": "bernoulli:arms=1e6"}, "limit exceeded"),
        ({"problem": "deep-sea:size=1000", "policies": ["psrl"]}, "limit exceeded"),
        ({"runs": 10**9}, "limit exceeded"),
        ({"step": 10**12}, "limit exceeded"),
        ({"step": 0}, "integer from 1"),
        ({"seed": -1}, "integer from 0"),
        ({"runs": "many"}, "runs must be an integer from 1 to 2,000, not 'many'"),
        ({"step": "", "horizon": ""}, "horizon must be an integer"),
        ({"step": "1.5"}, "step must be an integer"),
        ({"seed": "1e17"}, "seed must be an integer from 0 to 9,007,199,254,740,991"),
        ({"problem": "riverswim", "policies": ["psrl"], "family": "k-armed"}, "takes k-armed problems"),
        ({"family": "mdp"}, "takes mdp problems"),
    ],
)
def test_comparison_invalid_request_returns_error(changes, message):
    assert message in request_comparison(**changes)["refusal"]


@pytest.mark.parametrize("pulls", [[2], [-1], [None], [0] * 7])
def test_game_invalid_pulls_returns_error(pulls):
    assert "6 pulls of arms 0 to 1" in request_game(pulls)["refusal"]


def test_comparison_extrapolated_time_over_limit_returns_error():
    response = request_comparison(
        policies=["probability-matching"], problem="bernoulli:arms=50", step=10**6, runs=2000
    )
    assert "limit exceeded" in response["refusal"] and 0 < response["share"] < 0.02


@pytest.mark.parametrize(("problem", "policy"), [(PROBLEM, "thompson"), ("deep-sea:size=7", "psrl")])
def test_comparison_in_slices_equals_simulate(monkeypatch, problem, policy):
    request = {"problem": problem, "policies": [policy, policy], "step": 2500, "horizon": 2000, "runs": 3}
    expected = rl.simulate(problem, policy, horizon=2000, runs=3).extend(500)[0]
    clock = itertools.count(step=0.01)
    monkeypatch.setattr(TimeBudget, "get_elapsed_seconds", lambda budget: next(clock))
    responses = [send_request("race", **request)]
    while responses[-1]["unfinished"]:
        responses.append(send_request("race", **request))
    steps = [response["policies"][0]["step"] for response in responses]
    assert len(steps) > 2 and steps == sorted(set(steps)) and steps[-1] == 2500
    assert [response["policies"][1]["regret"]["x"][-1] for response in responses] == steps
    assert get_regrets(responses[-1]) == pytest.approx([expected.regret.mean()] * 2)
    assert responses[-1]["policies"][0]["total"]["optimal_share"] == pytest.approx(
        expected.optimal_share.mean()
    )
    assert responses[-1]["policies"][0]["total"]["regret_se"] == pytest.approx(
        expected.regret.std(ddof=1) / 3**0.5
    )


@pytest.mark.parametrize("pull_count", [0, 2, 5])
def test_game_unsupported_policy_is_excluded(pull_count):
    response = send_request(
        "game", arms=10, horizon=5, seed=0, pulls=[0] * pull_count, policies=["bayes-optimal", "ucb1"]
    )
    [excluded] = response["excluded"]
    assert excluded["label"] == "bayes-optimal" and "at most 8" in excluded["reason"]
    assert response["left"] == 5 - pull_count and "bayes-optimal" not in response["code"]["command"]
    if not response["left"]:
        assert [(policy["label"], policy["index"]) for policy in response["policies"]] == [("ucb1", 1)]


@pytest.mark.parametrize(("field", "label"), [("arms", "arms"), ("horizon", "pulls"), ("seed", "seed")])
def test_game_non_numeric_field_error_names_input(field, label):
    request = {"arms": 2, "horizon": 5, "seed": 0, "pulls": [], "policies": ["ucb1"], field: "x"}
    assert send_request("game", **request)["refusal"].startswith(f"{label} must be an integer")


@pytest.mark.parametrize(
    "problem", ["random-walk:arms=3", "switching:arms=3:period=7", "switching:means=0.1,0.5,0.9:period=7"]
)
def test_same_arms_on_changing_problem_gives_every_run_the_first_runs_means(problem):
    def simulate_runs(same):
        resolved, [policy], conditions = SimulationRequest(
            problem, ["ucb1"], 50, 50, 8, 3, same
        ).resolve_specs()
        engine = KArmedEngine(
            rl.simulate(resolved.spec, "ucb1", horizon=1, runs=1).problem, policy, conditions
        )
        engine.prepare_kernels()
        run_batch = engine.create_run_batch(0, 8)
        run_batch.advance_to(50, np.empty(0, np.int64), np.empty((0, METRIC_COUNT, 2)))
        return run_batch.environment_state.means.reshape(3, 8).copy(), run_batch.totals[REWARD].copy()

    (separate_means, _), (shared_means, rewards) = simulate_runs(False), simulate_runs(True)
    assert (separate_means != separate_means[:, :1]).any()
    assert (shared_means == separate_means[:, :1]).all()
    assert len(set(rewards)) > 1


def test_trace_displayed_scores_are_equal_only_for_ties():
    extra_decimals = 0
    for step in range(11, 200):
        response = request_trace("ucb1", step, "bernoulli")
        displayed = [f"{score:.{response['decimals']}f}" for score in response["scores"]]
        equal_arms = [arm for arm, text in enumerate(displayed) if text == displayed[response["arm"]]]
        assert equal_arms == np.flatnonzero(response["probabilities"]).tolist()
        named_arms = re.findall(r"\d+", response["why"].partition(" tied")[0])
        assert displayed[response["arm"]] in response["why"] and ("tied" in response["why"]) == (
            len(equal_arms) > 1
        )
        assert not 1 < len(equal_arms) <= 6 or list(map(int, named_arms)) == equal_arms
        extra_decimals += response["decimals"] > 2
    assert extra_decimals


@pytest.mark.parametrize("policy", ["finite-gittins", "auto"])
def test_trace_last_step_shows_exactly_zero_bonus(policy):
    for seed in range(12):
        response = send_request("inside", problem=PROBLEM, policies=[policy], step=40, horizon=40, seed=seed)
        assert re.search(r"tied|plus 0\.0+ for the value of information", response["why"])


@pytest.mark.parametrize(
    ("policy", "compute_bonus"),
    [
        ("ucb1", lambda t, n: np.sqrt(2 * math.log(t) / n)),
        ("ucb1:forgetting=0.9", lambda t, n: np.sqrt(2 * math.log(t) / n)),
        ("ucb", lambda t, n: 2 * np.sqrt(math.log(t) / n)),
    ],
)
def test_trace_time_and_counts_reproduce_upper_bounds(policy, compute_bonus):
    response = request_trace(policy, 35)
    expected = response["estimates"] + compute_bonus(response["time"], np.array(response["counts"]))
    assert response["scores"] == pytest.approx(expected)


def test_time_budget_paused_time_is_excluded(monkeypatch):
    clock = [0.0]
    for name in "perf_counter", "process_time":
        monkeypatch.setattr(time, name, lambda: clock[0])
    budget = TimeBudget()
    budget.report_progress("ucb1", 0)
    budget.pause_clock()
    clock[0] += 60
    budget.resume_clock()
    clock[0] += 1
    budget.report_progress("ucb1", 0.5)
    with pytest.raises(TimeLimitError, match="about 20 s"):
        budget.report_progress("ucb1", 0.05)
