"""`InputError`, and the error messages that several layers share."""

import contextvars
import difflib
import re
from collections.abc import Iterable

# Set while a command runs, so that messages name its flags instead of Python arguments.
is_command_line = contextvars.ContextVar("is_command_line", default=False)


class InputError(ValueError):
    """An argument or an input file is invalid, and nothing was changed.

    The message is one line: the cause, then the fix.
    """

    def __str__(self) -> str:
        return re.sub(
            r"\s*\n\s*", " ", super().__str__()
        )  # The repr of an array or a frame has several lines.


def format_option(name: str, value: str | int | float | None = None) -> str:
    """Return an option as the caller would write it: a Python argument, or a flag on the command line.

    >>> format_option("arm"), format_option("assume_uniform", True), format_option("rewards", "real")
    ('arm=', 'assume_uniform=True', "rewards='real'")
    >>> with is_command_line.set(True):
    ...     format_option("arm"), format_option("assume_uniform", True), format_option("rewards", "real")
    ('--arm', '--assume-uniform', '--rewards real')
    """
    if not is_command_line.get():
        return f"{name}=" if value is None else f"{name}={value!r}"
    flag = "--" + name.replace("_", "-")
    return flag if value is None or value is True else f"{flag} {value}"


def create_unknown_name_error(kind: str, name: object, valid_names: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `valid_names`, suggesting the closest match."""
    names = list(valid_names)
    if not names:
        return InputError(f"unknown {kind} {name!r}; there are none to choose from")
    close_matches = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f"did you mean {close_matches[0]!r}? Choose" if close_matches else "choose"
    choices = ", ".join(names[:60]) + (", …" if len(names) > 60 else "")
    return InputError(f"unknown {kind} {name!r}; {hint} from: {choices}")


def create_missing_extra_error(module: object, extra: str) -> InputError:
    """Return the error for an optional dependency that is not installed."""
    return InputError(
        f"this feature requires {module}, which is not installed; install regretless with its [{extra}] extra"
    )
