"""Work side by side, on as many threads as the user allows BLAS."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from bothways._util.messages import progress

_controller = cache(ThreadpoolController)  # which takes milliseconds to find the libraries


@contextmanager
def borrowed_threads() -> Iterator[int]:
    """Hold BLAS to one thread, so that sums are the same on any machine; yield how many it had."""
    blas = _controller().select(user_api="blas")
    n_threads = min((library["num_threads"] for library in blas.info()), default=1)
    with blas.limit(limits=1):
        yield n_threads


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
