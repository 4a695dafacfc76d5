"""Training and inference speed against the plain PyTorch version, side by side.

    python benchmarks/speed.py DATA --avx2 --libraries --json

The sizes are the SpikeNet authors': widths 128 and 10, fanouts 5 and 2, batches of 1,024, a 40% split.
The other versions get the same compiled sampler and threads, and are spared the cost of quantization.
--libraries needs: pip install loguru einops && pip install --no-deps spikingjelly
"""

import argparse
import copy
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from plain import Compiled, StepByStep
from timing import median_seconds
from torch.nn.functional import cross_entropy

from spikeloom.base.threads import thread_count
from spikeloom.conversion.network import Network
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.source import Source
from spikeloom.kernels.integer_product import CPU_FEATURES
from spikeloom.nn import SpikeNet, TreeLoader, dequantize
from spikeloom.sim.backends import BACKENDS
from spikeloom.sim.executor import classify, execute
from spikeloom.sim.reference import Reference
from spikeloom.training.models import parse_settings
from spikeloom.training.preparation import prepare
from spikeloom.training.tracing.converting import model_logits
from spikeloom.training.trainer import Trainer

OPTIONS = {"preset": "paper", "train_ratio": 0.4, "features": "diffusion", "strict_threshold": False}
_ONLY_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+avx,+fma,+bmi,+bmi2,+popcnt,+lzcnt,+sse4.2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def own_epoch(model: torch.nn.Module, loader: TreeLoader) -> None:
    """Run an epoch as a user's loop would, with a loss that the kernel does not have."""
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


def measure(data: str, repeats: int, with_lava: bool, with_libraries: bool) -> dict[str, Any]:
    settings = parse_settings(OPTIONS)
    graph = prepare(read_dataset(data, settings), settings)
    trainer = Trainer(settings, graph)
    trainer.learner.begin()
    trainer.train_epoch(1)
    loader = trainer.learner.loader
    test = loader.on("test")

    libraries = importlib.import_module("libraries").MODELS | {"torch_compile": Compiled} if with_libraries else {}
    in_float = dequantize(copy.deepcopy(trainer.learner.model))
    features = torch.tensor(graph.whole.features)
    builders = {"plain": StepByStep} | libraries
    baselines = {name: build(copy.deepcopy(in_float), features) for name, build in builders.items()}
    require_same_model(in_float, baselines, test)

    network = trainer.learner.checkpoint().quantize()
    own_loops = {"own_loop": copy.deepcopy(trainer.learner.model)} | baselines
    epochs = {name: partial(own_epoch, model, loader) for name, model in own_loops.items()}
    passes = {name: partial(model_logits, baseline, test, test.nodes) for name, baseline in baselines.items()}
    figures: dict[str, Any] = {
        "threads": {"torch": torch.get_num_threads(), "spikeloom": thread_count()},
        "nodes": {"train": len(loader.nodes), "test": len(test.nodes)},
        "instructions": {
            "torch": torch.backends.cpu.get_cpu_capability(),
            "spikeloom": [name for name in ("avx2", "avx512bw", "avx512vnni") if f"+{name}" in CPU_FEATURES],
        },
    }
    for title, own, others in (
        ("training", partial(trainer.train_epoch, 1), epochs),
        ("inference", partial(classify, network, test.source, test.nodes), passes),
    ):
        jobs = {"spikeloom": own, "without_skipping": partial(without_skipping, graph.whole, own)}
        seconds = median_seconds(jobs | others, repeats)
        figures[f"{title}_seconds"] = seconds
        figures[f"{title}_speedup"] = seconds["plain"] / seconds["spikeloom"]
        if libraries:
            fastest = min(seconds[name] for name in libraries)
            figures[f"{title}_speedup_over_fastest_library"] = fastest / seconds["spikeloom"]
    if with_lava:
        figures["nodes_per_second"] = slow_rates(network, test)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-lava", action="store_true", help="leave out the lava and reference back ends")
    parser.add_argument("--libraries", action="store_true", help="also time torch.compile, snnTorch and SpikingJelly")
    parser.add_argument("--avx2", action="store_true", help="limit Spikeloom and PyTorch alike to AVX2")
    arguments = parser.parse_args()
    if arguments.avx2 and not _ONLY_AVX2.items() <= os.environ.items():  # the libraries read these as they load
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | _ONLY_AVX2)
    torch._dynamo.config.recompile_limit = 32  # each size of batch, in training and out of it
    figures = measure(arguments.data, arguments.repeats, not arguments.no_lava, arguments.libraries)
    print(json.dumps(figures) if arguments.json else "\n".join(f"{k}: {v}" for k, v in figures.items()))


if __name__ == "__main__":
    main()
