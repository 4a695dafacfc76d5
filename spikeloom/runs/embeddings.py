"""The .npy file of `predict --embeddings`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.mapping import reserve_disk
from spikeloom.runs.ownership import head

# The format has no room for a mark, but pads its header freely. NumPy never pads this far, so the size is the mark.
_HEADER_BYTES = 1_216
_BEGINNING = np.lib.format.magic(1, 0) + (_HEADER_BYTES - 10).to_bytes(2, "little")


def is_embedding_file(path: Path) -> bool:
    return head(path).startswith(_BEGINNING + b"{'descr': '|u1'")


@contextmanager
def embedding_file(path: Path, shape: tuple[int, int, int]) -> Iterator[Array]:
    """Yield uint8 zeros that are mapped from the file to be."""
    fields = repr({"descr": "|u1", "fortran_order": False, "shape": shape}).encode()
    with storage.replacing(path) as scratch, scratch.open("wb+") as file:
        file.write((_BEGINNING + fields).ljust(_HEADER_BYTES - 1) + b"\n")
        reserve_disk(file, scratch.parent, _HEADER_BYTES + int(np.prod(shape)))
        spikes = np.memmap(file, np.uint8, "r+", _HEADER_BYTES, shape)
        yield spikes
        spikes.flush()
