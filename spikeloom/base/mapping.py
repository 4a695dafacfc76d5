"""Arrays too large to hold in memory, mapped from files."""

import json
import math
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError

MAX_BYTES_IN_MEMORY = 500_000_000
HEADER_BYTES = 4_096  # of a safetensors file that is written in place
_MAX_VALUES_TO_COPY = 4_000_000
_DTYPES = {"I8": "i1", "U64": "<u8"}  # of features, and of the keys of rows


def is_large(shape: tuple[int, ...]) -> bool:
    """Return whether an array of bytes of this shape belongs in a mapped file."""
    return math.prod(shape) > MAX_BYTES_IN_MEMORY


def reserve_disk(file: IO[bytes], folder: Path, size: int) -> None:
    """Allocate the file's space now, since writing to a mapping when the disk is full would kill the process."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"{folder}: this step would need {size / 1e9:,.1f} GB of disk there, and {free / 1e9:,.1f} GB is free; "
            "make room, or use fewer snapshots or dimensions"
        )
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)


def new_mapping(file: IO[bytes], folder: Path, shape: tuple[int, ...]) -> "np.memmap[Any, Any]":
    """Map int8 zeros, after room for a header."""
    reserve_disk(file, folder, HEADER_BYTES + math.prod(shape))
    return np.memmap(file, np.int8, "r+", HEADER_BYTES, shape)


def scratch_zeros(folder: Path, shape: tuple[int, ...]) -> Array:
    """Return int8 zeros in a nameless file, which is gone with the array."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            return new_mapping(file, folder, shape)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}; SPIKELOOM_CACHE names another") from error


def write_header(file: IO[bytes], name: str, array: Array, metadata: dict[str, str]) -> None:
    """Make the file of a `new_mapping` a safetensors file."""
    entry = {"dtype": "I8", "shape": array.shape, "data_offsets": [0, array.nbytes]}
    header = json.dumps({"__metadata__": metadata, name: entry}).encode().ljust(HEADER_BYTES - 8)
    file.seek(0)
    file.write(len(header).to_bytes(8, "little") + header)


def map_large_arrays(path: Path) -> dict[str, Array]:
    """Map the large arrays of a valid safetensors file, which is quicker than a copy. No change reaches the file."""
    arrays: dict[str, Array] = {}
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        for name, entry in json.loads(file.read(size)).items():
            if name != "__metadata__" and entry["dtype"] in _DTYPES:
                start, shape = 8 + size + entry["data_offsets"][0], tuple(entry["shape"])
                if entry["dtype"] == "I8" and is_large(shape):
                    arrays[name] = np.memmap(file, np.int8, "r", start, shape)
                elif math.prod(shape) > _MAX_VALUES_TO_COPY:
                    arrays[name] = np.asarray(np.memmap(file, _DTYPES[entry["dtype"]], "c", start, shape))
    return arrays
