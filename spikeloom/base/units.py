"""Figures as people read them."""

from collections.abc import Mapping
from typing import Any


def percent(share: float, decimals: int = 1) -> str:
    """A share that is neither none nor all never rounds to either."""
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
    """As they are typed. An option that is off has no flag."""
    words = []
    for name, value in options.items():
        if value is not None and value is not False:
            words.append(f"--{name.replace('_', '-')}")
            if value is not True:
                words.append(",".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
    return " ".join(words)


def import_text(found: Mapping[str, Any]) -> str:
    """How far an imported network is from its original. Up to format version 5, only the outputs were compared."""
    accuracy = "" if found["accuracy"] is None else f", whose accuracy is {found['accuracy']:.4f}"
    text = (
        f"summed over the steps, the integer outputs are {percent(found['output_error'])} away from our own reading "
        f"of the file in float{accuracy}; {found['changed']:,} of {found['samples']:,} answers differ"
    )
    if "spike_error" in found:
        text += f", and step by step so do {percent(found['spike_error'])} of the spikes"
    if found.get("library_error") is None:
        return f"{text}. That cannot show a wrong time step or reset; import-nir --outputs can"
    return (
        f"the integer outputs are {percent(found['library_error'])} away from the library's own; "
        f"{found['library_changed']:,} of {found['samples']:,} answers differ. Also, {text}"
    )


def plural(noun: str) -> str:
    return f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"


def example_nouns(data: Mapping[str, Any]) -> tuple[str, str]:
    """What a run with this `data` scores one at a time, and its plural."""
    noun = data.get("example", "node")
    return noun, plural(noun)


def size_text(data: Mapping[str, Any]) -> str:
    if "snapshots" not in data:
        classes = ", {classes:,} classes, {labelled:,} labelled" if data["classes"] else ""
        return ("{nodes:,} nodes, {events:,} events" + classes).format(**data)
    text = "{nodes:,} nodes, {events:,} events, {snapshots:,} snapshots, {classes:,} classes, {labelled:,} labelled"
    return text.format(**data).replace(" 1 snapshots", " 1 snapshot")
