"""`regretless serve`."""

from typing import Annotated

import typer

from regretless.storage.database_url import report_missing_extras


def command(
    db: Annotated[
        str,
        typer.Option(
            metavar="FILE|URL",
            envvar="REGRETLESS_DB",
            help="An SQLite file, or a postgresql:// address that several instances may share.",
        ),
    ] = "bandits.db",
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="The address to listen on. Any but loopback requires tokens."),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 selects a free port.")] = 8000,
    seed: Annotated[
        int | None, typer.Option(min=0, hidden=True, help="Seed the decisions, in tests.")
    ] = None,
) -> None:
    """Serve bandits over HTTP, keeping every decision and reward in a database.

    The dashboard is at /, and the API's docs at /docs. To require tokens, set REGRETLESS_DECIDE_TOKEN and
    REGRETLESS_ADMIN_TOKEN. The log goes to standard error, as JSON lines.
    """
    with report_missing_extras():
        from regretless.service.server import serve

    serve(db, host, port, seed)
