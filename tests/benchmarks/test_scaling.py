"""The timing harness. Its arithmetic is tested on jobs that report a fixed cost, so nothing here is timed."""

import sys
from itertools import chain

import pytest

from benchmarks import peers
from benchmarks.scaling import report
from benchmarks.scaling.cases import Baseline, BaselineKind, FixedCase, Note, ScalingCase, Workload
from benchmarks.scaling.measurement import measure_fixed_case, measure_scaling_case
from benchmarks.scaling.suites import FIXED_SUITES, SCALING_GROUPS
from benchmarks.timing import Cost

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the harness reads /proc")


def create_factory(compute_seconds):
    return lambda *arguments: lambda: Cost(compute_seconds(*arguments))


def measure_formulas(subject, formula, peer_formulas, **options):
    baselines = [Baseline("peer", BaselineKind.PEER, create_factory(peer)) for peer in peer_formulas]
    sizes, create_job = (1, 100, 1000), create_factory(formula)
    return measure_scaling_case(
        ScalingCase("Python", "k-armed", "job", subject, "size", sizes, create_job, baselines, **options)
    )


def test_scaling_slow_peer_is_extrapolated_with_overhead_counted_once():
    result = measure_formulas("a", lambda n: 1e-5 * n, [lambda n: 0.05 + 0.01 * n, lambda n: 99.0 * n])
    assert [point.baseline_seconds for point in result.points] == pytest.approx([0.06, 1.05, 10.05])
    assert result.growth == pytest.approx(1)


def test_scaling_slow_subject_gets_smaller_sizes():
    result = measure_formulas("a", lambda n: 0.002 * n, [float])
    assert [point.size for point in result.points] == [1, 10, 100]


def test_scaling_growth_compares_sizes_at_equal_counts():
    result = measure_formulas(
        "a", lambda size, steps: size * 1e-5 * (10 + steps), [lambda size, steps: 1.0], max_count=1000
    )
    assert [point.count for point in result.points] == [1000, 100, 10]
    assert result.growth == pytest.approx(1)


def test_scaling_report_lists_slowdowns_worst_first():
    formulas = {"fast": lambda n: 1e-7 * n, "linear": lambda n: 2e-6 * n, "square": lambda n: 1e-7 * n * n}
    results = [measure_formulas(name, formula, [lambda n: 1e-6 * n]) for name, formula in formulas.items()]
    slower, growing = report.format_scaling_report(results, [], 1).split("### ")[1::2]
    assert slower.index("square") < slower.index("linear") and "fast" not in slower
    assert "square" in growing and "10.0×" in growing and "linear" not in growing


def test_replace_measured_section_keeps_surrounding_text(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("a\n<!-- measured -->\nold\n<!-- end of measured -->\nb")
    report.replace_measured_section(page, "new")
    assert page.read_text() == "a\n<!-- measured -->\nnew\n<!-- end of measured -->\nb"


def test_fixed_case_with_different_counts_compares_fastest_time_per_unit():
    durations = iter([0.003, 0.002, 0.004])
    baselines = [Workload("peer", create_factory(lambda count: 7e-6 * count), 10)]
    case = FixedCase("job", create_factory(lambda count: next(durations)), 1000, "step", baselines, repeats=3)
    cells = report.format_fixed_cells(measure_fixed_case(case))
    assert cells == ["job", "step", "2 µs", "500,000", "0", "peer: 7 µs (3.5×)", ""]


def test_fixed_case_reports_note():
    assert measure_fixed_case(FixedCase("job", lambda _: lambda: Note("solved"))).cost.note == "solved"


def test_suites_list_cases_with_unique_names():
    scaling_cases = chain.from_iterable(group() for group in SCALING_GROUPS)
    for cases in scaling_cases, *(list_cases() for list_cases in FIXED_SUITES.values()):
        names = [case.name for case in cases]
        assert names and len(set(names)) == len(names)


def test_headline_suite_without_peers_runs_against_numba_baseline(monkeypatch):
    monkeypatch.setattr(peers, "MISSING_PEERS", list(peers.PEER_MODULES))
    cases = list(FIXED_SUITES["headline"]())
    baselines = [baseline for case in cases for baseline in case.baselines]
    assert [baseline.name for baseline in baselines] == ["baseline.py"] * 3
    for workload in *cases, *baselines:
        workload.create_job(2000)()
