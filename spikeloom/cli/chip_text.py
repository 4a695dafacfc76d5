"""Formats the parts of a summary that are about the chip."""

from collections.abc import Iterator, Mapping
from typing import Any

from spikeloom.base.units import energy_text, plural, seconds_text
from spikeloom.cli.lines import differences, line

_DEPLOYMENTS = {"dry_run": "Dry run", "loihi": "Loihi 2"}


def fit_text(fit: Mapping[str, Any]) -> str:
    if not fit["fits"]:
        return f"does not fit: {fit['problem']}"
    sample, on_a_chip = fit["sample"], fit["trees_per_chip"]
    cores = "1 core" if fit["cores"] == 1 else f"{fit['cores']:,} cores"
    return (
        f"{cores} for one {sample}, {on_a_chip:,} {sample if on_a_chip == 1 else plural(sample)} on a chip (estimated)"
    )


def estimate_lines(estimate: Mapping[str, Any], host_fed: Mapping[str, Any] | None, noun: str) -> Iterator[str]:
    yield line("Verify", f"{estimate['backend']}: {differences(estimate['check'], noun)}")
    total, dynamic = (energy_text(estimate[f"{kind}_joules_per_node"] * 1e12) for kind in ("total", "dynamic"))
    rate = f"{plural(noun)} a second"
    speed = f"latency {seconds_text(estimate['latency_seconds'])}, {estimate['nodes_per_second']:,.0f} {rate}"
    source = f"estimated by {estimate['backend']} for {estimate['chip']}"
    yield line("On chip", f"{speed}, {total} per {noun} with idle power and {dynamic} without ({source})")
    if host_fed:
        slowest, fastest = host_fed["nodes_per_second_range"]
        energy = " to ".join(energy_text(joules * 1e12) for joules in host_fed["joules_per_node_range"])
        yield line("Host-fed", f"{slowest:,.2f} to {fastest:,.0f} {rate}, {energy} per {noun} (estimated for Loihi 2)")


def deployment_lines(deployments: Mapping[str, Any], noun: str) -> Iterator[str]:
    for name, title in _DEPLOYMENTS.items():
        if name in deployments:
            check = deployments[name]["simulator"]
            yield line(title, f"{differences(check, noun)}; changed predictions: {check['changed_predictions']:,}")
    on_chip = deployments.get("loihi", {})
    if layers := on_chip.get("layers"):
        yield line("Layers", f"{differences(layers, noun)}, with every layer read from the chip")
    for title, key in ("with the input held on the chip", "measured_held"), ("fed from the host", "measured"):
        if measured := on_chip.get(key):
            joules, seconds = measured["total_joules_per_node"], measured["seconds_per_node"]
            energy = "no power reading" if joules is None else energy_text(joules * 1e12)
            time = "no time" if seconds is None else seconds_text(seconds)
            yield line("Measured", f"{energy} and {time} per {noun}, {title}")


def doctor_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    for name, status in (summary["backends"] | summary["extras"]).items():
        present = "works" if name in summary["backends"] and name != "loihi" else "installed"
        yield line(name, present if status["available"] else f"not available: {status['remedy']}")
    for name, probe in summary.get("chip", {}).items():
        yield line(name, f"{'holds' if probe['holds'] else 'DOES NOT HOLD'}: {probe['assumption']}")
        if not probe["holds"]:
            yield line("", f"{probe['found']}. {probe['remedy']}")
