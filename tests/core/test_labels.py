from decimal import Decimal

import pytest

from regretless.core.labels import LabelIndex, is_same_label, map_keys_to_labels


@pytest.mark.parametrize(
    ("label", "stored", "expected"),
    [
        (7, "7.0", True),
        ("7", "7.0", True),
        (7, "007", True),
        (True, "true", True),
        (Decimal("9.99"), 9.99, True),
        ("caf\u00e9", " cafe\u0301", True),
        ("nan", " nan", True),
        (2**53 + 1, f"{2**53 + 1}.0", True),
        (2**53 + 1, str(2**53), False),
        ("7", "007", False),
        ("1.1", "1.10", False),
        ("a", "A", False),
    ],
)
def test_label_matching_is_symmetric_and_agrees_with_index(label, stored, expected):
    assert is_same_label(label, stored) == is_same_label(stored, label) == expected
    assert LabelIndex(["other", label]).find_index(stored) == (1 if expected else None)


def test_find_index_prefers_exact_match_and_rejects_ambiguity():
    index = LabelIndex(["7.0", "7", "7"])
    assert [index.find_index(value) for value in ("7", 7, 7.0, "7.00", None)] == [1, 1, 0, None, None]


def test_map_keys_to_labels_prefers_exact_key():
    assert map_keys_to_labels({"7.0": "inexact", "7": "exact"}, [7, 8]) == {7: "exact"}
    assert map_keys_to_labels({"7": "a", "9": "b"}, ["7", "7.0"]) == {"7": "a"}
