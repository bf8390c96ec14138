"""Runs the examples of the HTTP service guide against a service process."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

GUIDE = (Path(__file__).parents[2] / "docs" / "guides" / "http-service.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("language", "code_prefix", "program", "command", "expected_output"),
    [
        ("sh", "BANDIT=", "curl", ["sh", "-e"], '"verdict"'),
        ("py", "import httpx", sys.executable, [sys.executable, "-"], "accepted"),
        ("js", "async function", "node", ["node", "--input-type=module"], "accepted"),
    ],
    ids=["curl", "python", "javascript"],
)
def test_documented_example_runs_without_error(
    sqlite_service, language, code_prefix, program, command, expected_output
):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    sqlite_service.send_request("DELETE", "/v1/bandits/headline")
    sqlite_service.create_bandit("headline", arms=["short", "long", "question"])
    code = re.search(rf"```{language}\n({code_prefix}.*?)```", GUIDE, re.DOTALL)[1]
    code = code.replace("http://localhost:8000", sqlite_service.url).replace("timeout=1", "timeout=60")
    result = subprocess.run(command, input=code, capture_output=True, text=True, timeout=120)
    assert (result.returncode, expected_output in result.stdout, '"error"' in result.stdout) == (
        0,
        True,
        False,
    ), result
