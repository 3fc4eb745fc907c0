"""What the package tells its user: warnings, lists of names, and progress."""

import sys
import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

_PACKAGE = str(Path(__file__).parents[1])
_QUIET_SECONDS = 3.0


def no_such_column(wanted: Iterable[Any], known: Iterable[Any]) -> ValueError:
    """Make the error for names that a table lacks."""
    return ValueError(f"There is no column {listed(wanted)}; the columns are {listed(known, 20)}.")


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
        self._offered: Callable[[Any], bool] | None = None

    def unless[F](self, offered: Callable[[Any], bool]) -> Callable[[F], F]:
        """Decorate a method that only some instances have. `available_if` would drop the reason."""

        def decorate(method: Any) -> Any:
            self._offered, self._method, self.__doc__ = offered, method, method.__doc__
            return self

        return decorate

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Any:
        if self._offered and (instance is None or self._offered(instance)):
            return self._method.__get__(instance, owner)
        raise AttributeError(f"{owner.__name__} has no {self.name}: {self.reason}.")


def progress[T](items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Show a bar, in a terminal or a notebook, once the work has taken a few seconds.

    It is made only then: even a hidden bar starts a thread, and settles how processes start.
    """
    # Without a total, a range is a limit on the steps and not their number.
    start, rest = time.monotonic(), iter(items)
    for done, item in enumerate(rest, start=1):
        yield item
        if time.monotonic() - start > _QUIET_SECONDS and done != total and _is_watched():
            yield from tqdm(rest, label, total, leave=False, initial=done)


def _is_watched() -> bool:
    return sys.stderr is not None and ("ipykernel" in sys.modules or sys.stderr.isatty())


def distinct(labels: Iterable[object]) -> list[str]:
    """Spell labels as text, and number the later of any that would be spelt alike."""
    texts = [str(label) for label in labels]
    taken, seen = set(texts), set[str]()
    for i, text in enumerate(texts if len(taken) < len(texts) else ()):
        if text in seen:
            texts[i] = next(t for n in count(2) if (t := f"{text} ({n})") not in taken)
            taken.add(texts[i])
        seen.add(text)
    return texts


def plain_labels(labels: Sequence[Hashable]) -> Sequence[Hashable]:
    """Keep labels that are all text or all numbers, as xarray and netCDF need; else spell them."""
    kinds = set(map(type, labels))
    return labels if kinds <= {str} or kinds <= {int, float} else distinct(labels)
