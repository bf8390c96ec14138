"""Array layouts for compiled kernels."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from regretless.core.types import Array


def to_read_only_array(values: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Return a read-only, aligned, C-contiguous view of `values`, copying only if the layout or `dtype` differs.

    Numba compiles writable and read-only arrays separately, and Polars exports read-only ones. Passing every
    input through this function gives a kernel one signature.
    """
    view = np.require(values, dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view
