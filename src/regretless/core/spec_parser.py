"""The spec syntax of policies and problems: `name:key=value:key=a,b,c`."""

import math

from regretless.core.errors import InputError


def parse_value(text: str) -> int | float | str | None:
    """Return the number, boolean or None that `text` represents, or else `text` itself."""
    keywords = {"true": True, "false": False, "none": None}
    if text.strip().lower() in keywords:
        return keywords[text.strip().lower()]
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if math.isfinite(number) and number.is_integer() and abs(number) < 2**53 else number


def format_value(value: object) -> str:
    """Return a setting's `value` in spec syntax."""
    if isinstance(value, tuple):
        return ",".join(map(format_value, value))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def parse_spec(spec: str) -> tuple[str, dict[str, str]]:
    """Return the name in `spec`, and its unparsed values by key."""
    name, *pairs = (part.strip() for part in spec.split(":"))
    values: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        key = key.replace("-", "_")
        if not (key and equals and value):
            raise InputError(f"{pair!r} in {spec!r} is not key=value; write it like name:key=1:other=2,3")
        if key in values:
            raise InputError(f"{key} is given twice in {spec!r}; keep one")
        values[key] = value
    return name, values
