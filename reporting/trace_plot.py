"""Plots float beside integer spikes, potentials and thresholds."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from spikeloom.base.arrays import Array
from spikeloom.reporting.colours import BLUE, ORANGE

MAX_EXAMPLES, MAX_NEURONS = 3, 6

_STYLES = {"float": (BLUE, 2.2, -0.18), "integer": (ORANGE, 1.0, 0.18)}  # colour, line width, place in a raster's row


def draw_traces(arrays: Mapping[str, Array], examples: Sequence[str], neurons: Sequence[int], title: str) -> Figure:
    """Draw a column for each of the first examples: a raster of all the neurons, and the first neurons' potentials."""
    examples, shown = examples[:MAX_EXAMPLES], neurons[:MAX_NEURONS]
    heights = [min(1 + 0.1 * len(neurons), 5), *[1.5] * len(shown)]
    figure = Figure((max(5.0 * len(examples), 9), sum(heights) + 1.4), layout="constrained")
    grid = figure.subplots(len(heights), len(examples), sharex=True, squeeze=False, height_ratios=heights)
    for column, (example, (raster, *rows)) in enumerate(zip(examples, grid.T, strict=True)):
        _raster(raster, {name: values[:, column] for name, values in arrays.items()}, neurons)
        raster.set_title(example, parse_math=False)
        for place, (axes, neuron) in enumerate(zip(rows, shown, strict=True)):
            _potentials(axes, {name: values[:, column, place] for name, values in arrays.items()})
            axes.set_ylabel(f"Neuron {neuron}")
        rows[-1].set_xlabel("Step")
        rows[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.suptitle(title, parse_math=False)
    figure.legend(*grid[1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _raster(axes: Axes, arrays: Mapping[str, Array], neurons: Sequence[int]) -> None:
    for kind, (colour, _, shift) in _STYLES.items():
        steps, rows = np.nonzero(arrays[f"{kind}_spike"])
        axes.vlines(steps, rows + shift - 0.16, rows + shift + 0.16, colour)
    axes.set(ylim=(len(neurons) - 0.5, -0.5), ylabel="Spikes of neuron")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(
        FuncFormatter(lambda row, _: str(neurons[int(row)]) if 0 <= row < len(neurons) else "")
    )


def _potentials(axes: Axes, arrays: Mapping[str, Array]) -> None:
    for kind, (colour, width, _) in _STYLES.items():
        potential, fired = arrays[f"{kind}_potential"], np.flatnonzero(arrays[f"{kind}_spike"])
        axes.plot(potential, color=colour, linewidth=width, label=f"{kind.title()} potential")
        axes.plot(
            arrays[f"{kind}_threshold"], "--", color=colour, linewidth=width / 2, label=f"{kind.title()} threshold"
        )
        axes.plot(fired, potential[fired], "o", color=colour, markersize=2 + 1.5 * width)
