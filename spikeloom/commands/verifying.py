"""The command `verify`, which compares the back ends' spikes with the reference's."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from spikeloom.base.errors import CheckFailedError
from spikeloom.base.progress import log, progress
from spikeloom.commands.converting import open_converted
from spikeloom.commands.simulation import range_problem, sparse_product
from spikeloom.conversion.stages.stage import SparseProduct
from spikeloom.runs.folder import PathLike, Run
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.sim.availability import require_lava
from spikeloom.sim.backends import BACKENDS, NATIVE
from spikeloom.sim.backends.backend import Backend
from spikeloom.sim.executor import classify, covering, in_batches, native_runners, run_batch
from spikeloom.sim.native_paths import NativePaths
from spikeloom.sim.reference import Reference
from spikeloom.sim.supervisor import keeping_lava
from spikeloom.sim.verification import Comparison


def verify(
    run: PathLike,
    *,
    backend: str | None = None,
    nodes: int | None = None,
    aggregate_on_lava: bool = False,
    lava_python: str | None = None,
) -> Summary:
    """Compare every layer's spikes with the NumPy reference's, on the native engine and on `backend`.

    The native engine is checked on every path that `simulate`, `predict` and a live stream can take.

    Args:
        backend: native, lava, lava-stock, c, or one that was added. Default: those of Lava.
        nodes: How many test nodes. Default: all, or 256 on lava-stock. GSAT always runs on every node.
        aggregate_on_lava: For GSAT, aggregate in Lava too, through sparse synapses.
        lava_python: Another interpreter in which to run Lava.

    Raises:
        CheckFailedError: A spike, a logit or a range of currents differs. The message names the first.
    """
    if backend is not None:
        BACKENDS[backend].require_installed(lava_python)
    opened = open_converted(run)
    backends = [BACKENDS[backend]] if backend else usable_backends(opened, lava_python)
    counts = {chosen: chosen.default_nodes(opened.network) if nodes is None else nodes for chosen in backends}
    problems = verify_run(opened, counts, lava_python, aggregate_on_lava)
    if problems:
        raise CheckFailedError("\n".join(problems), summarise(opened))
    return summarise(opened)


def usable_backends(run: Run, python: str | None) -> list[Backend]:
    """Return the back ends that can run this network here.

    The native engine is checked beside the first of them, so it is listed only if it is alone.
    """
    if python:
        require_lava(python)
    usable = []
    for backend in BACKENDS:
        if not backend.is_verified_unasked:
            continue
        if obstacle := backend.missing(python) or backend.refusal(run.network):
            log.warning("Nothing is verified on %s: %s", backend.name, obstacle)
        elif backend is not NATIVE:
            usable.append(backend)
    return usable or [NATIVE]


@keeping_lava()
def verify_run(
    run: Run, counts: Mapping[Backend, int | None], python: str | None, aggregates: bool = False
) -> list[str]:
    """Check each back end on its count of nodes, and return what failed. The first pass checks native too."""
    problems = []
    for number, (backend, count) in enumerate(counts.items()):
        product = sparse_product(run.network, backend, python) if aggregates else None
        for checked, comparison in _compare(run, backend, count, python, product, with_native=not number).items():
            result = comparison.to_json()
            if product and checked is backend:
                result["edge_synapses"] = product.synapses
            run.save_result(f"verify-{checked.name}", result, is_failure=bool(comparison.problem))
            if comparison.problem:
                extents = classify(run.network, run.data.whole, run.test_nodes(count))[1]
                findings = filter(None, [comparison.problem, range_problem(run.network, extents)])
                problems.append(f"{checked.name}: {'; '.join(findings)}")
    return problems


def _compare(
    run: Run, backend: Backend, count: int | None, python: str | None, product: SparseProduct | None, with_native: bool
) -> dict[Backend, Comparison]:
    network = run.network
    source = run.data.whole
    nodes = covering(network, source, run.test_nodes(count))[0]
    checked: list[Backend] = [NATIVE, backend] if with_native else [backend]
    comparisons = {each: Comparison(network, source.ids) for each in checked}
    reference = {stage: Reference(stage) for stage in network.spiking_stages}
    native = native_runners(network)
    paths = NativePaths(network, source, nodes) if NATIVE in checked else None
    done = 0
    with (
        threadpool_limits(1, "blas"),  # its idle threads would spin on the cores that the back end uses
        ThreadPoolExecutor(1) as aside,
        backend.open(network, len(nodes), python) as runners,
        progress(f"Verifying on {backend.name}", len(nodes)) as bar,
    ):
        for part in in_batches(network, nodes, runners):
            expected = aside.submit(run_batch, network, source, reference, part)
            batch = run_batch(network, source, runners, part, product)
            for each, comparison in comparisons.items():
                found = batch if each is backend else run_batch(network, source, native, part)
                others = paths.batches(slice(done, done + len(part))) if paths and each is NATIVE else None
                comparison.add(expected.result(), found, others)
            done += len(part)
            bar.advance(len(part))
    if paths:
        comparisons[NATIVE].compare_ranges(paths.extents)
    return comparisons
