"""The network file and the checkpoint file."""

from pathlib import Path
from typing import TypeVar

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.encoding import decode, encode
from spikeloom.conversion.network import Network

_Model = TypeVar("_Model", Network, Checkpoint)


def save_model(path: Path, model: Network | Checkpoint, origin: str | None = None) -> None:
    """`origin` is the fingerprint of the checkpoint that a network was made from."""
    content, arrays = encode(model)
    storage.save(path, content["type"], {"model": content, "origin": origin}, arrays)


def load_model(path: Path, expected: type[_Model], origin: str | None = None) -> _Model:
    kind = expected.__name__.lower()
    stored = storage.load(path, kind)
    try:
        model: _Model = decode(stored.content["model"], stored.arrays)
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{path}: is not a valid {kind}: {error}") from error
    if origin and stored.content.get("origin") != origin:
        raise InputError(f"{path}: belongs to another run; `spikeloom convert` writes this run's own")
    return model


def fingerprint(model: Network | Checkpoint) -> str:
    return storage.checksum(*encode(model))
