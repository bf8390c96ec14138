"""Selects a table's context columns and reads them as numbers or categories."""

from collections.abc import Sequence

lazy import polars as pl

from regretless.core.errors import InputError
from regretless.core.limits import MAX_MAGNITUDE
from regretless.features.flattening import MAX_FEATURE_MAGNITUDE
lazy from regretless.core.tables import Table

# The column names to try for each role, in order of precedence, when the caller names none.
COLUMN_ALIASES = {"arm": ("arm",), "reward": ("reward",), "propensity": ("probability", "propensity")}


def get_column_candidates(role: str, name: str | None) -> tuple[str, ...]:
    """Return the names to look up for `role`, a key of `COLUMN_ALIASES`: `name` if given, else the aliases."""
    return (name,) if name else COLUMN_ALIASES[role]


def find_context_columns(table: Table, patterns: Sequence[str], arm: str, reward: str) -> list[str]:
    """Return the distinct columns of `table` that `patterns` select.

    Args:
        table: The table to search.
        patterns: Each is a column name, a prefix followed by `*`, or a comma-separated list of those.
        arm: The column of chosen arms.
        reward: The column of rewards.

    Raises:
        InputError: If a pattern matches no column, or selects `arm` or `reward`.
    """
    columns: list[str] = []
    for pattern in patterns:
        for name in [pattern] if table.find_column(pattern) else pattern.split(","):
            prefix = name.strip().removesuffix("*")
            matches = name.endswith("*") and [column for column in table.columns if column.startswith(prefix)]
            columns += matches or [table.column(name, fix="name context columns like age,country or user_*")]
    if outcome_columns := {arm, reward} & set(columns):
        raise InputError(
            f"{outcome_columns.pop()!r} cannot be context: it is not known before the decision; "
            "remove it from the context columns"
        )
    return list(dict.fromkeys(columns))


def read_context_column(table: Table, name: str, *, strict: bool = False) -> pl.Series:
    """Return a column as Float64 if it is numeric and as String otherwise. Missing cells are null.

    Args:
        table: The table to read.
        name: The column's name, as `table` spells it.
        strict: Also reject a number beyond `MAX_FEATURE_MAGNITUDE`, and stray text in a mostly numeric column, which
            would otherwise turn the whole column into categories.

    Raises:
        InputError: If a cell is invalid. The message gives its row.
    """
    if not table.is_numeric(name):
        categories = table.labels(name, optional=True)
        if not (strict and _is_mostly_numeric(categories)):
            return categories
    bound = MAX_FEATURE_MAGNITUDE if strict else MAX_MAGNITUDE
    return pl.Series(name, table.numbers(name, low=-bound, high=bound, optional=True), nan_to_null=True)


def _is_mostly_numeric(texts: pl.Series) -> bool:
    """Return whether `texts` has many distinct values, nearly all numeric, and no zero-padded codes."""
    texts = texts.drop_nulls()
    return (
        texts.n_unique() > 20
        and texts.str.contains(r"^[-+(]?\d[\d.,]*[)-]?$").sum() / len(texts) >= 0.95
        and not texts.str.contains(r"^0\d").any()
    )
