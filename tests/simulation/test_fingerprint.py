"""The checkpoint digest is equal across processes for equal code, and differs after any edit."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from regretless.simulation.execution.fingerprint import compute_digest

IMPORTS = "import numba\nimport numpy as np\nfrom numba.extending import overload\n"
POLICY = "\nclass Policy:\n    def choose(self, arms, rng):\n        return bonus(x=1, y=2)\n"

# By case: a definition of `bonus`, and the text of its placeholder before and after an edit.
CASES = {
    "constant": ("def bonus(x, y): return {}", "1", "2"),
    "set": ("NAMES = {{'a', 'b', 'c', 'd', {}}}\ndef bonus(x, y): return len(NAMES)", "'e'", "'a'"),
    "array": ("TABLE = np.array([1.0, {}])\ndef bonus(x, y): return TABLE[x]", "2", "3"),
    "parameter_order": ("def bonus({}", "x, y): return x - y", "y, x): return y - x"),
    "jit_options": (
        "@numba.njit(fastmath={{'nsz', 'arcp', {}}})\ndef bonus(x, y): return x / y",
        "'contract'",
        "'reassoc'",
    ),
    "jit_locals": (
        "@numba.njit(locals={{'z': numba.{}}})\ndef bonus(x, y):\n    z = x / y\n    return z",
        "float64",
        "float32",
    ),
    "vectorize": ("@numba.vectorize\ndef bonus(x, y): return x + {}", "1", "2"),
    "overload": (
        "def bonus(x, y): ...\n@overload(bonus)\ndef implement(x, y): return lambda x, y: x + {}",
        "1",
        "2",
    ),
}


def compute_digests(edited):
    digests = {}
    for case, (template, before, after) in CASES.items():
        source = IMPORTS + template.format(after if edited else before) + POLICY
        namespace = {"__name__": "__main__"}
        exec(compile(source, f"kernel_{os.getpid()}/cell.py", "exec"), namespace)  # A notebook's file name.
        digests[case] = compute_digest(namespace["Policy"]())
    return digests


def test_digest_same_code_in_another_process_is_equal():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert executor.submit(compute_digests, edited=False).result() == compute_digests(edited=False)


def test_digest_edited_code_differs():
    original, edited = compute_digests(edited=False), compute_digests(edited=True)
    assert [case for case in CASES if edited[case] == original[case]] == []
