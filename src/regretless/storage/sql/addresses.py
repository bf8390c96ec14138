"""Parses PostgreSQL connection strings with libpq, and omits passwords from error messages."""

import re
from typing import Any

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from regretless.core.errors import InputError
from regretless.storage.database_url import POSTGRESQL_SCHEME

CONNECTION_STRING_HELP = (
    "write postgresql://USER:PASSWORD@HOST:PORT/NAME, with @ / ? % in a value as %40 %2F %3F %25, "
    "or KEY=VALUE pairs, and quote values that contain spaces"
)
_AMBIGUOUS_AT_SIGN = re.compile(r"[/?@].*@", re.DOTALL)


def parse_connection_string(connection_string: str) -> dict[str, Any]:
    """Return the libpq connection parameters of a URL or a keyword/value string."""
    try:
        parameters: dict[str, Any] = conninfo_to_dict(
            POSTGRESQL_SCHEME.sub("postgresql://", connection_string)
        )
    except (ProgrammingError, UnicodeError) as error:
        # libpq's message quotes the connection string, so it is omitted if that may contain a password.
        has_password = "@" in connection_string or "password" in connection_string.lower()
        cause = "" if has_password else f" ({str(error).strip()})"
        raise InputError(f"the connection string is invalid{cause}; {CONNECTION_STRING_HELP}") from None
    hosts, ports = parameters.get("host", "").split(","), parameters.get("port", "")
    # Part of an unescaped password can be parsed as a host or port, and would then be sent in a DNS query.
    if any("@" in host and host[0] not in "/@" for host in hosts) or not re.fullmatch(r"[\d,\s]*", ports):
        raise InputError(f"the connection string has an invalid host or port; {CONNECTION_STRING_HELP}")
    return parameters


def is_ambiguous_url(connection_string: str) -> bool:
    """Return whether libpq may have parsed a part of an unescaped password as another parameter."""
    scheme = POSTGRESQL_SCHEME.match(connection_string)
    return bool(scheme and _AMBIGUOUS_AT_SIGN.search(connection_string, scheme.end()))
