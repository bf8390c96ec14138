"""Arm labels, and the rule that matches a label to the form in which a table, a database or JSON returns it."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property

# For msgspec fields, whose unions cannot contain both `str` and `Decimal`.
JsonLabel = str | int | float
Label = JsonLabel | Decimal

_INTEGER_WITH_ZERO_FRACTION = re.compile(r"^(-?\d+)\.0+$")


def normalize_label(label: object) -> str:
    """Return `label` as stripped NFC text, without the zero fraction of an integer.

    >>> [normalize_label(label) for label in (7, " 7.0", "007", "v7.0")]
    ['7', '7', '007', 'v7.0']
    """
    return _INTEGER_WITH_ZERO_FRACTION.sub(r"\1", unicodedata.normalize("NFC", str(label).strip()))


def _parse_label(label: object) -> JsonLabel:
    """Return the finite number that `label` represents, or else its normalized text."""
    text = normalize_label(label)
    with contextlib.suppress(ValueError):
        return int(text)
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return {"true": 1, "false": 0}.get(text.lower(), text)


def is_same_label(first: object, second: object) -> bool:
    """Return whether two values can be the same label after a round trip through storage.

    Two strings match if their normalized text is equal. If either value is a number, numeric equality suffices.

    >>> is_same_label("7", "7.0"), is_same_label(1.1, "1.10"), is_same_label("1.1", "1.10")
    (True, True, False)
    """
    if isinstance(first, str) and isinstance(second, str):
        return first == second or normalize_label(first) == normalize_label(second)
    return (type(first) is type(second) and first == second) or _parse_label(first) == _parse_label(second)


class LabelIndex:
    """Maps stored or user-supplied values to indices in `labels`. A repeated label has its first index."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self._index_by_label: dict[object, int] = {}
        for index, label in enumerate(labels):
            self._index_by_label.setdefault(label, index)

    @cached_property
    def _index_by_text(self) -> dict[str, int]:
        return {str(label): index for label, index in self._index_by_label.items()}

    @cached_property
    def _labels_by_parsed_value(self) -> dict[JsonLabel, list[object]]:
        groups: dict[JsonLabel, list[object]] = {}
        for label in self._index_by_label:
            groups.setdefault(_parse_label(label), []).append(label)
        return groups

    def find_index(self, value: object) -> int | None:
        """Return the index of the label that `value` refers to, or None if there is none or it is ambiguous.

        An equal label takes precedence, then one with the same `str`, then one that `is_same_label` accepts.

        >>> index = LabelIndex([7, "1", "1.0"])
        >>> [index.find_index(value) for value in ("7.0", "1.0", "1.00", "8")]
        [0, 2, None, None]
        """
        if (index := self._index_by_label.get(value)) is None:
            index = self._index_by_text.get(str(value))
        if index is not None or value is None:
            return index
        candidates = self._labels_by_parsed_value.get(_parse_label(value), [])
        matches = [label for label in candidates if is_same_label(label, value)]
        return self._index_by_label[matches[0]] if len(matches) == 1 else None


def map_keys_to_labels[T](values: Mapping[str, T], labels: Sequence[Label]) -> dict[Label, T]:
    """Return a JSON object's `values` keyed by label. Keys that match none of `labels` are dropped.

    >>> map_keys_to_labels({"1": "a", "2": "b", "3": "c"}, [1, 2.0])
    {1: 'a', 2.0: 'b'}
    """
    matched = {label: values[key] for label in labels if (key := str(label)) in values}
    if len(matched) < min(len(values), len(labels)):
        label_index = LabelIndex(labels)
        for key, value in values.items():
            if (index := label_index.find_index(key)) is not None:
                matched.setdefault(labels[index], value)
    return matched
