import csv
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

import regretless as rl
from regretless.cli import main
from regretless.cli.output import print_table
from regretless.core.config import Family, Principle
from regretless.policies.registry import get_policy_classes
from regretless.reporting.tables import DisplayTable

SMALL_SIZE = "--horizon 50 --runs 20"
COMMAND = [
    sys.executable,
    "-P",
    "-m",
    "regretless",
]  # With -P the working directory is not on the path, as when installed.


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        code = main(line.split())
        captured = capsys.readouterr()
        assert code == status, captured.err
        return captured

    return run


def parse_strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_help_imports_no_large_library():
    code = """
import sys
from regretless.cli import main
assert main(["--help"]) == main(["compare", "--help"]) == main([]) == 0
heavy = {"numpy", "numba", "scipy", "polars", "matplotlib", "rich"} & sys.modules.keys()
assert not heavy, heavy
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(command in done.stdout for command in ("compare", "sweep", "list", "reproduce"))


def test_version(run):
    assert run("--version").out.startswith("regretless 0.")


def test_compare_matches_simulate(run):
    options = {"horizon": 50, "runs": 20, "seed": 4, "delay": 2, "batch": 3, "floor": 0.1, "threads": 1}
    line = "compare bernoulli:arms=3 ucb1 random " + " ".join(f"--{k} {v}" for k, v in options.items())
    expected = rl.simulate("bernoulli:arms=3", ["ucb1", "random"], **options)
    for row, policy in zip(parse_strict_json(run(f"{line} --json").out)["results"], expected, strict=True):
        assert row.keys() >= {"policy", "regret", "regret_se", "reward", "optimal_share", "seconds"}
        assert (row["policy"], row["regret"]) == (policy.label, policy.regret.mean())
    text = run(f"{line} --details").out
    assert "20 runs of 50 steps, delay 2, batch 3, floor 0.1, seed 4" in text
    assert "gap × pulls" in text and "Paired differences" in text


@pytest.mark.parametrize(("text", "seed"), [("1e3", 1000), (str(2**63 - 1), 2**63 - 1)])
def test_seed_option_parses_without_rounding(run, text, seed):
    assert (
        parse_strict_json(run(f"compare bernoulli random {SMALL_SIZE} --seed {text} --json").out)["seed"]
        == seed
    )


def test_json_with_saved_files_is_only_stdout(run, tmp_path):
    files = "--plot p.png --panels regret,spread --report r.html --csv s.csv --curves c.csv"
    printed = parse_strict_json(run(f"compare testbed ucb --horizon 30 --runs 1 --json {files}").out)[
        "results"
    ][0]
    assert printed["regret_se"] is None
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c.csv", "p.png", "r.html", "s.csv"]
    for name in ("s.csv", "c.csv"):
        *_, last = csv.DictReader((tmp_path / name).read_text().splitlines())
        assert float(last["regret"]) == pytest.approx(printed["regret"])


def test_compare_markup_labels_stay_text(run, tmp_path):
    labels = ["<img src=x onerror=alert(1)>", "[bold]$x^$[/]", "\x1b[2J", "007"]
    (tmp_path / "t.csv").write_text("arm,trials,successes\n" + "".join(f"{each},100,5\n" for each in labels))
    line = f"compare counts random --data t.csv {SMALL_SIZE}"
    text = run(f"{line} --details --report r.html").out
    assert "[bold]$x^$[/]" in text and r"\x1b[2J" in text and "\x1b" not in text
    assert "&lt;img src=x" in (tmp_path / "r.html").read_text("utf-8")
    assert sorted(row["arm"] for row in parse_strict_json(run(f"{line} --json").out)["arms"]) == sorted(
        labels
    )


ENDLESS_COMMAND = "compare bernoulli ucb1 --horizon 1e12"  # It would never finish.


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compaer", "Did you mean 'compare'"),
        ("compare", "PROBLEM"),
        ("compare bernoulli ucb1 --runs many", "--runs"),
        ("compare bernoulli ucb1 --horizon 1.5", "not an integer"),
        ("compare bernoulli ucb1 --runs 0", "runs must be"),
        ("compare bernoulli ucb1 --floor nan", "floor must be"),
        ("compare ucb1 thompson", "ucb1 is a policy; name the problem first"),
        ("sweep ucb:c=1,2", "ucb is a policy"),
        ("compare data.csv thompson", "give it with --data"),
        ("simulate bernoulli ucb1 --runs 10,000", "without commas"),
        ("compare bernouli ucb1", "did you mean 'bernoulli'"),
        ("compare bernoulli thomson", "did you mean 'thompson'"),
        ("compare bernoulli absent.Policy", "cannot load"),
        ("compare bernoulli epsilon-greedy:epsilon=1.5", "at most 1"),
        ("compare counts ucb1 --data absent.csv", "cannot read absent.csv"),
        (f"{ENDLESS_COMMAND} --plot p.jpeg", ".png or .svg or .pdf"),
        (f"{ENDLESS_COMMAND} --plot absent/p.png", "no directory absent"),
        (f"{ENDLESS_COMMAND} --plot p.png --panels regert", "did you mean 'regret'"),
        (f"{ENDLESS_COMMAND} --panels regret", "add --plot"),
        (f"{ENDLESS_COMMAND} --report .", "is a directory"),
        (f"{ENDLESS_COMMAND} --csv a.csv --curves ./a.csv", "already read or written"),
        ("compare counts ucb1 --data data.csv --csv data.csv", "already read or written"),
        ("sweep counts ucb1 --data data.csv --csv data.csv", "already read or written"),
        ("sweep bernoulli ucb1 --horizon 10,000", "thousands comma"),
        ("sweep bernoulli ucb1 --delay 1,x", "integers"),
        ("sweep bernoulli ucb1 --measure reward", "add --plot"),
        ("list thomson", "did you mean 'thompson'"),
        ("reproduce figure-2.9", "unknown experiment"),
        ("reproduce figure-2.1 --runs 0", "runs must be"),
    ],
)
def test_invalid_input_fails_in_one_line_and_writes_nothing(run, tmp_path, line, message):
    content = "arm,trials,successes\na,10,1\nb,10,2\n"
    (tmp_path / "data.csv").write_text(content)
    captured = run(line, status=2)
    assert captured.out == ""
    assert captured.err.count("\n") == 1 and message in captured.err
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


def test_compare_counts_reports_omitted_tests(run, tmp_path):
    (tmp_path / "t.csv").write_text("test,arm,trials,successes\n" + "".join(f"{n},a,9,1\n" for n in range(4)))
    assert "the first 3 of the 4 tests" in run("compare counts random --data t.csv --runs 3").out
    assert "multiple" not in run("compare counts random --data t.csv --runs 8").out


def test_sweep(run, tmp_path):
    line = f"sweep bernoulli:means=0,1 epsilon-greedy:epsilon=0.2,1 --delay 0,5 {SMALL_SIZE}"
    printed = parse_strict_json(
        run(f"{line} --floor 0.01 --json --csv s.csv --plot s.svg --report s.html").out
    )
    rows = printed.pop("results")
    assert printed == {
        "problem": "bernoulli:means=0,1",
        "horizon": 50,
        "runs": 20,
        "seed": 0,
        "batch": 1,
        "floor": 0.01,
    }
    assert "epsilon=0.2 *" in (tmp_path / "s.html").read_text("utf-8")
    assert [(row["delay"], row["epsilon"]) for row in rows] == [(0, 0.2), (0, 1), (5, 0.2), (5, 1)]
    assert len((tmp_path / "s.csv").read_text().splitlines()) == 5
    assert run(line).out.count("epsilon=0.2 *") == 2


def test_list_shows_every_policy_under_its_principle(run):
    listed = parse_strict_json(run("list --json").out)
    expected = {(name, family) for family in Family for name in get_policy_classes(family)}
    assert {(entry["name"], entry["family"]) for entry in listed["policies"]} == expected
    assert all(entry["summary"] for entries in listed.values() for entry in entries)
    text = run("list k-armed").out
    order = [Principle.NAIVE, "  softmax", Principle.OPTIMISM, "  ucb1", Principle.MATCHING, "  thompson"]
    assert sorted(order, key=text.index) == order
    assert "at least 0 and at most 1" in run("list epsilon-greedy").out
    assert "--data" in run("list counts").out


def test_reproduce(run, tmp_path):
    assert "figure-2.2" in run("reproduce").out
    (found,) = parse_strict_json(run("reproduce figure-2.1 --json --strict --report r.html").out)["results"]
    assert [check["agrees"] for check in found["checks"]] == [True] * 3
    assert "NO" in run("reproduce figure-2.1 figure-2.4 --runs 1 --strict --plot p.png", status=1).out
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "p-figure-2.1.png",
        "p-figure-2.4.png",
        "r.html",
    ]


def test_print_table_narrow_terminal_truncates_no_number(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "40")
    numbers = [f"{digit},234,567 ± 12,345" for digit in range(4)]
    print_table(DisplayTable(["policy", *"abcd"], [["epsilon-greedy:epsilon=0.01", *numbers]]))
    text = capsys.readouterr().out
    assert all(each in text for each in numbers)


CUSTOM_POLICY_SOURCE = """
class First:
    def choose(self, arms, rng):
        print("choosing")
        return 0

    def update(self, arm, reward):
        pass
"""


def test_compare_policy_in_working_directory_keeps_json_valid(tmp_path):
    (tmp_path / "mine.py").write_text(CUSTOM_POLICY_SOURCE)
    line = "compare bernoulli:means=0,1 mine.First --horizon 5 --runs 2 --json"
    done = subprocess.run([*COMMAND, *line.split()], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert parse_strict_json(done.stdout)["results"][0]["regret"] == 5


@pytest.mark.skipif(os.name != "posix", reason="needs a terminal and signals")
def test_compare_in_terminal_shows_progress_and_handles_sigint():
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm"}
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A suite run in the background ignores it.
    with subprocess.Popen(
        [*COMMAND, *ENDLESS_COMMAND.split()], stderr=terminal, env=environment, preexec_fn=heed
    ) as job:
        os.close(terminal)
        try:
            shown = b""
            while b"0%" not in shown:
                shown += os.read(screen, 4096)
            time.sleep(0.3)
            job.send_signal(signal.SIGINT)
            assert job.wait(10) == 130
        finally:
            job.kill()
    while b"Interrupted." not in shown:
        shown += os.read(screen, 4096)
    os.close(screen)
    assert b"ucb1" in shown and b"Traceback" not in shown


def test_compare_without_policy_runs_auto(run):
    assert [
        row["policy"]
        for row in parse_strict_json(run(f"compare bernoulli {SMALL_SIZE} --json").out)["results"]
    ] == ["auto"]


def test_commands_accept_mdp_problem(run):
    printed = parse_strict_json(run(f"compare chain q-learning {SMALL_SIZE} --json --report r.html").out)
    assert printed["results"][0]["regret"] > 0 and printed["arms"] == printed["bounds"] == []
    rows = parse_strict_json(run(f"sweep chain q-learning:epsilon=0.1,1 {SMALL_SIZE} --json").out)["results"]
    assert [row["epsilon"] for row in rows] == [0.1, 1]
