"""Time a suite of jobs against their baselines, and print the results as Markdown.

The `scaling` suite runs every algorithm through every interface at three input sizes. The other suites run the
fixed-size jobs that docs/benchmarks reports. Peers that are not installed are skipped. Linux is required.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

# NumPy and Polars read these on import, in this process and in its children.
os.environ |= dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "POLARS_MAX_THREADS"], "1")

from benchmarks.markdown import print_header, print_row
from benchmarks.peers import MISSING_PEERS
from benchmarks.scaling import report
from benchmarks.scaling.cases import FixedCase, ScalingCase
from benchmarks.scaling.measurement import measure_fixed_case, measure_scaling_case
from benchmarks.scaling.suites import FIXED_SUITES, SCALING_GROUPS

ROOT = Path(__file__).parents[2]
SCALING_PAGE = Path("docs/benchmarks/scaling.md")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument(
        "words", nargs="*", metavar="WORD", help="run the cases whose names contain every WORD"
    )
    parser.add_argument("--suite", default="scaling", choices=["scaling", *FIXED_SUITES])
    parser.add_argument("--write", action="store_true", help=f"replace the results in {SCALING_PAGE}")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="save every scaling measurement")
    arguments = parser.parse_args()
    if arguments.suite != "scaling" and (arguments.write or arguments.csv):
        parser.error("--write and --csv apply only to the scaling suite; omit --suite")
    if arguments.write and arguments.words:
        parser.error("--write requires a full run; omit the words")
    return arguments


def measure_cases[Case: (FixedCase, ScalingCase), Result](
    cases: Iterable[Case], measure: Callable[[Case], Result], words: list[str], failed_names: list[str]
) -> Iterator[Result]:
    """Measure the cases that match `words` in a temporary directory, and add failures to `failed_names`."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for case in cases:
            if all(word.lower() in case.name.lower() for word in words):
                try:
                    yield measure(case)
                except Exception:
                    failed_names.append(case.name)
                    print(f"{case.name} failed:\n{traceback.format_exc(-3)}", file=sys.stderr)


def run_scaling_suite(arguments: argparse.Namespace, failed_names: list[str]) -> None:
    results, start = [], time.perf_counter()
    cases = (case for case in chain.from_iterable(group() for group in SCALING_GROUPS) if case.baselines)
    for result in measure_cases(cases, measure_scaling_case, arguments.words, failed_names):
        results.append(result)
        cells = report.format_scaling_cells(result)
        print(f"{time.perf_counter() - start:4.0f} s", " | ".join(cells), file=sys.stderr)
    if arguments.csv:
        report.write_csv(results, arguments.csv)
    text = report.format_scaling_report(results, failed_names, time.perf_counter() - start)
    print(text)
    if arguments.write:
        report.replace_measured_section(ROOT / SCALING_PAGE, text)


def run_fixed_suite(arguments: argparse.Namespace, failed_names: list[str]) -> None:
    print_header(*report.FIXED_HEADINGS)
    cases = FIXED_SUITES[arguments.suite]()
    for result in measure_cases(cases, measure_fixed_case, arguments.words, failed_names):
        print_row(*report.format_fixed_cells(result))


def main() -> int:
    arguments, failed_names = parse_arguments(), []
    # Child processes run in the temporary directory, and import from the same paths as this one.
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), *map(os.path.abspath, sys.path)])
    if MISSING_PEERS:
        print(f"Skipping peers that are not installed: {', '.join(MISSING_PEERS)}", file=sys.stderr)
    run_suite = run_scaling_suite if arguments.suite == "scaling" else run_fixed_suite
    run_suite(arguments, failed_names)
    return int(bool(failed_names))


if __name__ == "__main__":
    sys.exit(main())
