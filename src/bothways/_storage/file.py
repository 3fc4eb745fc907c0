"""One netCDF file of a JSON text and the arrays that it refers to, sealed with a checksum."""

import hashlib
import io
import os
import stat
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np

from bothways._storage import format_1
from bothways._util.arrays import Array

FORMAT = 3
_FORMAT_ATTRIBUTE = "bothways_format"
_MOST_COMPRESSED = 2**24  # bytes of floats; more are draws, which shrink little and slowly
_ACCESS_LIST = "system.posix_acl_access"
_SEAL = b"bothways sha256:"  # and then the digest of all bytes before it
_SEAL_SIZE = len(_SEAL) + hashlib.sha256().digest_size


def write(path: str | os.PathLike[str], text: str, arrays: dict[str, Array]) -> None:
    """Write beside the target and then rename, so that a failure leaves the old file."""
    target, name = Path(path).expanduser().resolve(), repr(os.fspath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {name}: its folder does not exist.")
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    if mode is not None and not (target.is_file() and mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot save {name}: it is read-only, or is not an ordinary file.")
    content = _netcdf({"description": np.frombuffer(text.encode(), np.uint8), **arrays})
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary.touch(0o666 if mode is None else mode & 0o600 | 0o200, exist_ok=False)
        with temporary.open("wb") as file:
            file.writelines([content, _SEAL, hashlib.sha256(content).digest()])
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            _copy_access(target, temporary, name)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path, name: str) -> None:
    """Give a new file the owner, group, access list and mode of the one that it replaces."""
    before, after = old.stat(), new.stat()
    try:
        if (before.st_uid, before.st_gid) != (after.st_uid, after.st_gid):
            os.chown(new, before.st_uid, before.st_gid)
        if _has_access_list(old):
            os.setxattr(new, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
        elif _has_access_list(new):  # inherited from the folder
            os.removexattr(new, _ACCESS_LIST)
        new.chmod(stat.S_IMODE(before.st_mode))
    except OSError as error:
        raise PermissionError(
            f"Cannot save {name}: a new file could not be given its owner, group or access list. "
            "Save under another name, or remove it first."
        ) from error


def _has_access_list(path: Path) -> bool:
    with suppress(AttributeError, OSError):  # only some systems and disks have any
        return _ACCESS_LIST in os.listxattr(path)
    return False


def _netcdf(arrays: dict[str, Array]) -> bytes:
    """Build the file in memory: HDF5 can crash the process once a write to disk has failed."""
    import h5netcdf

    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        file.attrs[_FORMAT_ATTRIBUTE] = FORMAT
        for name, array in arrays.items():
            file.dimensions[f"{name}_size"] = array.size
            is_draws = array.dtype.kind == "f" and array.nbytes > _MOST_COMPRESSED
            packing = {} if is_draws else {"compression": "gzip", "shuffle": True}
            file.create_variable(name, (f"{name}_size",), data=array, **packing)
    return buffer.getvalue()


def read(path: str | os.PathLike[str]) -> tuple[int, bytes, dict[str, Array]]:
    """Return the format, the text and the arrays. HDF5 can hang on damage: the seal goes first."""
    import h5py

    content, name = Path(path).expanduser().read_bytes(), repr(os.fspath(path))
    damaged = ValueError(f"{name} is damaged: its content does not match its checksum.")
    sealed = content[-_SEAL_SIZE:].startswith(_SEAL)
    if sealed and not content.endswith(hashlib.sha256(memoryview(content)[:-_SEAL_SIZE]).digest()):
        raise damaged
    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            version = np.ravel(file.attrs.get(_FORMAT_ATTRIBUTE))[0]
            names = [] if version is None else [n for n in file if not n.endswith("_size")]
            arrays = {n: file[n][...] for n in sorted(names)}
    except Exception as error:  # HDF5 reports damage as almost any kind of exception
        raise ValueError(f"{name} is damaged, or is not a netCDF file: {error}") from error
    if not isinstance(version, np.integer):
        raise ValueError(f"{name} is a netCDF file, but not a stored bothways model.")
    if version > FORMAT:
        raise ValueError(
            f"{name} has format version {version}, which is newer than this release's "
            f"({FORMAT}). Upgrade bothways."
        )
    if not (format_1.is_intact(content, arrays) if version == 1 else sealed):
        raise damaged
    return int(version), arrays.pop("description").tobytes(), arrays
