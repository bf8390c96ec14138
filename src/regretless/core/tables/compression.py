"""Decompression with a size limit, checked before the memory is allocated."""

import gzip
import io

from regretless.core.errors import InputError
from regretless.core.memory_limits import require_memory

MAX_COMPRESSION_RATIO = 200
MAX_UNCHECKED_GZIP_BYTES = 10**9  # Up to this size any ratio is accepted: a sorted log compresses very well.
CHUNK_BYTES = 1 << 22
_SINGLE_PASS_BYTES = 1 << 27


def decompress_gzip(name: str, compressed: bytes) -> bytes:
    """Return the decompressed content. Large content is measured first, since gzip stores its size modulo 2³²."""
    size_limit = max(MAX_UNCHECKED_GZIP_BYTES, MAX_COMPRESSION_RATIO * len(compressed))
    fix = "decompress it with gunzip and pass that file"
    with gzip.GzipFile(fileobj=io.BytesIO(compressed)) as file:
        content = file.read(_SINGLE_PASS_BYTES)
        if len(content) < _SINGLE_PASS_BYTES:
            return content
        del content
        while file.read(CHUNK_BYTES):
            if file.tell() > size_limit:
                raise InputError(
                    f"{name} decompresses to more than {size_limit / 1e9:.3g} GB, over "
                    f"{MAX_COMPRESSION_RATIO} times its size; if that is expected, {fix}"
                )
        size = file.tell()
        require_memory(size, f"{name}, decompressed,", fix)
        file.seek(0)
        return file.read(size)
