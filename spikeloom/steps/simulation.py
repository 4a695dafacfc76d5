"""`simulate`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.progress import log, progress
from spikeloom.conversion.network import Network
from spikeloom.conversion.ranges import Extent
from spikeloom.reporting.activity import Activity
from spikeloom.reporting.energy import estimate_energy
from spikeloom.reporting.examples import look_closely
from spikeloom.reporting.scores import score
from spikeloom.runs.folder import PathLike, Run
from spikeloom.runs.summary import Summary, summarise
from spikeloom.sim.backends import default_nodes, lava_synapses, open_backends, require_backend
from spikeloom.sim.executor import classify, covering, execute
from spikeloom.steps.converting import open_converted


def simulate(
    run: PathLike,
    *,
    backend: str = "native",
    nodes: int | None = None,
    aggregate_on_lava: bool = False,
    lava_python: str | None = None,
) -> Summary:
    """Score the test nodes with the integer network, and count its firing and operations.

    Args:
        backend: native, lava or lava-stock.
        nodes: How many test nodes. Default: all, or 256 on lava-stock. GSAT always runs on every node.
        aggregate_on_lava: For GSAT, aggregate in Lava too, through sparse synapses.
        lava_python: Another interpreter in which to run Lava.
    """
    require_backend(backend, lava_python)
    opened = open_converted(run)
    count = default_nodes(opened.network, backend) if nodes is None else nodes
    simulate_run(opened, backend, count, lava_python, aggregate_on_lava)
    return summarise(opened)


def simulate_run(
    run: Run, backend: str = "native", count: int | None = None, python: str | None = None, aggregates: bool = False
) -> None:
    network, source, nodes = run.network, run.data.source, run.test_nodes(count)
    extents = classify(network, source, nodes)[1]  # Lava's ports show spikes, not potentials
    samples, places = covering(network, source, nodes)
    synapses = lava_synapses(network, backend, aggregates, python)
    activity, predicted = Activity(network, source), []
    with (
        open_backends(backend, network, len(samples), python) as backends,
        progress(f"Simulating on {backend}", len(samples)) as bar,
    ):
        for batch in execute(network, source, samples, backends, synapses):
            activity.add(batch)
            predicted.append(batch.logits.argmax(1))
            bar.advance(len(batch.nodes))
    result = {
        "backend": backend,
        "nodes": len(nodes),
        "samples": len(samples),
        "scores": score_run(run, nodes, np.concatenate(predicted)[places]),
        "range_violations": count_violations(extents),
        "ranges": _ranges(network, extents),
        "firing": activity.firing(),
        "energy": estimate_energy(activity.operations(aggregates)),
        "attention": activity.attention(),
        "examples": look_closely(network, source, nodes),
    }
    if problem := range_problem(network, extents):
        log.warning("Warning: %s", problem)
    run.save_result("simulation", result)


def score_run(run: Run, nodes: Array, predicted: Array) -> dict[str, Any] | None:
    labels = run.data.labels
    return score(labels[nodes], predicted, run.manifest["classes"]) if len(labels) else None


def count_violations(extents: Mapping[str, Extent]) -> int:
    return sum(extent.violations for extent in extents.values())


def range_problem(network: Network, extents: Mapping[str, Extent]) -> str | None:
    for stage, population in network.populations():
        if extents[population.name].violations:
            return (
                f"{count_violations(extents):,} currents are outside the chip's range: {population.name} reaches "
                f"{extents[population.name].peak:,}, above its limit {stage.limit(population):,}. Calibration saw "
                "no such nodes; train on data that includes them, or with more --weight-decay"
            )
    return None


def _ranges(network: Network, extents: Mapping[str, Extent]) -> list[dict[str, Any]]:
    return [
        {"population": population.name, "unit": population.unit, "limit": stage.limit(population)}
        | vars(extents[population.name])
        | {
            "largest_weights": [
                {"mantissa": int(np.abs(p.weights.astype(int)).max()), "exponent": p.exponent}
                for p in population.projections
            ]
        }
        for stage, population in network.populations()
    ]
