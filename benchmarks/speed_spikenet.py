"""SpikeNet's training and inference on DBLP, beside the same model in plain PyTorch and in other libraries.

The sizes are the SpikeNet authors': widths 128 and 10, fanouts 5 and 2, batches of 1,024, a 40% split.
The other versions get the same compiled sampler and threads, and are spared the cost of quantization.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from libraries import MODELS
from plain import Compiled, StepByStep
from timing import Race, race
from torch.nn.functional import cross_entropy

from spikeloom.conversion.network import Network
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.source import Source
from spikeloom.nn import SpikeNet, TreeLoader, dequantize
from spikeloom.sim.backends import BACKENDS
from spikeloom.sim.executor import classify, execute
from spikeloom.training.models import parse_settings
from spikeloom.training.preparation import prepare
from spikeloom.training.tracing.converting import model_logits
from spikeloom.training.trainer import Trainer

OPTIONS = {"preset": "paper", "train_ratio": 0.4, "features": "diffusion", "strict_threshold": False}


def own_epoch(model: torch.nn.Module, loader: TreeLoader) -> None:
    """Run an epoch as a user's loop would, with a loss that the kernel does not have."""
    optimiser = torch.optim.AdamW(model.parameters(), 0.005)
    class_weights = 1 / torch.tensor(loader.graph.labels[loader.nodes]).bincount()
    for trees, labels in loader:
        optimiser.zero_grad()
        cross_entropy(model(trees), labels, class_weights).backward()
        optimiser.step()


def on_lava(network: Network, test: TreeLoader) -> None:
    with BACKENDS["lava"].open(network, len(test.nodes)) as runners:
        for _ in execute(network, test.source, test.nodes, runners):
            pass


def without_skipping(source: Source, job: Callable[[], object]) -> None:
    """Do the job as if every node were there from the first step. Only its dropout then differs."""
    with mock.patch.multiple(source, arrival=0 * source.arrival, is_live=np.ones_like(source.is_live)):
        job()


def require_same_model(model: SpikeNet, baselines: dict[str, StepByStep], loader: TreeLoader) -> None:
    nodes = loader.batches()[0]
    expected = model_logits(model, loader, nodes).argmax(1)
    for name, baseline in baselines.items():
        if np.mean(model_logits(baseline, loader, nodes).argmax(1) == expected) < 0.99:
            raise SystemExit(f"{name} does not compute the same model")


def trained(data: Path, options: dict[str, Any]) -> Trainer:
    settings = parse_settings(options)
    trainer = Trainer(settings, prepare(read_dataset(data, settings), settings))
    trainer.learner.begin()
    trainer.train_epoch(1)
    return trainer


def scoring(trainer: Trainer) -> Callable[[], object]:
    test = trainer.learner.loader.on("test")
    return partial(classify, trainer.learner.checkpoint().quantize(), test.source, test.nodes)


def races(folder: Path, release: str | None) -> Iterator[Race]:
    torch._dynamo.config.recompile_limit = 32  # each size of batch, in training and out of it
    trainer = trained(folder / "dblp", OPTIONS)
    source, loader = trainer.data.whole, trainer.learner.loader
    test = loader.on("test")
    in_float = dequantize(copy.deepcopy(trainer.learner.model))
    features = torch.tensor(source.features)
    builders = {"plain PyTorch": StepByStep, "torch.compile": Compiled} | MODELS
    baselines = {name: build(copy.deepcopy(in_float), features) for name, build in builders.items()}
    require_same_model(in_float, baselines, test)

    epoch = partial(trainer.train_epoch, 1)
    own = {
        "train": epoch,
        "train, without skipping": partial(without_skipping, source, epoch),
        "your own loop": partial(own_epoch, copy.deepcopy(trainer.learner.model), loader),
    }
    peers = {name: partial(own_epoch, model, loader) for name, model in baselines.items()}
    yield race(f"an epoch of {len(loader.nodes):,} nodes", own, peers, 3)

    native = scoring(trainer)
    own = {
        "native": native,
        "native, without skipping": partial(without_skipping, source, native),
        "lava, with its start": partial(on_lava, trainer.learner.checkpoint().quantize(), test),
        "native, the preset sparse": scoring(trained(folder / "dblp", {"preset": "sparse", "train_ratio": 0.4})),
    }
    peers = {name: partial(model_logits, baseline, test, test.nodes) for name, baseline in baselines.items()}
    yield race(f"inference on {len(test.nodes):,} nodes", own, peers, 3)
