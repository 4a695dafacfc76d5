"""Stored files: safetensors and JSON that carry a kind, a format version and a checksum."""

import fcntl
import hashlib
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.mapping import map_large_arrays, new_mapping, write_header

FORMAT_VERSION = 6


@dataclass(frozen=True)
class Stored:
    content: dict[str, Any]
    arrays: dict[str, Array]
    checksum: str
    version: int


@dataclass(frozen=True)
class StoredFile:
    path: Path
    checksum: str


def checksum(content: Mapping[str, Any], arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only once it is written whole."""
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: cannot be written: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make a check and the write that follows it one step, among the processes that write in `folder`."""
    with ExitStack() as stack:
        with suppress(OSError):  # some network file systems cannot lock a folder
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def save(path: Path, kind: str, content: Mapping[str, Any], arrays: Mapping[str, Array] | None = None) -> str:
    """Write JSON, or safetensors if there are arrays. Returns the checksum."""
    digest = checksum(content, arrays or {})
    envelope = _envelope(kind, digest, content)
    if arrays is None:
        write_text(path, json.dumps(envelope, indent=1, allow_nan=False) + "\n")
        return digest
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with replacing(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode  # safetensors would leave the file private to its owner
        safetensors.numpy.save_file(contiguous, scratch, {"spikeloom": json.dumps(envelope)})
        scratch.chmod(mode)
    return digest


@contextmanager
def filling(path: Path, kind: str, shape: tuple[int, ...]) -> Iterator[Array]:
    """Save one int8 array, `values`, that is too large for memory.

    It yields zeros that are mapped from the file to be.
    """
    with replacing(path) as scratch, scratch.open("wb+") as file:
        values = new_mapping(file, path.parent, shape)
        yield values
        values.flush()
        envelope = _envelope(kind, checksum({}, {"values": values}), {})
        write_header(file, "values", values, {"spikeloom": json.dumps(envelope)})


def _envelope(kind: str, digest: str, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"kind": kind, "version": FORMAT_VERSION, "sha256": digest, "content": content}


def load(path: Path, kind: str) -> Stored:
    try:
        envelope, arrays = _read(path)
        found, version = envelope["kind"], int(envelope["version"])
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path}: has format version {version}, and this Spikeloom reads up to "
                f"{FORMAT_VERSION}; upgrade Spikeloom"
            )
        stored = Stored(dict(envelope["content"]), arrays, envelope["sha256"], version)
    except FileNotFoundError as error:
        raise InputError(f"{path}: is missing") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}") from error
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path}: is truncated or is not a Spikeloom {kind} file ({error})") from error
    if found != kind:
        raise InputError(f"{path}: is a {found} file, not a {kind} file")
    if version < 1 or checksum(stored.content, arrays) != stored.checksum:
        raise InputError(f"{path}: was altered after it was written (its checksum does not match)")
    return stored


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    if path.suffix == ".json":
        return json.loads(path.read_text(encoding="utf-8")), {}
    with safetensors.safe_open(path, "numpy") as file:
        names, mapped = file.keys(), map_large_arrays(path)
        arrays = {name: file.get_tensor(name) for name in names if name not in mapped}
        return json.loads(file.metadata()["spikeloom"]), arrays | mapped
