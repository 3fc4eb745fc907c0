"""Stored models: one netCDF file of a JSON description and the arrays that it refers to."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from bothways._arrays import Array
from bothways._codec import Decoder, Encoder, MissingCustomError

FORMAT_VERSION = 1
_VERSION_ATTRIBUTE = "bothways_format"


def save(estimator: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write beside the target and then rename, so that a failure leaves the old file."""
    import h5netcdf

    encoder = Encoder()
    description = json.dumps(encoder.encode(estimator, type(estimator).__name__))
    arrays = {"description": np.frombuffer(description.encode(), np.uint8), **encoder.arrays}
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {os.fspath(path)!r}: its folder does not exist.")
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with h5netcdf.File(temporary, "w") as file:
            file.attrs[_VERSION_ATTRIBUTE] = FORMAT_VERSION
            file.attrs["sha256"] = _checksum(arrays)
            for name, array in arrays.items():
                file.dimensions[f"{name}_size"] = array.size
                compression = "gzip" if array.dtype.kind != "f" else None
                file.create_variable(name, (f"{name}_size",), data=array, compression=compression)
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], custom: Iterable[Any] = ()) -> Any:
    """Read a model that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
    custom : iterable of class or function, optional
        The user's own families and `coef_prior` functions that the model was fitted with.

    Returns
    -------
    estimator
        With the predictions, labels and dtypes of the one that was saved.

    Raises
    ------
    ValueError
        If the file is damaged, is not a stored model, comes from a newer release, or needs
        something that `custom` lacks.
    """
    decoder, name = Decoder(custom), repr(os.fspath(path))
    with Path(path).open("rb") as handle:
        try:
            attributes, arrays = _read(handle)
        except Exception as error:  # HDF5 reports damage as almost any kind of exception
            raise ValueError(f"{name} is damaged, or is not a netCDF file: {error}") from error
    version = attributes.get(_VERSION_ATTRIBUTE)
    if not isinstance(version, np.integer):
        raise ValueError(f"{name} is a netCDF file, but not a stored bothways model.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {version}, which is newer than this release's "
            f"({FORMAT_VERSION}). Upgrade bothways."
        )
    if attributes.get("sha256") != _checksum(arrays):
        raise ValueError(f"{name} is damaged: its content does not match its checksum.")
    try:
        return decoder.decode(json.loads(arrays["description"].tobytes()), arrays)
    except MissingCustomError as error:
        raise ValueError(
            f"{name} needs your own {error}. Pass it: load(path, custom=[{error}])."
        ) from None
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is damaged: its description is not valid ({error!r}).") from error


def _read(handle: Any) -> tuple[dict[str, Any], dict[str, Array]]:
    import h5netcdf

    with h5netcdf.File(handle, "r") as file:
        attributes = dict(file.attrs)
        ours = _VERSION_ATTRIBUTE in attributes
        return attributes, {name: v[...] for name, v in file.variables.items() if ours}


def _checksum(arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
