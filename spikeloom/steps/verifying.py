"""`verify`."""

from collections.abc import Mapping

from spikeloom.base.errors import CheckFailedError
from spikeloom.base.progress import log, progress
from spikeloom.conversion.lowering import MOST_SYNAPSES, count_synapses
from spikeloom.runs.folder import PathLike, Run
from spikeloom.runs.summary import Summary, summarise
from spikeloom.sim.availability import installed, lava_install_command, require_lava
from spikeloom.sim.backends import BACKENDS, default_nodes, lava_synapses, open_backends, require_backend
from spikeloom.sim.executor import classify, covering, execute, run_batch
from spikeloom.sim.graph_host import Synapses
from spikeloom.sim.reference import Reference
from spikeloom.sim.verification import Comparison
from spikeloom.steps.converting import open_converted
from spikeloom.steps.simulation import range_problem


def verify(
    run: PathLike,
    *,
    backend: str | None = None,
    nodes: int | None = None,
    aggregate_on_lava: bool = False,
    lava_python: str | None = None,
) -> Summary:
    """Compare every layer's spikes with the NumPy reference's, on the native engine and on `backend`.

    Args:
        backend: native, lava or lava-stock. Default: each that is installed.
        nodes: How many test nodes. Default: all, or 256 on lava-stock. GSAT always runs on every node.
        aggregate_on_lava: For GSAT, aggregate in Lava too, through sparse synapses.
        lava_python: Another interpreter in which to run Lava.

    Raises:
        CheckFailedError: A spike differs. The message names the first.
    """
    if backend is not None:
        require_backend(backend, lava_python)
    opened = open_converted(run)
    backends = [backend] if backend else usable_backends(opened, lava_python)
    counts = {name: default_nodes(opened.network, name) if nodes is None else nodes for name in backends}
    problems = verify_run(opened, counts, lava_python, aggregate_on_lava)
    return checked_summary(opened, problems)


def usable_backends(run: Run, python: str | None) -> list[str]:
    if python:
        require_lava(python)
    elif not installed().lava:
        log.warning("Nothing is verified on Lava, which is not installed; add it with: %s", lava_install_command())
        return ["native"]
    if any(count_synapses(stage) > MOST_SYNAPSES for stage in run.network.spiking_stages):
        log.warning("Nothing is verified on lava-stock: the network has over %s synapses", f"{MOST_SYNAPSES:,}")
        return ["lava"]
    return [name for name in BACKENDS if name != "native"]


def verify_run(run: Run, counts: Mapping[str, int | None], python: str | None, aggregates: bool = False) -> list[str]:
    """Check each back end on its count of nodes, and return what failed. The first pass checks native too."""
    problems = []
    for number, (backend, count) in enumerate(counts.items()):
        synapses = lava_synapses(run.network, backend, aggregates, python)
        for name, comparison in _compare(run, backend, count, python, synapses, with_native=not number).items():
            built = {"edge_synapses": synapses.count} if synapses and name == backend else {}
            run.save_result(f"verify-{name}", comparison.to_json() | built, is_failure=bool(comparison.problem))
            if comparison.problem:
                extents = classify(run.network, run.data.source, run.test_nodes(count))[1]
                cause = range_problem(run.network, extents)
                problems.append(f"{name}: {comparison.problem}" + (f"; {cause}" if cause else ""))
    return problems


def checked_summary(run: Run, problems: list[str]) -> Summary:
    if problems:
        raise CheckFailedError("\n".join(problems), summarise(run))
    return summarise(run)


def _compare(
    run: Run, backend: str, count: int | None, python: str | None, synapses: Synapses | None, with_native: bool
) -> dict[str, Comparison]:
    network, source = run.network, run.data.source
    nodes = covering(network, source, run.test_nodes(count))[0]
    names = dict.fromkeys(["native"] * with_native + [backend])
    comparisons = {name: Comparison(network, source.graph.ids) for name in names}
    reference = {stage: Reference(stage) for stage in network.spiking_stages}
    with (
        open_backends("native", network, len(nodes)) as native,
        open_backends(backend, network, len(nodes), python) as backends,
        progress(f"Verifying on {backend}", len(nodes)) as bar,
    ):
        for batch in execute(network, source, nodes, backends, synapses):
            expected = run_batch(network, source, reference, batch.nodes)
            for name, comparison in comparisons.items():
                found = batch if name == backend else run_batch(network, source, native, batch.nodes)
                comparison.add(expected, found, classify(network, source, batch.nodes)[0] if name == "native" else None)
            bar.advance(len(batch.nodes))
    return comparisons
