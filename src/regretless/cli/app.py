"""The entry point: builds the application, runs one command, and reports expected errors in one line."""

import gc
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated
lazy from importlib.metadata import version

import typer

from regretless.cli import commands
from regretless.cli.commands import compare
from regretless.core.errors import InputError, is_command_line
from regretless.core.formatting import escape_control_characters

_EXIT_INVALID_INPUT, _EXIT_FAILURE, _EXIT_INTERRUPTED = 2, 1, 130
_SERVER_COMMANDS = "play", "serve"


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"regretless {version('regretless')}")
        raise typer.Exit


def _configure_root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Bandits and exploration: study policies, decide on live traffic and evaluate logs.

    Try: regretless compare bernoulli:arms=10 epsilon-greedy ucb1 thompson
    """


def build_app() -> typer.Typer:
    """Return the application, with a command for each module of `regretless.cli.commands`."""
    app = typer.Typer(
        callback=_configure_root,
        add_completion=False,
        rich_markup_mode=None,  # Rich's help would take longer to import than everything else.
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(import_module(f"{commands.__name__}.{module.name}").command)
    app.command("simulate", hidden=True)(compare.command)  # Its name in Python.
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    if arguments is None:
        # Run as the program: imports and compilation create many objects and little garbage.
        gc.set_threshold(50_000)
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if "" not in sys.path:
        sys.path.append("")  # For `module.Class`. Last, so that no file here can shadow a library.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    try:
        # A server's errors reach HTTP clients, which use Python's names for options.
        with is_command_line.set(arguments[0] not in _SERVER_COMMANDS):
            status = typer.main.get_command(build_app()).main(arguments, "regretless", standalone_mode=False)
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = _EXIT_INTERRUPTED
    except InputError as error:
        return _report_error(str(error), _EXIT_INVALID_INPUT)
    except typer.TyperException as error:
        command_path = getattr(getattr(error, "ctx", None), "command_path", "regretless")
        return _report_error(
            f"{' '.join(error.format_message().split())} (see `{command_path} --help`)", error.exit_code
        )
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Python's flush at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_FAILURE
    except OSError as error:
        return _report_error(
            f"{error.filename}: {error.strerror}" if error.filename else str(error), _EXIT_FAILURE
        )
    except MemoryError:
        return _report_error("out of memory; use a smaller input, or fewer runs", _EXIT_FAILURE)
    if status == _EXIT_INTERRUPTED:
        print("Interrupted.", file=sys.stderr)
    return status if isinstance(status, int) else 0


def _report_error(message: str, status: int) -> int:
    print(f"error: {escape_control_characters(message)}", file=sys.stderr)
    return status
