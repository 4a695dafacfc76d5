"""A training epoch of GSAT, beside PyTorch Geometric's GAT of the same size."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from gsat_baselines import baseline_trainer
from gsat_trials import Graph
from timing import Race, race

from spikeloom.training.models import parse_settings
from spikeloom.training.trainer import Trainer


def races(folder: Path, release: str | None) -> Iterator[Race]:
    settings = parse_settings({"model": "gsat"})
    for name in "cora", "citeseer", "pubmed", "amazon-photo":
        data = Graph(folder / "static" / f"{name}.npz").prepared(settings)
        own = {
            "GSAT": Trainer(settings, data),
            "GSAT, 35% removed": Trainer(settings.model_copy(update={"remove_edges": 0.35}), data),
        }
        peers = {
            "GAT, sparse input": baseline_trainer("gat", settings, data),
            "GAT, dense input": baseline_trainer("gat", settings, data, sparse_input=False),
        }
        sides = ({title: partial(trainer.train_epoch, 1) for title, trainer in side.items()} for side in (own, peers))
        yield race(f"an epoch on {name}", *sides, 15)
