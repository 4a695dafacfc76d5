"""Training's state between epochs, stored so that a resumed run ends exactly as an unbroken one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.nn import Module

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.migrations.checkpoints import upgrade_weights
from spikeloom.training.layers.layer import as_array


@dataclass
class History:
    """Figures of each finished epoch, and the model at the best one (counted from 1)."""

    epochs: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    best: dict[str, Array] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return sum(epoch["seconds"] for epoch in self.epochs)


def snapshot(model: Module) -> dict[str, Array]:
    return {name: as_array(tensor) for name, tensor in model.state_dict().items()}


def restore(model: Module, arrays: Mapping[str, Array]) -> None:
    """Load every weight and buffer. Unless all names and shapes fit, raise `InputError` and change nothing."""
    _require_fit(model, arrays)
    model.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


def _require_fit(model: Module, arrays: Mapping[str, Array]) -> None:
    shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
    problems = [f"{name} is missing" for name in shapes if name not in arrays]
    for name, array in arrays.items():
        if name not in shapes:
            problems.append(f"the model has no {name}")
        elif list(array.shape) != shapes[name]:
            problems.append(f"{name} is {list(array.shape)}, not {shapes[name]}")
    if problems:
        raise InputError(f"the stored weights do not fit the model: {'; '.join(problems)}")


def save_state(path: Path, model: Module, optimiser: torch.optim.Optimizer, history: History) -> None:
    groups = {"model": snapshot(model), "best": history.best}
    for place, moments in optimiser.state_dict()["state"].items():
        groups[str(place)] = {name: as_array(moment) for name, moment in moments.items()}
    arrays = {f"{group}/{name}": array for group, members in groups.items() for name, array in members.items()}
    storage.save(path, "training state", {"epochs": history.epochs, "best_epoch": history.best_epoch}, arrays)


def read_state(path: Path | None) -> storage.Stored | None:
    return storage.load(path, "training state") if path and path.exists() else None


def load_state(stored: storage.Stored, model: Module, optimiser: torch.optim.Optimizer) -> History:
    groups: dict[str, dict[str, Array]] = {}
    for key, array in stored.arrays.items():
        group, name = key.split("/")
        groups.setdefault(group, {})[name] = array
    best = upgrade_weights(groups.pop("best"))
    _require_fit(model, best)  # now, and not when the last epoch is done
    restore(model, upgrade_weights(groups.pop("model")))
    moments = {int(place): {name: torch.tensor(a) for name, a in group.items()} for place, group in groups.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
    return History(stored.content["epochs"], stored.content["best_epoch"], best)
