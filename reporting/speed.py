"""This computer's measured time for an example, beside the chip's, and which of them is faster."""

import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.threads import thread_count
from spikeloom.base.units import seconds_text
from spikeloom.conversion.network import Network
from spikeloom.graphs.source import NetworkInputs
from spikeloom.loihi_runtime.published import (
    FASTEST_TICK_SECONDS,
    HELD_STATIC_WATTS,
    HELD_TICK_SECONDS,
    SLOWEST_TICK_SECONDS,
)
from spikeloom.sim.executor import classify, execute, joined, native_runners, run_batch

_SECONDS = 0.1  # for each of the two timings, unless the fewest calls take longer
_FEWEST_CALLS = 3
_MAX_BATCH = 4_096
_WAYS = {"single": "One at a time", "batched": "In batches"}
_PLACES = {"held": "with its input held on it", "fed": "fed from the host"}


def time_computer(network: Network, source: NetworkInputs, nodes: Array) -> dict[str, Any]:
    """Return the native engine's median seconds for an example, once it is warm, with all the host's stages."""
    single, runners = None, native_runners(network)
    if not network.reads_whole_graph:
        single = _median_seconds(lambda call: run_batch(network, source, runners, nodes[[call % len(nodes)]]))
        nodes = nodes[: int(np.clip(4 * _SECONDS / single, 2 * thread_count(), _MAX_BATCH))]
    batch = len(source.ids) if network.reads_whole_graph else len(np.unique(nodes))

    def run_all(_: int) -> object:
        if network.chain and network.chain.neurons.has_traces:  # `classify` would arrange the weights anew
            return joined(execute(network, source, nodes, runners))
        return classify(network, source, nodes)

    batched = _median_seconds(run_all) / batch
    return {"processor": _processor(), "threads": thread_count(), "batch": batch, "single": single, "batched": batched}


def compare_speed(computer: Mapping[str, Any], details: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `computer`, the `chip`'s rows of seconds and joules for an example, and the `verdict` in words."""
    rows = _measured_rows(details["loihi"]) + _estimated_rows(details)
    sentences = [_sentence(way, computer[way], rows) for way in _WAYS if computer[way]]
    return {"computer": computer, "chip": rows, "verdict": " ".join(sentences)}


def _row(
    place: str, title: str, single: float | None, batched: float, joules: float | None, is_measured: bool = False
) -> dict[str, Any]:
    figures = {"single": single, "batched": batched, "joules": joules}
    return {"place": place, "title": title, "is_measured": is_measured, **figures}


def _measured_rows(loihi: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    kinds = ("held", "Loihi 2, input held", "measured_held"), ("fed", "Loihi 2, host-fed", "measured")
    return [
        _row(place, title, None, found["seconds_per_node"], found["total_joules_per_node"], is_measured=True)
        for place, title, key in kinds
        if (found := (loihi or {}).get(key)) and found["seconds_per_node"]
    ]


def _estimated_rows(details: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One copy of the network takes an example in each cycle, and a full chip one for each of its copies."""
    if not details["host_fed"]:
        return []
    ticks, copies = details["fit"]["ticks_per_cycle"], details["fit"]["trees_per_chip"]
    if estimate := details["estimate"]:
        title, cycle = (
            f"{estimate['chip']}, input held, by {estimate['backend']}",
            copies / estimate["nodes_per_second"],
        )
        joules = estimate["total_joules_per_node"]
    else:
        title, cycle = "Loihi 2, input held", ticks * HELD_TICK_SECONDS
        joules = details["simulation"]["energy"]["estimated_pj_per_node"]["loihi1"] * 1e-12
        joules += HELD_STATIC_WATTS * cycle / copies
    ends = ("best", "worst"), (FASTEST_TICK_SECONDS, SLOWEST_TICK_SECONDS), details["host_fed"]["joules_per_node_range"]
    return [_row("held", title, cycle, cycle / copies, joules)] + [
        _row("fed", f"Loihi 2, host-fed, at {end}", ticks * tick, ticks * tick / copies, fed_joules)
        for end, tick, fed_joules in zip(*ends, strict=True)
    ]


def _sentence(way: str, own: float, rows: list[dict[str, Any]]) -> str:
    """Compare one way of running. A measurement on a chip takes the place of the estimates."""
    clauses = []
    for place, words in _PLACES.items():
        if known := [row for row in rows if row["place"] == place and row[way]]:
            is_measured = known[0]["is_measured"]
            ratios = [row[way] / own for row in known if row["is_measured"] == is_measured]
            clauses.append(
                f"{_compared(min(ratios), max(ratios))} {words} ({'measured' if is_measured else 'estimated'})"
            )
    chip = f" The chip is {', and '.join(clauses)}." if clauses else ""
    return f"{_WAYS[way]}, this computer takes {seconds_text(own)} for each (measured).{chip}"


def _compared(least: float, most: float) -> str:
    """Put a range of the chip's time over the computer's into words."""
    if least < 1 < most:
        return f"between {_times(1 / least)} times faster and {_times(most)} times slower"
    factors, word = ((least, most), "slower") if least >= 1 else ((1 / most, 1 / least), "faster")
    text = " to ".join(dict.fromkeys(map(_times, factors)))
    return "about as fast" if text == "1" else f"{text} times {word}"


def _times(factor: float) -> str:
    return f"{float(f'{factor:.2g}'):,.12g}"


def _median_seconds(call: Callable[[int], object]) -> float:
    call(0)
    times: list[float] = []
    total = 0.0
    while len(times) < _FEWEST_CALLS or total < _SECONDS:
        start = time.perf_counter()
        call(len(times))
        times.append(time.perf_counter() - start)
        total += times[-1]
    return statistics.median(times)


def _processor() -> str:
    with suppress(OSError):
        if name := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return name[1]
    return platform.processor() or platform.machine()
