"""The network file and the checkpoint file."""

from pathlib import Path
from typing import Any

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.conversion.attention import AttentionCheckpoint
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.encoding import decode, encode
from spikeloom.conversion.network import Network

AnyCheckpoint = Checkpoint | AttentionCheckpoint


def save_model(path: Path, model: Network | AnyCheckpoint, origin: str | None = None) -> None:
    """`origin` is the fingerprint of the checkpoint that a network was made from."""
    content, arrays = encode(model)
    kind = "network" if isinstance(model, Network) else "checkpoint"
    storage.save(path, kind, {"model": content, "origin": origin}, arrays)


def load_checkpoint(path: Path) -> AnyCheckpoint:
    checkpoint: AnyCheckpoint = _load(path, "checkpoint", None)
    return checkpoint


def load_network(path: Path, origin: str | None = None) -> Network:
    network: Network = _load(path, "network", origin)
    return network


def _load(path: Path, kind: str, origin: str | None) -> Any:
    stored = storage.load(path, kind)
    try:
        model = decode(stored.content["model"], stored.arrays)
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{path}: is not a valid {kind}: {error}") from error
    if origin and stored.content.get("origin") != origin:
        raise InputError(f"{path}: belongs to another run; `spikeloom convert` writes this run's own")
    return model


def fingerprint(model: Network | AnyCheckpoint) -> str:
    return storage.checksum(*encode(model))
