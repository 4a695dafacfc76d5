"""Seconds for a training epoch of GSAT and of PyTorch Geometric's GAT of the same size, side by side.

python benchmarks/gsat_speed.py FILE.npz...
"""

from functools import partial

from gsat_baselines import baseline_trainer
from gsat_trials import Graph, parser, row
from timing import median_seconds

from spikeloom.training.models import parse_settings
from spikeloom.training.trainer import Trainer


def main() -> None:
    settings = parse_settings({"model": "gsat"})
    for graph in map(Graph, parser(__doc__).parse_args().data):
        data = graph.prepared(settings)
        trainers = {
            "GSAT": Trainer(settings, data),
            "GSAT, 35% removed": Trainer(settings.model_copy(update={"remove_edges": 0.35}), data),
            "GAT, sparse input": baseline_trainer("gat", settings, data),
            "GAT, dense input": baseline_trainer("gat", settings, data, sparse_input=False),
        }
        seconds = median_seconds({name: partial(trainer.train_epoch, 1) for name, trainer in trainers.items()}, 30)
        row(graph.path.stem, *(f"{name}: {time:.4f}" for name, time in seconds.items()))


if __name__ == "__main__":
    main()
