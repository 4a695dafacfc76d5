"""Training's state between epochs, stored so that a resumed run ends exactly as an unbroken one."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.training.spikenet import SpikeNet, as_array


@dataclass
class History:
    """Figures of each finished epoch, and the model at the best one (counted from 1)."""

    epochs: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    best: dict[str, Array] = field(default_factory=dict)

    def restore_best(self, model: SpikeNet) -> None:
        _restore(model, self.best)


def snapshot(model: SpikeNet) -> dict[str, Array]:
    return {"units": np.array(model.units)} | {name: as_array(p) for name, p in model.state_dict().items()}


def _restore(model: SpikeNet, arrays: dict[str, Array]) -> None:
    model.units = arrays["units"].tolist()
    model.load_state_dict({name: torch.from_numpy(arrays[name]) for name in model.state_dict()})


def save_state(path: Path, model: SpikeNet, optimiser: torch.optim.Optimizer, history: History) -> None:
    groups = {"model": snapshot(model), "best": history.best}
    for place, moments in optimiser.state_dict()["state"].items():
        groups[str(place)] = {name: as_array(moment) for name, moment in moments.items()}
    arrays = {f"{group}/{name}": array for group, members in groups.items() for name, array in members.items()}
    storage.save(path, "training state", {"epochs": history.epochs, "best_epoch": history.best_epoch}, arrays)


def load_state(path: Path, model: SpikeNet, optimiser: torch.optim.Optimizer) -> History:
    stored = storage.load(path, "training state")
    groups: dict[str, dict[str, Array]] = {}
    for key, array in stored.arrays.items():
        group, name = key.split("/")
        groups.setdefault(group, {})[name] = array
    _restore(model, groups.pop("model"))
    best = groups.pop("best")
    moments = {int(place): {name: torch.tensor(a) for name, a in group.items()} for place, group in groups.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
    return History(stored.content["epochs"], stored.content["best_epoch"], best)
