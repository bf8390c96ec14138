import json

import pytest

from regretless.cli.app import main

TABLE = "arm,trials,successes\na,10,1\nb,10,2\n"


@pytest.mark.parametrize(
    "command", ["compare counts:data=a.csv", "sweep counts:data=a.csv", "sweep counts:data=b.csv,a.csv"]
)
def test_output_path_equal_to_spec_table_is_rejected(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in "a.csv", "b.csv":
        (tmp_path / name).write_text(TABLE)
    assert main(f"{command} ucb1 --runs 2 --horizon 5 --csv a.csv".split()) == 2
    assert "already read" in capsys.readouterr().err
    assert (tmp_path / "a.csv").read_text() == TABLE


def test_delay_and_batch_accept_scientific_notation(capsys):
    assert main(["compare", "bernoulli", "ucb1", "--runs=2", "--delay=1e1", "--batch=2e1", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["delay"], document["batch"]) == (10, 20)
