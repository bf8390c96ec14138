"""The types that are accepted as a table."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from regretless.core.files import PathLike
from regretless.core.tables.readers import BufferedFile


class DataFrameLike(Protocol):
    """A Polars, pandas or Arrow data frame."""

    @property
    def columns(self) -> Iterable[object]: ...


type TableLike = (
    PathLike | BufferedFile | DataFrameLike | Mapping[str, object] | Sequence[Mapping[str, object]]
)
