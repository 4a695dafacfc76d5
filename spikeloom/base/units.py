"""Formatting figures for messages and the report."""

from collections.abc import Mapping
from typing import Any

_COUNTED = {
    "snapshots": {"nodes": "node", "events": "event", "snapshots": "snapshot"},
    "events": {"nodes": "node", "events": "event"},
    "samples": {"samples": "sample", "steps": "time step"},
}


def percent(share: float, decimals: int = 1) -> str:
    """Format a share. One that is neither none nor all never rounds to either."""
    text, least = f"{share:.{decimals}%}", 10 ** -(decimals + 2)
    if 0 < share < least / 2:
        return f"under {least:.{decimals}%}"
    return f"over {1 - least:.{decimals}%}" if 1 - least / 2 <= share < 1 else text


def _prefixed(value: float, unit: str) -> str:
    value = float(f"{value:.3g}")
    for prefix, size in ("", 1.0), ("m", 1e-3), ("µ", 1e-6), ("n", 1e-9):
        if abs(value) >= size:
            return f"{value / size:.3g} {prefix}{unit}"
    return f"{value / 1e-12:.3g} p{unit}"


def energy_text(pj: float) -> str:
    return _prefixed(pj * 1e-12, "J")


def seconds_text(seconds: float) -> str:
    return _prefixed(seconds, "s")


def flags_text(options: Mapping[str, Any]) -> str:
    """Write options as command-line flags. An option that is off has no flag."""
    words = []
    for name, value in options.items():
        if value is not None and value is not False:
            words.append(f"--{name.replace('_', '-')}")
            if value is not True:
                words.append(",".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
    return " ".join(words)


def import_text(found: Mapping[str, Any]) -> str:
    """Say how far an imported network is from its original."""
    accuracy = "" if found["accuracy"] is None else f", whose accuracy is {found['accuracy']:.4f}"
    text = (
        f"summed over the steps, the integer outputs are {percent(found['output_error'])} away from our own reading "
        f"of the file in float{accuracy}; {found['changed']:,} of {found['samples']:,} answers differ"
    )
    if found["spike_error"] is not None:  # first, since a sum hides a spike that comes at another step
        text = f"step by step, {percent(found['spike_error'])} of the spikes are lost, added or moved; {text}"
    if found["library_error"] is None:
        return f"{text}. That cannot show a wrong time step or reset; import-nir --outputs can"
    steps = found["library_step_error"]
    stepwise = "" if steps is None else f"{percent(steps)} away step by step, and "
    return (
        f"the integer outputs are {stepwise}in their sums {percent(found['library_error'])} away from the "
        f"library's own; {found['library_changed']:,} of {found['samples']:,} answers differ. Also, {text}"
    )


def plural(noun: str) -> str:
    return f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"


def example_nouns(data: Mapping[str, Any]) -> tuple[str, str]:
    """Return what one example of the described data is called, and the plural."""
    return data["example"], plural(data["example"])


def size_text(data: Mapping[str, Any]) -> str:
    """Say how large the described data is, in the words of its kind."""
    counted = _COUNTED.get(data["kind"]) or {plural(data["example"]): data["example"]}
    parts = [f"{data[key]:,} {noun if data[key] == 1 else plural(noun)}" for key, noun in counted.items()]
    if data["classes"]:
        parts += [f"{data['classes']:,} classes", f"{data['labelled']:,} labelled"]
    return ", ".join(parts)
