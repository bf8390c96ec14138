"""Recognises and parses the locations of the service's databases. Importing it needs no extra."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from regretless.core.errors import create_missing_extra_error

_SQLITE_MAGIC = b"SQLite format 3\0"
POSTGRESQL_SCHEME = re.compile(r"^postgres(ql)?(\+psycopg)?://", re.IGNORECASE)
# libpq's keyword/value form. One of these keywords distinguishes it from a path such as date=2027/log.csv.
_KEYWORD_DSN = re.compile(
    r"\s*(\w+\s*=.*\s)?(host|hostaddr|port|dbname|user|password|service)\s*=", re.DOTALL
)
_BANDIT_SUFFIX = re.compile(r"(.+)#([\w.-]+)(?:/(\d{1,9}))?", re.DOTALL)


def is_postgresql_url(location: str) -> bool:
    return bool(POSTGRESQL_SCHEME.match(location)) or _is_keyword_dsn(location)


def _is_keyword_dsn(text: str) -> bool:
    return bool(_KEYWORD_DSN.match(text)) and not os.path.exists(parse_database_source(text)[0])  # noqa: PTH110


def redact_source(source: object) -> str:
    """Return a path unchanged, or a database URL without its user, password and query parameters."""
    if _is_keyword_dsn(str(source)):
        return "the PostgreSQL database"
    scheme, separator, rest = str(source).partition("://")
    if not separator:
        return scheme
    if "@" in rest.partition("?")[2]:  # Ambiguous: "?" is in the password, or "@" is in a parameter.
        return f"{scheme}://…"
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"


def parse_database_source(source: str) -> tuple[str, str | None, int | None]:
    """Return the database, the bandit and its generation, from `DATABASE#NAME/GENERATION`."""
    match = _BANDIT_SUFFIX.fullmatch(source)
    if not match or os.path.isfile(source):  # noqa: PTH113 (Path.is_file raises for very long names)
        return source, None, None
    return match[1], match[2], int(match[3]) if match[3] else None


def is_database(source: object) -> bool:
    """Return whether `source` is a PostgreSQL connection string or an SQLite file, ignoring any `#BANDIT`."""
    if not isinstance(source, str | os.PathLike):
        return False
    location = parse_database_source(str(source))[0]
    if is_postgresql_url(location):
        return True
    with contextlib.suppress(OSError, ValueError):
        if (path := Path(location).expanduser()).is_file():
            with path.open("rb") as file:
                return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC
    return False


@contextlib.contextmanager
def report_missing_extras() -> Iterator[None]:
    """Convert a `ModuleNotFoundError` to an `InputError` that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        extra = "postgres" if error.name == "psycopg" else "serve"
        raise create_missing_extra_error(error.name, extra) from error
