"""The `simulate` command, which measures the integer network's scores, firing and operations."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from spikeloom.base.errors import CheckFailedError, InputError
from spikeloom.base.progress import log, progress
from spikeloom.commands.converting import open_converted
from spikeloom.conversion.network import Network
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.stage import SparseProduct
from spikeloom.reporting.activity import Activity
from spikeloom.reporting.energy import SANA_FE, estimate_energy, price
from spikeloom.reporting.examples import look_closely
from spikeloom.runs.folder import PathLike, Run
from spikeloom.runs.results import SimulationResult
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.sim.backends import BACKENDS, NATIVE
from spikeloom.sim.backends.backend import Backend
from spikeloom.sim.executor import classify, covering, execute, native_runners, run_batch
from spikeloom.sim.supervisor import keeping_lava
from spikeloom.sim.verification import Comparison


def simulate(
    run: PathLike,
    *,
    backend: str = "native",
    nodes: int | None = None,
    aggregate_on_lava: bool = False,
    lava_python: str | None = None,
) -> Summary:
    """Score the test data with the integer network, and count its firing and operations.

    Args:
        backend: native, lava, lava-stock, c, sana-fe, or one that was added. sana-fe also estimates time and energy.
        nodes: How many test nodes. Default: all, or 256 on lava-stock and sana-fe. GSAT always runs on every node.
        aggregate_on_lava: For GSAT, aggregate in Lava too, through sparse synapses.
        lava_python: Another interpreter in which to run Lava.
    """
    chosen = BACKENDS[backend]
    chosen.require_installed(lava_python)
    opened = open_converted(run)
    count = chosen.default_nodes(opened.network) if nodes is None else nodes
    simulate_run(opened, chosen, count, lava_python, aggregate_on_lava)
    return summarise(opened)


@keeping_lava()
def simulate_run(
    run: Run, backend: Backend = NATIVE, count: int | None = None, python: str | None = None, aggregates: bool = False
) -> None:
    network = run.network
    source = run.data.whole
    nodes = run.test_nodes(count)
    extents = classify(network, source, nodes)[1]  # a back end may show only spikes, not potentials
    samples, places = covering(network, source, nodes)
    product = sparse_product(network, backend, python) if aggregates else None
    activity = Activity(network)
    comparison = Comparison(network, source.ids)
    native = native_runners(network) if backend.models_a_chip else {}
    logits = []
    with (
        backend.open(network, len(samples), python) as runners,
        progress(f"Simulating on {backend.name}", len(samples)) as bar,
    ):
        for batch in execute(network, source, samples, runners, product):
            activity.add(batch)
            if backend.models_a_chip:
                comparison.add(run_batch(network, source, native, batch.nodes), batch)
            logits.append(batch.logits)
            bar.advance(len(batch.nodes))
    scores = run.task.scores(run.data, nodes, np.concatenate(logits)[places] * network.scale)
    if scores and len(nodes) == len(run.data.split.test):
        scores |= run.task.further_scores(run.data, network)
    result: SimulationResult = {
        "backend": backend.name,
        "nodes": len(nodes),
        "samples": len(samples),
        "scores": scores,
        "range_violations": count_violations(extents),
        "ranges": _ranges(network, extents),
        "firing": activity.firing(),
        "energy": estimate_energy(activity.operations()) | {"feature_ops_per_node": sum(run.data.feature_operations())},
        "attention": activity.attention(),
        "examples": look_closely(network, source, nodes),
    }
    if problem := range_problem(network, extents):
        log.warning("Warning: %s", problem)
    run.save_result("simulation", result)
    if backend.models_a_chip:
        own = price(result["energy"]["work_per_node"] | {"messages": activity.messages()}, SANA_FE) * 1e-12
        found = {"backend": backend.name, "nodes": len(nodes), "check": comparison.to_json(), "own_joules": own}
        run.save_result("estimate", found | backend.estimate(runners.values())._asdict(), bool(comparison.problem))
        if comparison.problem:
            raise CheckFailedError(f"{backend.name}: {comparison.problem}", summarise(run))


def sparse_product(network: Network, backend: Backend, python: str | None) -> SparseProduct:
    """Return the back end's sparse product, for `--aggregate-on-lava`."""
    product = backend.sparse_product(python)
    if product is None or not any(stage.sums_over_edges for stage in network.stages):
        raise InputError("--aggregate-on-lava needs a run of --model gsat, and --backend lava or lava-stock")
    return product


def count_violations(extents: Mapping[str, Extent]) -> int:
    return sum(extent.violations for extent in extents.values())


def range_problem(network: Network, extents: Mapping[str, Extent]) -> str | None:
    for stage, population in network.populations():
        if extents[population.name].violations:
            return (
                f"{count_violations(extents):,} currents are outside the chip's range: {population.name} reaches "
                f"{extents[population.name].peak:,}, above its limit {stage.limit(population):,}. Calibration saw "
                "no such input; train on data that includes them, or with more --weight-decay"
            )
    return None


def _ranges(network: Network, extents: Mapping[str, Extent]) -> list[dict[str, Any]]:
    return [
        {"population": population.name, "unit": population.unit, "limit": stage.limit(population)}
        | vars(extents[population.name])
        | {"largest_weights": [{"mantissa": p.largest, "exponent": p.exponent} for p in population.projections]}
        for stage, population in network.populations()
    ]
