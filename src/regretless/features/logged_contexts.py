"""Decodes and validates the JSON `context` and `features` columns of a decision log or a frame of decisions."""

from typing import Any

import msgspec
lazy import polars as pl

from regretless.core.errors import InputError
from regretless.features.flattening import MAX_CONTEXT_DEPTH, MAX_CONTEXT_VALUES, flatten_context

# A prefilter. It matches all JSON that has a number beyond `MAX_FEATURE_MAGNITUDE`, or a run of more than
# `MAX_CONTEXT_DEPTH` opening brackets.
_SUSPECT_PATTERN = r"[0-9][eE]\+?[0-9]{2}|[0-9]{50}|(?:[\[{][^\]}]*)" + f"{{{MAX_CONTEXT_DEPTH + 1}}}"
_DECODER = msgspec.json.Decoder()


def decode_json_column(texts: pl.Series) -> list[Any]:
    """Return the value of each JSON string in `texts`, and None for each null.

    Raises:
        InputError: If a string is not valid JSON.
    """
    values: list[Any] = []
    try:
        values.extend(map(_DECODER.decode, texts.fill_null("null").to_list()))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"a decision's {texts.name} is not valid JSON ({error}): {texts[len(values)]!r:.80}; "
            "correct or delete that decision"
        ) from None
    return values


def nullify_invalid_contexts(texts: pl.Series) -> tuple[pl.Series, list[str]]:
    """Replace the values that `flatten_context` rejects with null. A k-armed bandit logs contexts unvalidated.

    Args:
        texts: A log's `context` column, or its `features` column, whose values are lists of contexts.

    Returns:
        The column, and a warning if any value was replaced.
    """
    is_suspect = texts.str.contains(_SUSPECT_PATTERN) | (texts.str.len_bytes() > 2 * MAX_CONTEXT_VALUES)
    suspects = texts.filter(is_suspect).unique(maintain_order=True)
    errors: dict[str, InputError] = {}
    for index, text in enumerate(suspects):
        [value] = decode_json_column(suspects.slice(index, 1))  # One at a time, since each may be large.
        try:
            for context in value if texts.name == "features" else [value]:
                flatten_context(context)
        except InputError as error:
            errors[text] = error
    if not errors:
        return texts, []
    invalid = texts.is_in(list(errors)).fill_null(False)
    first_error = next(iter(errors.values()))
    warning = f"Decisions whose invalid {texts.name} is read as missing: {invalid.sum():,} ({first_error})."
    return texts.set(invalid, None), [warning]
