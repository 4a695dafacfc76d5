"""A search's scores against their cost."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from spikeloom.reporting.colours import BLUE, GREY, ORANGE

_BASELINE_MARKERS = "sD^vPX"


def draw_search(axes: Axes, details: Mapping[str, Any], metric: str, title: str) -> None:
    """Plot each trial's score against its operations.

    The features count where they counted in the choice, as they did not in every stored search.
    """
    search = details["search"]
    counts_features = search["counts_features"]

    def cost(operations: float, for_features: float) -> float:
        return operations + for_features if counts_features else operations

    trials = search["finished"]
    for label, colour, shown in (
        ("Trials, on validation data", BLUE, [trial for trial in trials if trial["is_within_budget"]]),
        ("Those over the budget", GREY, [trial for trial in trials if not trial["is_within_budget"]]),
        ("The chosen one", ORANGE, [trial for trial in trials if trial["is_chosen"]]),
    ):
        if shown:
            costs = [cost(trial["operations"], trial["feature_operations"]) for trial in shown]
            axes.plot(costs, [trial["score"] for trial in shown], "o", color=colour, label=label)

    if simulation := details["simulation"]:
        own = cost(simulation["energy"]["synaptic_ops_per_node"], simulation["energy"]["feature_ops_per_node"])
        axes.plot(own, simulation["scores"][metric], "*", color=ORANGE, markersize=13, label="The same, on test data")
    baselines = list(details["comparison"]["models"].values())[1:] if details["comparison"] else []
    for number, baseline in enumerate(baselines):
        label = f"{baseline['title']}, on test data"
        if spent := cost(baseline["synaptic_ops_per_node"], baseline["feature_ops_per_node"]):
            marker = _BASELINE_MARKERS[number % len(_BASELINE_MARKERS)]
            axes.plot(spent, baseline[metric], marker, color="black", fillstyle="none", label=label)
        else:  # a logarithmic axis has no place for no cost
            axes.axhline(baseline[metric], color="black", linestyle=":", linewidth=1, label=label)
    if most := search["journal"]["budget"]["max_operations"]:
        axes.axvline(most, color=ORANGE, linestyle="--", linewidth=1, label="Budget")
    features = "those for the features included" if counts_features else "without those for the features"
    axes.set(xscale="log", xlabel=f"Operations for one example, {features}", ylabel=title)
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter=EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
