"""The ids of the decisions that a bandit has learned, in bounded memory."""

import secrets
import string
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from regretless.core.types import IntArray
lazy from regretless.storage.log_reader import DecisionLog

MAX_PAGE_COUNT = 2**14
_PAGE_SIZE = 1000
_ID_PATTERN = r"^[0-9a-f]{24}-[0-9]+$"  # A prefix from `create_id_prefix`, and a counter.

# The bit of each suffix of up to three digits. Saved bandits store the bitmaps, so this order is fixed.
_SUFFIXES = ["", *(f"{number:0{width}}" for width in (1, 2, 3) for number in range(10**width))]
_SUFFIX_MASKS = {suffix: 1 << index for index, suffix in enumerate(_SUFFIXES)}
# The same bits in a little-endian bitmap: the index of the byte, and the mask within that byte.
_SUFFIX_POSITIONS = {suffix: (index // 8, 1 << index % 8) for index, suffix in enumerate(_SUFFIXES)}
_BITMAP_BYTES = (len(_SUFFIXES) + 7) // 8

type PageMask = tuple[str, int]  # A page's key, and the bits of some ids in that page.


def create_id_prefix() -> str:
    """Return a random prefix for one series of decision ids, to which a bandit appends a counter."""
    return f"{secrets.token_hex(12)}-"


def list_closed_ids(log: DecisionLog) -> list[str]:
    """Return the ids of the closed decisions that a `Bandit` made. Service ids never reach `update`."""
    decision_ids = log.frame["id"]
    return decision_ids.filter(log.frame["closed"] & decision_ids.str.contains(_ID_PATTERN)).to_list()


def locate_id(decision_id: str) -> PageMask:
    """Split `decision_id` into a page key and the bit for its last digits. Distinct ids never collide."""
    if mask := _SUFFIX_MASKS.get(decision_id[-3:]):
        return decision_id[:-3], mask
    key = decision_id.rstrip(string.digits)
    return key, _SUFFIX_MASKS[decision_id[len(key) :]]


def locate_id_range(prefix: str, start: int, stop: int) -> list[PageMask]:
    """Return the bits of the ids `f"{prefix}{counter}"` for `counter` in `range(start, stop)`."""
    page_masks = []
    while start < stop:
        # Bits are consecutive until the suffix gets longer or the page ends.
        boundary = 10 if start < 10 else 100 if start < 100 else (start // _PAGE_SIZE + 1) * _PAGE_SIZE
        id_count = min(boundary, stop) - start
        key, first_bit = locate_id(f"{prefix}{start}")
        page_masks.append((key, (first_bit << id_count) - first_bit))
        start += id_count
    return page_masks


def _write_bitmap(bitmap: bytearray, bits: int) -> None:
    bitmap[:] = bits.to_bytes(len(bitmap), "little")


class DuplicateFilter:
    """An exact set of ids, stored as one bitmap for each page of 1,000 consecutive ids.

    The bitmaps are mutable, so that `add_id`, which every `Bandit.update` calls, changes only one byte.
    Above `MAX_PAGE_COUNT` pages, the least recently updated page is evicted, and its ids count as new again.
    """

    def __init__(self, stored_pages: Mapping[str, bytes] | None = None) -> None:
        self._pages = OrderedDict(
            (key, bytearray(bitmap).ljust(_BITMAP_BYTES, b"\0"))
            for key, bitmap in (stored_pages or {}).items()
        )
        # Caches the last item of `_pages` for `add_id`, unless the key is None.
        self._last_key: str | None = None
        self._last_bitmap = bytearray()

    def _read_page(self, key: str) -> int:
        return int.from_bytes(self._pages.get(key, b""), "little")

    def contains_any(self, key: str, mask: int) -> int:
        """Return a nonzero value if page `key` holds any id in `mask`."""
        return self._read_page(key) & mask

    def add_id(self, decision_id: str) -> bool:
        """Add one id, and return whether it was new."""
        key, position = decision_id[:-3], _SUFFIX_POSITIONS.get(decision_id[-3:])
        if position is None:
            key = locate_id(decision_id)[0]
            position = _SUFFIX_POSITIONS[decision_id[len(key) :]]
        byte_index, bit = position
        if key == self._last_key:
            bitmap = self._last_bitmap
        else:
            bitmap = self._pages.get(key) or self._create_page(key)
            if not bitmap[byte_index] & bit:  # A duplicate does not count as an update of its page.
                self._last_key, self._last_bitmap = key, bitmap
                self._pages.move_to_end(key)
        if (byte := bitmap[byte_index]) & bit:
            return False
        bitmap[byte_index] = byte | bit
        return True

    def _create_page(self, key: str) -> bytearray:
        """Append an empty page and return its bitmap. Above `MAX_PAGE_COUNT`, evict the first page."""
        self._pages[key] = bitmap = bytearray(_BITMAP_BYTES)
        if len(self._pages) > MAX_PAGE_COUNT:
            self._pages.popitem(last=False)
        return bitmap

    def remove_id(self, decision_id: str) -> None:
        """Undo the `add_id` that has just added `decision_id`."""
        key, mask = locate_id(decision_id)
        if remaining_bits := self._read_page(key) & ~mask:
            _write_bitmap(self._pages[key], remaining_bits)
        else:
            self._last_key = None
            del self._pages[key]

    def add_pages(self, page_masks: Iterable[PageMask]) -> None:
        """Add the ids in each mask to the page with its key."""
        self._last_key = None
        for key, mask in page_masks:
            _write_bitmap(self._pages.get(key) or self._create_page(key), self._read_page(key) | mask)
            self._pages.move_to_end(key)

    def find_new_rows(self, decision_ids: Sequence[str]) -> tuple[IntArray, list[PageMask]]:
        """Return the indices of the first occurrences of ids that are not in the set, and their bits."""
        rows, updated_pages = [], dict[str, int]()
        for row, (key, mask) in enumerate(map(locate_id, decision_ids)):
            bitmap = updated_pages.get(key) or self._read_page(key)
            if not bitmap & mask:
                updated_pages[key] = bitmap | mask
                rows.append(row)
        return np.array(rows, np.int64), list(updated_pages.items())

    def export_pages(self) -> dict[str, bytes]:
        """Return the `stored_pages` from which the constructor rebuilds this set."""
        return {key: bytes(bitmap.rstrip(b"\0")) for key, bitmap in self._pages.items()}
