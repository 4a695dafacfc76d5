"""Formats the table of `profile`."""

from collections.abc import Iterator, Mapping
from typing import Any

from spikeloom.base.units import example_nouns, percent
from spikeloom.cli.lines import line

_ROWS = {
    "neurons": "Neurons",
    "float_spikes": "Float spikes",
    "integer_spikes": "Integer spikes",
    "count_error": "Error in counts",
    "moved_share": "At another step",
    "silenced": "Silenced",
    "woken": "Woken",
    "weight_error": "Weights' error",
    "zeroed_share": "Rounded to zero",
    "scale": "Scale",
    "range_used": "Range used",
}


def profile_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """Format a column for each layer."""
    fidelity = summary["fidelity"]
    yield from (line("Warning", warning) for warning in summary["data"]["warnings"])
    nouns = example_nouns(summary["data"])[fidelity["nodes"] != 1]
    yield line("Compared", f"the float model and the integer network on {fidelity['nodes']:,} test {nouns}")
    if fidelity["trained_quantized"]:
        yield line("Note", "it trained with its rounding, so the integer network is the scored one")
    heads = [f"{layer['layer']}: {layer['name']}" for layer in fidelity["layers"]]
    rows = {title: [_cell(layer[key]) for layer in fidelity["layers"]] for key, title in _ROWS.items()}
    for title, cells in ({"Layer": heads} | rows).items():
        yield f"{title:<16}" + "".join(
            cell.rjust(max(len(head), 11) + 2) for cell, head in zip(cells, heads, strict=True)
        )
    yield line("Run", summary["run"])


def _cell(value: float | list[int] | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return percent(value)
    return f"{len(value) if isinstance(value, list) else value:,}"
