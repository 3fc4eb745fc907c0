"""Heavy libraries, imported on first use: a closed-form fit never pays for PyMC."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["arviz_stats", "pm", "pt", "pytensor", "xr"]


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # introspection by pickle or pytest must not import
            raise AttributeError(name)
        return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    import arviz_stats
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt
    import xarray as xr
else:
    arviz_stats = _Deferred("arviz_stats")
    pm = _Deferred("pymc")
    pt = _Deferred("pytensor.tensor")
    pytensor = _Deferred("pytensor")
    xr = _Deferred("xarray")
