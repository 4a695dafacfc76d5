"""The SpikeNet paper's experiments, and accuracy against energy, for the integer network.

    python benchmarks/paper.py table DATA

Each writes NAME.md and NAME.svg to --out. Runs are logged there, so a sweep resumes and sweeps share runs.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from trials import propagation_scores, trial

from spikeloom.tasks.registry import TASKS
from spikeloom.training.models.spikenet.presets import PRESETS

DECAYS, GAINS = (1.0, 0.9, 0.8, 0.7, 0.6), (0.0, 0.1, 0.2, 0.3, 0.4)
ALPHAS = 0.5, 1.0, 2.0, 5.0, 10.0

Rows = Iterator[Sequence[object]]


@dataclass(frozen=True)
class Sweep:
    """Experiments that vary one recipe use the first of `presets`, and those at one ratio the first of `ratios`."""

    data: Path
    log: Path
    presets: list[str]
    ratios: list[float]
    seeds: range
    options: dict[str, Any]

    def runs(self, preset: str | None = None, **options: Any) -> list[dict[str, Any]]:
        name = preset or self.presets[0]
        options = (
            {"preset": None if name == "default" else name, "train_ratio": self.ratios[0]} | self.options | options
        )
        return [trial(self.log, self.data, seed=seed, **options) for seed in self.seeds]


def mean(runs: list[dict[str, Any]], key: str) -> Any:
    return np.mean([run[key] for run in runs], 0)


def spread(shares: list[float]) -> str:
    return f"{100 * np.mean(shares):.2f}" + (f" ± {100 * np.std(shares, ddof=1):.2f}" if len(shares) > 1 else "")


def scores(runs: list[dict[str, Any]]) -> str:
    return spread([run["micro_f1"] for run in runs])


def table(sweep: Sweep, axes: Axes) -> Rows:
    """Micro-F1 (macro-F1) by training ratio."""
    yield "Micro-F1 (macro-F1)", *(f"{ratio:.0%}" for ratio in sweep.ratios)
    for preset in sweep.presets:
        cells = [sweep.runs(preset, train_ratio=ratio) for ratio in sweep.ratios]
        axes.plot(sweep.ratios, [100 * mean(runs, "micro_f1") for runs in cells], "o-", label=preset)
        yield preset, *(f"{scores(runs)} ({100 * mean(runs, 'macro_f1'):.2f})" for runs in cells)
    for name, tunes, style in ("propagation", False, "k--"), ("tuned-propagation", True, "k:"):
        propagated = [propagation_scores(tunes, sweep.data, ratio, sweep.seeds) for ratio in sweep.ratios]
        axes.plot(sweep.ratios, 100 * np.mean(propagated, 1), style, label=name)
        yield f"{TASKS['nodes'].baselines[name].title} (labels as input)", *map(spread, propagated)
    axes.set(xlabel="Training ratio", ylabel="Micro-F1 (%)")


def thresholds(sweep: Sweep, axes: Axes) -> Rows:
    """Micro-F1 by the threshold's decay and gain."""
    yield "Decay", *(f"Gain {gain}" for gain in GAINS)
    for decay in DECAYS:
        cells = [sweep.runs(threshold_decay=decay, threshold_gain=gain) for gain in GAINS]
        axes.plot(GAINS, [100 * mean(runs, "micro_f1") for runs in cells], "o-", label=f"decay {decay}")
        yield decay, *map(scores, cells)
    axes.set(xlabel="Threshold gain", ylabel="Micro-F1 (%)")


def alpha(sweep: Sweep, axes: Axes) -> Rows:
    """Micro-F1 by the surrogate's alpha."""
    cells = [sweep.runs(alpha=value) for value in ALPHAS]
    axes.semilogx(ALPHAS, [100 * mean(runs, "micro_f1") for runs in cells], "o-")
    axes.set(xlabel="Alpha", ylabel="Micro-F1 (%)")
    yield "Alpha", *ALPHAS
    yield "Micro-F1", *map(scores, cells)


def cost(sweep: Sweep, axes: Axes) -> Rows:
    """Non-zero parameters, and seconds for an epoch with its validation."""
    yield "Preset", "Parameters", "Seconds an epoch"
    for preset in sweep.presets:
        parameters, seconds = (mean(sweep.runs(preset), key) for key in ("parameters", "epoch_seconds"))
        axes.plot(parameters, seconds, "o", label=preset)
        yield preset, f"{parameters:,.0f}", f"{seconds:.2f}"
    axes.set(xlabel="Parameters", ylabel="Seconds an epoch")


def firing(sweep: Sweep, axes: Axes) -> Rows:
    """Measure each layer's firing rate at each step."""
    rates = 100 * mean(sweep.runs(), "rate_by_step")
    names = [f"Layer {layer}" for layer in range(1, len(rates) + 1)]
    axes.plot(rates.T, ".-", label=names)
    axes.set(xlabel="Step", ylabel="Firing rate (%)")
    yield "Step", *names
    yield from ((step, *(f"{rate:.1f}" for rate in by_layer)) for step, by_layer in enumerate(rates.T))


def energy(sweep: Sweep, axes: Axes) -> Rows:
    """Accuracy against operations and estimated energy."""
    yield "Preset", "Micro-F1", "Operations per node", "Graded", "Energy, 45 nm int8 (estimated)", "For features"
    for preset in sweep.presets:
        runs = sweep.runs(preset)
        operations, nanojoules = mean(runs, "operations"), mean(runs, "int8_pj") / 1e3
        axes.semilogx(nanojoules, 100 * mean(runs, "micro_f1"), "o", label=preset)
        yield (
            preset,
            scores(runs),
            f"{operations:,.0f}",
            f"{mean(runs, 'graded') / operations:.0%}",
            f"{nanojoules:,.1f} nJ",
            f"{mean(runs, 'feature_operations'):,.0f}",
        )
    axes.set(xlabel="Estimated energy per node, 45 nm int8 (nJ)", ylabel="Micro-F1 (%)")


EXPERIMENTS = {experiment.__name__: experiment for experiment in (table, thresholds, alpha, cost, firing, energy)}


def main() -> None:
    listing = "\n".join(f"{name:<11} {experiment.__doc__}" for name, experiment in EXPERIMENTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("data", type=Path)
    parser.add_argument("--presets", nargs="+", choices=["default", *PRESETS], default=["default", *PRESETS])
    parser.add_argument("--ratios", nargs="+", type=float, default=[0.4, 0.6, 0.8])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--options", type=json.loads, default={}, help="more of spikeloom.train's, as JSON")
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    sweep = Sweep(
        given.data, given.out / "trials.jsonl", given.presets, given.ratios, range(given.seeds), given.options
    )
    figure = Figure((5.5, 4), layout="constrained")
    axes = figure.subplots()
    header, *rows = EXPERIMENTS[given.experiment](sweep, axes)
    text = "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in (header, ["---"] * len(header), *rows))
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(given.out / f"{given.experiment}.svg", metadata={"Date": None})
    (given.out / f"{given.experiment}.md").write_text(text, encoding="utf-8")
    print(text, end="")


if __name__ == "__main__":
    main()
