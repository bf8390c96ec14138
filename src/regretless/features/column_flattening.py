"""Flattens many JSON contexts a column at a time, which is several times faster than row by row.

The values equal those of `flatten_context`. A column is identified by its path instead of a dotted key.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Set
from typing import Any

import polars as pl

from regretless.features.flattening import MAX_CONTEXT_DEPTH
from regretless.features.logged_contexts import decode_json_column

_CHUNK_ROWS = 20_000  # The size of the sample that selects columns, and of each chunk that is decoded.

type _Key = str | tuple[str]  # A dict's key, a list's position as text, or a 1-tuple that holds a tag.
type _Path = tuple[_Key, ...]
type _ColumnId = tuple[_Path, type[pl.DataType]]


def flatten_json_contexts(texts: pl.Series, max_columns: int) -> pl.DataFrame:
    """Return contexts as a frame with one row each: for each path, a Float64 and a String column.

    Args:
        texts: JSON contexts that `nullify_invalid_contexts` has checked.
        max_columns: The number of columns to keep. Those with the most values in a sample are kept.
    """
    sample = decode_json_column(texts.gather_every(1 + len(texts) // _CHUNK_ROWS))
    counts = Counter(
        {column: column_values.count() for column, column_values in _split_columns(sample, (), max_columns)}
    )
    columns = [column for column, _ in counts.most_common(max_columns)]
    paths = {path[: index + 1] for path, _ in columns for index in range(len(path))}
    chunks = []
    for start in range(0, len(texts), _CHUNK_ROWS):
        contexts = decode_json_column(texts.slice(start, _CHUNK_ROWS))
        values_by_column = dict(_split_columns(contexts, (), max_columns, paths))
        series = (
            values_by_column.get(column, pl.Series(dtype=column[1]).clear(len(contexts)))
            for column in columns
        )
        chunks.append(pl.DataFrame({str(index): column_values for index, column_values in enumerate(series)}))
    return pl.concat(chunks)


def _split_columns(
    values: list[Any], path: _Path, max_keys: int, paths: Set[_Path] | None = None
) -> Iterator[tuple[_ColumnId, pl.Series]]:
    """Yield the columns at and below `path`. Follow `paths` if given, else the `max_keys` most frequent keys."""
    types = set(map(type, values)) - {type(None)}
    for dtype, accepted_types in (pl.Float64, {int, float, bool}), (pl.String, {str}):
        if types & accepted_types:
            typed_values = values
            if types - accepted_types:
                typed_values = [value if type(value) in accepted_types else None for value in values]
            column_values = pl.Series(typed_values, dtype=dtype, strict=False)
            yield (path, dtype), column_values.replace("", None) if dtype == pl.String else column_values
    if types & {dict, list} and len(path) <= MAX_CONTEXT_DEPTH:
        has_tags = bool(path)  # In a context that is itself a list, text keeps its position.
        rows = [value if type(value) is dict else _to_dict(value, has_tags) for value in values]
        if paths is None:
            keys = [key for key, _ in Counter(itertools.chain.from_iterable(rows)).most_common(max_keys)]
        else:
            keys = [other_path[-1] for other_path in paths if other_path[:-1] == path]
        for key in keys:
            yield from _split_columns([row.get(key) for row in rows], (*path, key), max_keys, paths)


def _to_dict(value: object, has_tags: bool) -> dict[_Key, Any]:
    """Return a list's items by position, or with `has_tags` each text as a key with the value 1."""
    items: dict[_Key, Any] = {}
    if type(value) is list:
        for position, item in enumerate(value):
            if type(item) is not str or not has_tags:
                items[str(position)] = item
            elif item:
                items[(item,)] = 1
    return items
