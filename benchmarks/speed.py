"""Training and inference speed against the plain PyTorch version, side by side.

    python benchmarks/speed.py DATA --json

The sizes are the SpikeNet authors': widths 128 and 10, fanouts 5 and 2, batches of 1,024, a 40% split.
The other versions get the same compiled sampler and threads, and are spared the cost of quantization.
--libraries needs: pip install loguru einops && pip install --no-deps spikingjelly
"""

import argparse
import importlib
import json
import time
from functools import partial
from typing import Any

import numpy as np
import torch
from timing import median_seconds

from spikeloom.base.arrays import Array
from spikeloom.base.settings import Settings
from spikeloom.base.threads import thread_count
from spikeloom.conversion.network import Network
from spikeloom.conversion.quantizer import quantize
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.kernels.float_product import HAS_BFLOAT16
from spikeloom.kernels.integer_product import HAS_BYTE_PRODUCT
from spikeloom.sim.backends import open_backends
from spikeloom.sim.executor import classify, execute
from spikeloom.graphs.source import Source
from spikeloom.steps.preparation import prepare
from spikeloom.training.loop import Task
from spikeloom.training.plain import PlainPath
from spikeloom.training.trainer import Trainer

_PRECISIONS = "float32", "bfloat16"
_MATRIX = 2_048


def nodes_per_second(backend: str, network: Network, source: Source, nodes: Array) -> float:
    """Timed from the back end's start to its end, Lava's compilation included."""
    started = time.perf_counter()
    with open_backends(backend, network, len(nodes)) as backends:
        for _ in execute(network, source, nodes, backends):
            pass
    return len(nodes) / (time.perf_counter() - started)


def product_rate(dtype: torch.dtype) -> float:
    """Multiply-adds a second in PyTorch's product of two large matrices."""
    matrix = torch.randn(_MATRIX, _MATRIX).to(dtype)
    return _MATRIX**3 / median_seconds({"product": lambda: matrix @ matrix}, 9)["product"]


def multiply_adds(trainer: Trainer) -> int:
    """Those that an epoch needs: no padding, and none in the first layer before a node exists."""
    settings, task, steps = trainer.settings, trainer.task, trainer.model.tree.steps
    live_steps = int(np.maximum(steps - task.source.arrival[task.split.train], 0).sum())
    first, second = (2 * layer.own.weight.numel() for layer in trainer.model.layers)
    later = len(task.split.train) * (steps * second + trainer.model.readout.weight.numel())
    return 2 * live_steps * (1 + settings.fanouts[0]) * first + 3 * later


def require_same_model(trainers: dict[str, Trainer], source: Source, nodes: Array) -> None:
    expected = trainers["float32"].float_predictions(source, nodes)
    for name, trainer in trainers.items():
        trainer.model.load_state_dict(trainers["float32"].model.state_dict())
        if np.mean(trainer.float_predictions(source, nodes) == expected) < 0.99:
            raise SystemExit(f"{name} does not compute the same model")


def measure(data: str, repeats: int, with_lava: bool, with_libraries: bool) -> dict[str, Any]:
    options = {"preset": "paper", "train_ratio": 0.4, "features": "diffusion", "strict_threshold": False}
    settings = Settings.parse(options)
    dataset = read_dataset(data, settings)
    prepared = prepare(dataset, settings)
    source, test = prepared.whole, prepared.split.test
    task = Task(source, dataset.labels, len(dataset.classes), prepared.split)
    libraries = importlib.import_module("libraries").PATHS if with_libraries else {}
    trainers = {name: Trainer(settings.model_copy(update={"precision": name}), task) for name in _PRECISIONS}
    for name, path in ({"plain": PlainPath} | libraries).items():
        trainers[name] = Trainer(settings.model_copy(update={"float_only": True}), task, path)
    epoch = median_seconds({name: partial(trainer.train_epoch, 1) for name, trainer in trainers.items()}, repeats)
    rates = {name: product_rate(getattr(torch, name)) for name in _PRECISIONS}

    require_same_model(trainers, source, prepared.split.validation)
    network = quantize(trainers["float32"].checkpoint())
    jobs = {"native": partial(classify, network, source, test)}
    inference = median_seconds(jobs | {"plain": partial(trainers["plain"].float_predictions, source, test)}, repeats)
    figures = {
        "threads": {"torch": torch.get_num_threads(), "spikeloom": thread_count()},
        "nodes": {"train": len(prepared.split.train), "test": len(test)},
        "processor_has": {"bfloat16_product": HAS_BFLOAT16, "int8_product": HAS_BYTE_PRODUCT},
        "epoch_seconds": epoch,
        "training_speedup": epoch["plain"] / min(epoch[name] for name in _PRECISIONS),
        "training_speedup_by_precision": {name: epoch["plain"] / epoch[name] for name in _PRECISIONS},
        "product_rate": rates,
        "share_of_float32_product_rate": {
            name: multiply_adds(trainers[name]) / epoch[name] / rates["float32"] for name in _PRECISIONS
        },
        "inference_seconds": inference,
        "inference_speedup": inference["plain"] / inference["native"],
        "nodes_per_second": {"native": len(test) / inference["native"]}
        | {name: nodes_per_second(name, network, source, test) for name in ("reference", "lava") if with_lava},
    }
    if libraries:
        fastest = min(epoch[name] for name in libraries)
        figures["speedup_over_fastest_library"] = {name: fastest / epoch[name] for name in _PRECISIONS}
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
