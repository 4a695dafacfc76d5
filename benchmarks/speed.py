"""Training and inference speed against the plain PyTorch version, side by side.

    python benchmarks/speed.py DATA --json

The sizes are the SpikeNet authors': widths 128 and 10, fanouts 5 and 2, batches of 1,024, a 40% split.
The plain version gets the same compiled sampler and threads, and is spared the cost of quantization.
"""

import argparse
import json
import time
from typing import Any

import torch
from timing import median_seconds

from spikeloom.base.arrays import Array
from spikeloom.base.settings import Settings
from spikeloom.base.threads import thread_count
from spikeloom.conversion.network import Network
from spikeloom.conversion.quantizer import quantize
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.sim.backends import open_backends
from spikeloom.sim.executor import classify, execute
from spikeloom.sim.host import Source
from spikeloom.steps.preparation import prepare
from spikeloom.training.loop import Task
from spikeloom.training.trainer import Trainer


def nodes_per_second(backend: str, network: Network, source: Source, nodes: Array) -> float:
    """Timed from the back end's start to its end, Lava's compilation included."""
    started = time.perf_counter()
    with open_backends(backend, network, len(nodes)) as backends:
        for _ in execute(network, source, nodes, backends):
            pass
    return len(nodes) / (time.perf_counter() - started)


def measure(data: str, repeats: int, with_lava: bool) -> dict[str, Any]:
    settings = Settings.parse({"widths": (128, 10), "train_ratio": 0.4, "features": "diffusion"})
    dataset = read_dataset(data, settings)
    prepared = prepare(dataset, settings)
    source, test = prepared.whole, prepared.split.test
    task = Task(source, dataset.labels, len(dataset.classes), prepared.split)
    fused = Trainer(settings, task)
    plain = Trainer(settings.model_copy(update={"float_only": True}), task, fused=False)
    epoch = median_seconds({"fused": lambda: fused.train_epoch(1), "plain": lambda: plain.train_epoch(1)}, repeats)

    plain.model.load_state_dict(fused.model.state_dict())
    network = quantize(fused.model.checkpoint())
    inference = median_seconds(
        {"native": lambda: classify(network, source, test), "plain": lambda: plain.float_predictions(source, test)},
        repeats,
    )
    backends = ("reference", "lava") if with_lava else ()
    return {
        "threads": {"torch": torch.get_num_threads(), "spikeloom": thread_count()},
        "nodes": {"train": len(prepared.split.train), "test": len(test)},
        "epoch_seconds": epoch,
        "training_speedup": epoch["plain"] / epoch["fused"],
        "inference_seconds": inference,
        "inference_speedup": inference["plain"] / inference["native"],
        "nodes_per_second": {"native": len(test) / inference["native"]}
        | {name: nodes_per_second(name, network, source, test) for name in backends},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-lava", action="store_true", help="leave out the lava and reference back ends")
    arguments = parser.parse_args()
    figures = measure(arguments.data, arguments.repeats, not arguments.no_lava)
    print(json.dumps(figures) if arguments.json else "\n".join(f"{k}: {v}" for k, v in figures.items()))


if __name__ == "__main__":
    main()
