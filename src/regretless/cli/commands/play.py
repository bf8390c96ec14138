"""`regretless play`."""

import contextlib
import signal
import threading
from typing import Annotated
lazy import webbrowser

from typer import Option

lazy from regretless.playground.server import PlaygroundServer


def command(
    port: Annotated[
        int | None,
        Option(metavar="N", help="0 selects a free port.  [default: 8765, or a free port if that is in use]"),
    ] = None,
    browser: Annotated[bool, Option(help="Open the page in your browser.")] = True,
) -> None:
    """Open the playground: watch policies explore, in your browser.

    It listens on this machine only, and needs no network. Stop it with Ctrl-C.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with PlaygroundServer(port) as server, contextlib.suppress(KeyboardInterrupt):
        print(f"The playground is at {server.url} (Ctrl-C stops it)", flush=True)
        if browser:  # On a thread, since opening some browsers blocks until they close.
            threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.serve_forever()
