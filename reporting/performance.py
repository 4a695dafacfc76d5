"""Estimates for a whole chip: latency, throughput, and energy with idle power, beside those of a host-fed run."""

from collections.abc import Mapping
from typing import Any

from spikeloom.loihi_runtime.published import (
    FASTEST_TICK_SECONDS,
    HELD_STATIC_WATTS,
    HOST_FED_WATTS,
    MIDDLE_TICK_SECONDS,
    SLOWEST_TICK_SECONDS,
)


def host_fed(fit: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Estimate the range, and its middle, for a Loihi 2 full of copies."""
    if not fit or not fit["fits"] or not fit["ticks_per_cycle"]:
        return None
    ticks = fit["ticks_per_cycle"] / fit["trees_per_chip"]
    least, middle, most = (ticks * tick for tick in (FASTEST_TICK_SECONDS, MIDDLE_TICK_SECONDS, SLOWEST_TICK_SECONDS))
    return {
        "nodes_per_second": 1 / middle,
        "joules_per_node": HOST_FED_WATTS * middle,
        "nodes_per_second_range": [1 / most, 1 / least],
        "joules_per_node_range": [HOST_FED_WATTS * least, HOST_FED_WATTS * most],
    }


def whole_chip(estimate: Mapping[str, Any] | None, fit: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Scale a back end's `estimate` for one copy up to a full chip.

    The other copies are taken not to slow it.
    """
    if not estimate:
        return None
    rate = max(fit["trees_per_chip"] if fit else 1, 1) / estimate["cycle_seconds"]
    return {name: estimate[name] for name in ("backend", "chip", "nodes", "check", "latency_seconds")} | {
        "nodes_per_second": rate,
        "dynamic_joules_per_node": estimate["dynamic_joules"],
        "own_dynamic_joules_per_node": estimate["own_joules"],
        "static_watts": HELD_STATIC_WATTS,
        "total_joules_per_node": estimate["dynamic_joules"] + HELD_STATIC_WATTS / rate,
    }
