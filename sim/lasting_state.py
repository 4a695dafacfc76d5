"""The state of a sequence network between two calls, and its file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from spikeloom.base import storage
from spikeloom.base.arrays import Array, read_only
from spikeloom.base.errors import InputError

_KIND = "network state"
_Fields = TypeVar("_Fields", bound=tuple[Any, ...])


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """What a network holds of a `batch` of samples after so many `steps`. It never changes, so it can be used again.

    Attributes:
        network: The checksum of the network that it belongs to.
        arrays: Read-only values by name: those of the neurons, their thresholds and the readout.
    """

    network: str
    batch: int
    steps: int
    arrays: Mapping[str, Array]

    def __post_init__(self) -> None:
        frozen = {name: read_only(np.array(values)) for name, values in self.arrays.items()}
        object.__setattr__(self, "arrays", MappingProxyType(frozen))

    def __repr__(self) -> str:
        return f"State(batch={self.batch}, steps={self.steps})"

    def __reduce__(self) -> tuple[Any, ...]:  # for `copy` and for worker processes, which take no mapping proxy
        return State, (self.network, self.batch, self.steps, dict(self.arrays))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as a safetensors file, for `load_state`. Only an earlier state is replaced."""
        file = Path(path).expanduser()
        if file.exists() and file.stat().st_size:
            try:
                storage.load(file, _KIND)
            except InputError as error:
                raise InputError(f"{file}: exists and is not a saved state; choose another name") from error
        storage.save(file, _KIND, {"network": self.network, "batch": self.batch, "steps": self.steps}, self.arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "State":
        file = storage.load(Path(path).expanduser(), _KIND)
        return cls(file.content["network"], file.content["batch"], file.content["steps"], file.arrays)

    def restored(self, name: str, at_rest: _Fields) -> _Fields:
        """Return the named tuple that `as_arrays` stored under `name`. A number in it counts the steps."""
        fields: list[Any] = []
        for key, like in zip(_keys(name, at_rest), at_rest, strict=True):
            if isinstance(like, np.ndarray) and getattr(self.arrays.get(key), "shape", None) != like.shape:
                raise InputError(f"the state's {key} does not fit the network")  # kernels check no bounds
            fields.append(self.arrays[key].astype(like.dtype) if isinstance(like, np.ndarray) else self.steps)
        return type(at_rest)(*fields)


def as_arrays(name: str, state: tuple[Any, ...]) -> dict[str, Array]:
    """Return the arrays of a named tuple, as a `State` holds them."""
    return {key: value for key, value in zip(_keys(name, state), state, strict=True) if isinstance(value, np.ndarray)}


def _keys(name: str, state: Any) -> list[str]:
    return [f"{name}.{field}" for field in state._fields]
