"""Work side by side, on as many threads as the user allows BLAS."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

from bothways._util.messages import progress

_controller = cache(ThreadpoolController)  # which takes milliseconds to find the libraries


class _Loan:
    """BLAS's threads belong to the process: the first borrower takes them, the last gives back."""

    def __init__(self) -> None:
        self._lock, self._n_borrowers, self._limit, self._n_threads = Lock(), 0, ExitStack(), 1

    def __enter__(self) -> int:
        with self._lock:
            if not self._n_borrowers:
                blas = _controller().select(user_api="blas")
                self._n_threads = min((each["num_threads"] for each in blas.info()), default=1)
                self._limit.enter_context(blas.limit(limits=1))
            self._n_borrowers += 1
            return self._n_threads

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_borrowers -= 1
            if not self._n_borrowers:
                self._limit.close()


# Holds BLAS to one thread, so that sums are the same on any machine, and gives how many it had.
borrowed_threads = _Loan()


def side_by_side[T, R](
    work: Callable[[T], R], items: Sequence[T], label: str, n_threads: int
) -> list[R]:
    """Map, with a progress bar. The last items start first, as they cost the most."""
    pool = ThreadPoolExecutor(n_threads)
    try:
        results = (pool.map if n_threads > 1 else map)(work, items[::-1])
        return list(progress(results, label, len(items)))[::-1]
    finally:
        pool.shutdown(cancel_futures=True)
