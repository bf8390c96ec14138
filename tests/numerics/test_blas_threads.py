import numpy  # noqa: F401
import pytest
from threadpoolctl import ThreadpoolController

from regretless.numerics.blas_threads import limit_blas_threads


def test_limit_blas_threads_last_exit_restores_original_limit():
    blas = ThreadpoolController().select(user_api="blas")
    if not blas.info():
        pytest.skip("threadpoolctl finds no BLAS library")

    def get_thread_counts():
        return [library["num_threads"] for library in blas.info()]

    with blas.limit(limits=2):
        original_counts, first, second = get_thread_counts(), limit_blas_threads(), limit_blas_threads()
        assert set(original_counts) == {2}
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in get_thread_counts()  # A BLAS that was loaded after the first call is not limited.
        second.__exit__(None, None, None)
        assert get_thread_counts() == original_counts
