"""Spaces around quoted CSV fields. Polars reads `1, "a"` with its quotes, and rejects `"a" ,1`."""

import contextlib
import io
import mmap
import re
from pathlib import Path


def strip_quote_padding(content: Path | bytes, separator: str) -> Path | bytes:
    """Return non-empty `content` without spaces around quoted fields; `content` itself if it has none."""
    with contextlib.ExitStack() as stack:
        data: bytes | mmap.mmap
        if isinstance(content, Path):
            file = stack.enter_context(content.open("rb"))
            data = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        else:
            data = content
        # The search for one byte is the fastest, and most large files have no quotes.
        if data.find(b'"') < 0 or (data.find(b' "') < 0 and data.find(b'" ') < 0):
            return content
        boundary = re.escape(separator).encode() + rb"\r\n"
        quoted = rb'"[^"]*+(?:""[^"]*+)*+"'
        field_end = rb"(?![^%b])" % boundary
        # One match skips every field up to the next padded one, so the loop below does not visit the others.
        unpadded = rb'(?:%b|(?! *+")[^%b]*+)[%b]' % (quoted, boundary, boundary)
        pattern = re.compile(rb"(?:%b)*+(?:( *+(%b) *+)%b|[^%b]*+)" % (unpadded, quoted, field_end, boundary))
        output, copied_end = io.BytesIO(), 0
        for field in pattern.finditer(data):
            if field.span(1) != field.span(2):
                output.write(data[copied_end : field.start(1)])
                output.write(field[2])
                copied_end = field.end(1)
        if not copied_end:
            return content
        output.write(data[copied_end:])
        return output.getvalue()
