import polars as pl
import pytest

from regretless.core.errors import InputError
from regretless.problems.registry import resolve_problem


def test_mdp_table_state_spelled_two_ways_raises():
    columns = {"state": ["home", "office"], "action": "go", "next_state": ["office", "Home"]}
    frame = pl.DataFrame(columns | {"probability": 1, "reward": 1})
    with pytest.raises(InputError, match=r"row 2, column 'next_state': 'Home' .* looks like 'home'"):
        resolve_problem("mdp", frame)
