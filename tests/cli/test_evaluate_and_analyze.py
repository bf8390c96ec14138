import json

import polars as pl
import pytest

import regretless as rl
from benchmarks.logs import simulate_softmax_log
from regretless.cli import main

MARKUP_LABEL = "<b>$x_$[red]\x1b[2J"


@pytest.fixture
def log(tmp_path):
    rows = simulate_softmax_log(0, 6000, arms=2, skew=0.3).log
    rows = rows.with_columns(pl.col("arm").replace_strict({0: "control", 1: MARKUP_LABEL}))
    rows.rename({"arm": "item", "reward": "click", "probability": "p"}).write_csv(tmp_path / "log.csv")
    return [str(tmp_path / "log.csv"), "--arm", "item", "--reward", "click", "--propensity", "p"]


def test_evaluate_as_json(log, capsys):
    targets = ["--target", "uniform", "--target", "arm:control", "--target", "arm:absent"]
    assert main(["evaluate", *log, *targets, "--context", "x0,x1", "--rewards", "0,1", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)["results"]
    assert [result["estimator"] for result in results] == ["ips", "snips", "dm", "dr"] * 3
    assert all(result["low"] <= result["value"] <= result["high"] for result in results[:8])
    assert results[3]["low"] < 0.3 < results[3]["high"]
    assert {(result["value"], result["low"], result["high"]) for result in results[8:]} == {(None,) * 3}


def test_analyze_as_json(log, capsys):
    assert main(["analyze", *log, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["winner"], found["control"], found["ruled_out"]) == (MARKUP_LABEL, "control", ["control"])


@pytest.mark.parametrize(
    ("command", "opening"),
    [
        (["evaluate", "--target", f"arm:{MARKUP_LABEL}", "--target", "arm:absent"], "would have earned"),
        (["analyze"], "you can stop"),
    ],
)
def test_output_markup_label_stays_text_after_headline(log, tmp_path, capsys, command, opening):
    assert (
        main([*command, *log, "--report", str(tmp_path / "r.html"), "--plot", str(tmp_path / "p.svg")]) == 0
    )
    shown, page = capsys.readouterr().out, (tmp_path / "r.html").read_text()
    assert opening in shown.splitlines()[0] and opening in page
    assert "<b>$x_$[red]" in shown and "\x1b" not in shown
    assert "<b>" not in page and "data:image/svg" in page
    assert (tmp_path / "p.svg").stat().st_size > 1000


@pytest.mark.parametrize("command", ["evaluate", "analyze"])
def test_command_without_propensities_fails_in_one_line(log, capsys, command):
    assert main([command, *log[:5]]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert "--assume-uniform" in line
    assert main([command, *log[:5], "--assume-uniform"]) == 0


def test_reward_outside_declared_range_names_flag_or_argument(tmp_path, capsys):
    path = tmp_path / "revenue.csv"
    path.write_text("arm,reward,probability\na,0,0.5\nb,12.5,0.5\n")
    assert main(["analyze", str(path), "--rewards", "0,1"]) == 2
    assert "widen --rewards," in capsys.readouterr().err
    with pytest.raises(rl.InputError, match="widen rewards=,"):
        rl.analyze(path, rewards=(0, 1))
