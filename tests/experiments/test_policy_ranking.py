from regretless.experiments import ExperimentRunner, list_experiments, reproduce
from regretless.policies.registry import get_policy_classes


def test_league_lists_every_policy_sorted_by_regret():
    result = reproduce("league", runs=2, threads=1)
    for table in result.tables:
        ranked_names = {row[0].split(":")[0] for row in table.rows}
        unsupported_names = (
            table.note.removeprefix("Not applicable to this problem: ").removesuffix(".").split(", ")
        )
        assert sorted([*ranked_names, *unsupported_names]) == sorted(get_policy_classes("k-armed"))
        assert [row[2] for row in table.rows] == sorted(row[2] for row in table.rows)
        assert table.rows[-1][0] in ("random", "softmax", "exp3")
    assert len(result.plot().axes) == 2


class ReferenceOnlyRunner(ExperimentRunner):
    """Uses the experiment's run count for policies with a reference value, and 2 runs for the others."""

    def simulate(self, problem, policies, *, runs, **options):
        has_reference = policies[0].partition(":")[0] in (
            "ucb1",
            "kl-ucb",
            "thompson",
            "finite-gittins",
            "auto",
        )
        return super().simulate(problem, policies, runs=runs if has_reference else 2, **options)


def test_league_full_run_count_agrees_with_references():
    checks = list_experiments()["league"].run(ReferenceOnlyRunner()).checks
    assert [check.agrees for check in checks] == [True] * 7, checks
    assert all(check.tolerance < 0.15 * check.reference for check in checks)
