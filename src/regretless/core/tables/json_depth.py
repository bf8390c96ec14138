"""A limit on JSON nesting. Polars takes minutes on a depth of 1,000, and overflows its stack on more."""

from typing import BinaryIO

import numpy as np

from regretless.core.errors import InputError

MAX_JSON_DEPTH = 100

_CHUNK_BYTES = 1 << 22
_OTHER_BYTES = bytes(set(range(256)) - set(b'"[]{}\n'))
_DEPTH_CHANGES = np.zeros(256, np.int8)
_DEPTH_CHANGES[list(b"[{")], _DEPTH_CHANGES[list(b"]}")] = 1, -1


def check_json_depth(name: str, file: BinaryIO) -> None:
    """Raise InputError if JSON or JSON Lines is nested deeper than `MAX_JSON_DEPTH`. Syntax is not checked."""
    depth, line_number = 0, 1
    while chunk := file.read(_CHUNK_BYTES) + file.readline():  # A JSON string cannot span lines.
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"").replace(b'\\"', b"")
        tokens = np.frombuffer(chunk.translate(None, _OTHER_BYTES).replace(b'""', b""), np.uint8)
        in_string = np.logical_xor.accumulate(tokens == ord('"'))
        depths = np.cumsum(_DEPTH_CHANGES[tokens] * ~in_string, dtype=np.int32)
        too_deep = depths > MAX_JSON_DEPTH - depth
        if too_deep.any():
            line_number += int(np.count_nonzero(tokens[: too_deep.argmax()] == ord("\n")))
            raise InputError(
                f"{name}, line {line_number}: JSON is nested more than {MAX_JSON_DEPTH} levels deep; "
                "flatten it, or close its brackets"
            )
        depth += int(depths[-1:].sum())
        line_number += chunk.count(b"\n")
