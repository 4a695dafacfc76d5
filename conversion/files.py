"""Saves and loads the network file and the checkpoint file."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion import attention, quantizer  # noqa: F401 (with the stages below, every class that a file can hold)
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.network import Network
from spikeloom.conversion.serialization import decode, encode
from spikeloom.conversion.stages import histories, trees  # noqa: F401


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> str:
    """Write the checkpoint, and return its fingerprint."""
    content, arrays = encode(checkpoint)
    storage.save(path, "checkpoint", {"model": content, "origin": None}, arrays)
    return storage.checksum(content, arrays)


def load_checkpoint(path: Path, decoder: Callable[[Any, Mapping[str, Array]], Checkpoint]) -> tuple[Checkpoint, str]:
    """Return the checkpoint that `decoder` makes of the file, and its fingerprint as it was stored."""
    file = storage.load(path, "checkpoint")
    with _decoding(path, "checkpoint"):
        checkpoint = decoder(file.content["model"], file.arrays)
    return checkpoint, storage.checksum(file.content["model"], file.arrays)


def save_network(path: Path, network: Network, origin: str | None = None) -> None:
    """Write the network. `origin` is the fingerprint of the checkpoint that it was made from."""
    content, arrays = encode(network)
    storage.save(path, "network", {"model": content, "origin": origin}, arrays)


def load_network(path: Path, origin: str | None = None) -> Network:
    file = storage.load(path, "network")
    with _decoding(path, "network"):
        network: Network = decode(file.content["model"], file.arrays)
    if origin and file.content.get("origin") != origin:
        raise InputError(f"{path}: belongs to another run; `spikeloom convert` writes this run's own")
    return network


def fingerprint(model: Network | Checkpoint) -> str:
    return storage.checksum(*encode(model, for_fingerprint=True))


@contextmanager
def _decoding(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{path}: is not a valid {kind}: {error}") from error
