"""What the package tells its user: warnings, lists of names, and progress."""

import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

_PACKAGE = str(Path(__file__).parent)
_QUIET_SECONDS = 3.0


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the caller's line, however deep in the package the cause lies."""
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(_PACKAGE,))


def listed(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items for a message."""
    shown = [repr(item.item() if hasattr(item, "item") else item) for item in items]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


class Absent:
    """Stands where other estimators have a method, to say why this one does not."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(f"{owner.__name__} has no {self.name}: {self.reason}.")


def progress[T](items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Iterate, counting on standard error once the work has taken a few seconds."""
    next_report = time.monotonic() + _QUIET_SECONDS
    reported = False
    try:
        for done, item in enumerate(items):
            if time.monotonic() > next_report:
                count = f"{done:,} of {total:,}" if total else f"step {done:,}"
                print(f"\r{label}: {count}", end="", file=sys.stderr, flush=True)
                next_report, reported = time.monotonic() + 1, True
            yield item
    finally:
        if reported:
            print(f"\r{label}: ended".ljust(len(label) + 24), file=sys.stderr)
