"""Training and inference speed against the plain PyTorch version, side by side.

    python benchmarks/speed.py DATA --json

The sizes are the SpikeNet authors': widths 128 and 10, fanouts 5 and 2, batches of 1,024, a 40% split.
The other versions get the same compiled sampler and threads, and are spared the cost of quantization.
--libraries needs: pip install loguru einops && pip install --no-deps spikingjelly
"""

import argparse
import copy
import importlib
import json
import time
from functools import partial
from typing import Any

import numpy as np
import torch
from plain import StepByStep
from timing import median_seconds
from torch.nn.functional import cross_entropy

from spikeloom.base.threads import thread_count
from spikeloom.conversion.network import Network
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.kernels.integer_product import HAS_BYTE_PRODUCT
from spikeloom.nn import SpikeNet, TreeLoader, dequantize
from spikeloom.sim.backends import BACKENDS
from spikeloom.sim.executor import classify, execute
from spikeloom.sim.reference import Reference
from spikeloom.training.loop import Assignment
from spikeloom.training.models import parse_settings
from spikeloom.training.preparation import prepare
from spikeloom.training.tasks import TASKS
from spikeloom.training.tracing.converting import model_logits

OPTIONS = {"preset": "paper", "train_ratio": 0.4, "features": "diffusion", "strict_threshold": False}
_MATRIX = 2_048


def own_epoch(model: torch.nn.Module, loader: TreeLoader) -> None:
    """A user's loop, with a loss that the kernel does not have."""
    optimiser = torch.optim.AdamW(model.parameters(), 0.005)
    class_weights = 1 / torch.tensor(loader.graph.labels[loader.nodes]).bincount()
    for trees, labels in loader:
        optimiser.zero_grad()
        cross_entropy(model(trees), labels, class_weights).backward()
        optimiser.step()


def slow_rates(network: Network, test: TreeLoader) -> dict[str, float]:
    """Nodes a second, from the runners' start to their end, Lava's compilation included."""

    def rate(runners: Any) -> float:
        for _ in execute(network, test.source, test.nodes, runners):
            pass
        return len(test.nodes) / (time.perf_counter() - started)

    started = time.perf_counter()
    rates = {"reference": rate({stage: Reference(stage) for stage in network.spiking_stages})}
    started = time.perf_counter()
    with BACKENDS["lava"].open(network, len(test.nodes)) as runners:
        return rates | {"lava": rate(runners)}


def product_rate() -> float:
    """Multiply-adds a second in PyTorch's float32 product of two large matrices."""
    matrix = torch.randn(_MATRIX, _MATRIX)
    return _MATRIX**3 / median_seconds({"product": lambda: matrix @ matrix}, 9)["product"]


def multiply_adds(model: SpikeNet, loader: TreeLoader) -> int:
    """Those that an epoch needs: no padding, and none in the first layer before a node exists."""
    live_steps = int(np.maximum(loader.steps - loader.source.arrival[loader.nodes], 0).sum())
    first, second = (2 * layer.conv.weight.numel() for layer in model.layers)
    later = len(loader.nodes) * (loader.steps * second + model.readout.weight.numel())
    return 2 * live_steps * (1 + loader.fanouts[0]) * first + 3 * later


def require_same_model(model: SpikeNet, rivals: dict[str, StepByStep], loader: TreeLoader) -> None:
    expected = model_logits(model, loader, loader.nodes).argmax(1)
    for name, rival in rivals.items():
        if np.mean(model_logits(rival, loader, loader.nodes).argmax(1) == expected) < 0.99:
            raise SystemExit(f"{name} does not compute the same model")


def measure(data: str, repeats: int, with_lava: bool, with_libraries: bool) -> dict[str, Any]:
    settings = parse_settings(OPTIONS)
    graph = prepare(read_dataset(data, settings), settings)
    trainer = settings.trainer(Assignment(graph, TASKS["nodes"]))
    trainer.begin()
    trainer.train_epoch(1)
    loader = trainer.loader
    test = loader.on("test")

    libraries = importlib.import_module("libraries").MODELS if with_libraries else {}
    in_float = dequantize(copy.deepcopy(trainer.model))
    features = torch.tensor(graph.whole.features)
    builders = {"plain": StepByStep} | libraries
    rivals = {name: build(copy.deepcopy(in_float), features) for name, build in builders.items()}
    require_same_model(in_float, rivals, loader.on("validation"))

    own_loops = {"own_loop": copy.deepcopy(trainer.model), "own_loop_in_float": in_float} | rivals
    jobs = {name: partial(own_epoch, model, loader) for name, model in own_loops.items()}
    epoch = median_seconds({"built_in": partial(trainer.train_epoch, 1)} | jobs, repeats)
    network = trainer.checkpoint().quantize()
    jobs = {
        "native": partial(classify, network, test.source, test.nodes),
        "plain": partial(model_logits, rivals["plain"], test, test.nodes),
    }
    inference = median_seconds(jobs, repeats)
    rate = product_rate()
    figures = {
        "threads": {"torch": torch.get_num_threads(), "spikeloom": thread_count()},
        "nodes": {"train": len(loader.nodes), "test": len(test.nodes)},
        "processor_has": {"int8_product": HAS_BYTE_PRODUCT},
        "epoch_seconds": epoch,
        "training_speedup": epoch["plain"] / epoch["built_in"],
        "own_loop_speedup": epoch["plain"] / epoch["own_loop"],
        "product_rate": rate,
        "share_of_product_rate": multiply_adds(trainer.model, loader) / epoch["built_in"] / rate,
        "inference_seconds": inference,
        "inference_speedup": inference["plain"] / inference["native"],
        "nodes_per_second": {"native": len(test.nodes) / inference["native"]},
    }
    if with_lava:
        figures["nodes_per_second"] |= slow_rates(network, test)
    if libraries:
        figures["speedup_over_fastest_library"] = min(epoch[name] for name in libraries) / epoch["built_in"]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-lava", action="store_true", help="leave out the lava and reference back ends")
    parser.add_argument("--libraries", action="store_true", help="also time snnTorch and SpikingJelly")
    arguments = parser.parse_args()
    figures = measure(arguments.data, arguments.repeats, not arguments.no_lava, arguments.libraries)
    print(json.dumps(figures) if arguments.json else "\n".join(f"{k}: {v}" for k, v in figures.items()))


if __name__ == "__main__":
    main()
