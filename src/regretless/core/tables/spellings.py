"""Labels that differ only in letter case, Unicode form, repeated spaces, non-printing characters or a final period."""

import re
import unicodedata
from collections.abc import Iterable

_MAX_TYPO_ROWS = 3
_ANSI_COLOR_CODE = re.compile(r"\x1b\[[\d;]*m")


def normalize_spelling(label: str) -> str:
    """Return the key that all spellings of `label` share."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if not key.isprintable():
        characters = _ANSI_COLOR_CODE.sub("", key)
        key = "".join(
            character for character in characters if unicodedata.category(character) not in ("Cc", "Cf")
        )
    return key.removesuffix(".")


def has_spelling_variants(labels: Iterable[str]) -> bool:
    """Return whether two different labels are spellings of one."""
    distinct = set(labels)
    return len(set(map(normalize_spelling, distinct))) < len(distinct)


def is_typo(row_count: int, dominant_row_count: int) -> bool:
    """Return whether a spelling is too rare, relative to the most frequent one, to be a separate label.

    A small fraction of the rows is not enough, because a bandit gives a losing arm less than 1% of them.
    """
    return row_count <= _MAX_TYPO_ROWS and dominant_row_count >= (10 if row_count == 1 else 100 * row_count)
