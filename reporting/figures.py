"""The report's plots, each as an SVG image. No text of the user's enters them."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from spikeloom.reporting.colours import BLUE, GREY, ORANGE
from spikeloom.reporting.search_plot import draw_search

_MAX_CURVES = 6
_STYLE: Any = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.hashsalt": "spikeloom",
}


def draw_figures(details: Mapping[str, Any], metric: str, title: str) -> dict[str, str]:
    """Draw the plots that the run has data for, as data URLs by name. `metric` is the score that picked the epoch."""
    jobs: dict[str, Any] = {}
    if training := details.get("training"):
        jobs["loss"] = _curve, training, "loss", "Training loss"
        jobs["validation"] = _curve, training, f"validation_{metric}", f"{title} on validation data"
    if simulation := details.get("simulation"):
        jobs["firing"] = _firing, simulation["firing"]["layers"]
        jobs["raster"] = _raster, simulation["examples"]["raster"]
        jobs["threshold"] = _threshold, simulation["examples"]["raster"]
        jobs["ranges"] = _ranges, simulation["ranges"], simulation["examples"]["spreads"]
        classes = (simulation["scores"] or {}).get("by_class", {})
        if curves := [row for row in classes.values() if row.get("curve")]:
            jobs["precision_recall"] = _precision_recall, curves[:_MAX_CURVES]
    with matplotlib.rc_context(_STYLE):
        images = {name: _image(*job) for name, job in jobs.items()}
        if details.get("search"):
            images["search"] = _image(draw_search, details, metric, title, size=(9.6, 4.2))
    return images


def _image(draw: Any, *arguments: Any, size: tuple[float, float] = (4.8, 2.9)) -> str:
    figure, svg = Figure(size, layout="constrained"), io.BytesIO()
    draw(figure.subplots(), *arguments)
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _label(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if count := len(axes.get_legend_handles_labels()[0]):
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=min(count, 3), borderaxespad=0, columnspacing=1)


def _curve(axes: Axes, training: Mapping[str, Any], key: str, title: str) -> None:
    values = {number: epoch[key] for number, epoch in enumerate(training["epochs"], 1) if key in epoch}
    best = training["best_epoch"]
    axes.plot(list(values), list(values.values()), color=BLUE)
    axes.plot(best, values[best], "o", color=ORANGE, label="Epoch kept")
    _label(axes, "Epoch", title)


def _precision_recall(axes: Axes, classes: Sequence[Mapping[str, Any]]) -> None:
    for number, row in enumerate(classes, 1):
        recalls = np.linspace(0, 1, len(row["curve"]))
        (line,) = axes.plot(recalls, row["curve"], label=str(number) if len(classes) > 1 else None)
        axes.plot(row["recall"], row["precision"], "o", color=line.get_color())
    _label(axes, "Recall", "Precision")
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(5))


def _firing(axes: Axes, layers: Sequence[Mapping[str, Any]]) -> None:
    for layer in layers:
        axes.plot(layer["rate_by_step"], marker=".", label=f"Layer {layer['layer']}")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _label(axes, "Step", "Firing rate")


def _raster(axes: Axes, raster: Mapping[str, Any]) -> None:
    for neuron, steps in enumerate(raster["spike_steps"]):
        axes.plot(
            steps, [neuron] * len(steps), "s", markersize=2.2, color=ORANGE if neuron == raster["neuron"] else BLUE
        )
    axes.set_xlim(-1, len(raster["threshold"]))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    _label(axes, "Step", "Neuron")


def _threshold(axes: Axes, raster: Mapping[str, Any]) -> None:
    fired = raster["spike_steps"][raster["neuron"]]
    axes.plot(raster["potential"], color=BLUE, label="Potential")
    axes.plot(raster["threshold"], color="black", linestyle="--", drawstyle="steps-mid", label="Threshold")
    axes.plot(fired, np.array(raster["potential"])[fired], "o", markersize=4, color=ORANGE, label="Spike")
    axes.set_xlim(-1, len(raster["threshold"]))
    _label(axes, "Step", "Value")


def _ranges(axes: Axes, ranges: Sequence[Mapping[str, Any]], spreads: Mapping[str, Sequence[float]]) -> None:
    names, limits = [row["population"] for row in ranges], np.array([row["limit"] for row in ranges])
    seen = np.array([(row["low"], row["high"]) for row in ranges]).T / limits
    for (low, high), colour, label in (
        (seen, GREY, "All values"),
        (np.array([spreads[name] for name in names]).T / limits, BLUE, "Middle 98%"),
    ):
        axes.barh(names, high - low, 0.5, left=low, color=colour, label=label)
    axes.axvline(-1, color=ORANGE, label="Limit")
    axes.axvline(1, color=ORANGE)
    axes.invert_yaxis()
    _label(axes, "Potential, as a share of its limit", "")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
