"""Formatting for display: escaping of user-supplied text, and rounding of numbers to their precision."""

import math
import re

# Control characters, lone surrogates and bidirectional formatting characters.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_control_characters(text: object) -> str:
    r"""Return `text` on one line, with control characters as escape sequences.

    >>> print(escape_control_characters("\x1b[31mred\n"))
    \x1b[31mred\n
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def format_number(value: float | None, error: float | None = None) -> str:
    """Format `value` with four significant digits or, with an `error`, to the second significant digit of that.

    >>> format_number(1234.567), format_number(0.012345678), format_number(28.2163, 0.31), format_number(None)
    ('1,235', '0.01235', '28.22 ± 0.31', '–')
    """
    if value is None or math.isnan(value):
        return "–"
    if error is None or not abs(value) * 1e-9 < error < math.inf:
        return f"{value + 0.0:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"
    decimals = max(0, 1 - math.floor(math.log10(error)))
    if decimals > 8 or max(abs(value), error) >= 1e15:
        return f"{value:.4g} ± {error:.2g}"
    return f"{value:z,.{decimals}f} ± {error:,.{decimals}f}"


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage with one decimal."""
    return "–" if fraction is None or math.isnan(fraction) else f"{fraction:.1%}"
