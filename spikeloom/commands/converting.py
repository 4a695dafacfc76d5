"""The `convert` command, which writes a run's integer network; and that network as a Lava graph."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.units import plural
from spikeloom.commands.nir_export import FORMS, write_export
from spikeloom.conversion.calibration import CALIBRATION_NODES, calibrate, with_finest_units
from spikeloom.conversion.nir.files import is_nir_export
from spikeloom.conversion.wiring.limits import LIMITS
from spikeloom.conversion.wiring.lowering import wire, wire_freely
from spikeloom.graphs.samples import SampleData
from spikeloom.loihi_runtime.fit import assess_fit
from spikeloom.runs import staging
from spikeloom.runs.folder import PathLike, Run, as_path, write_run
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.sim.availability import require_lava
from spikeloom.sim.executor import classify

if TYPE_CHECKING:
    from spikeloom.commands.lava_program import FreeLavaGraph, LavaGraph

_CHANGES_WORTH_A_WARNING = 0.05


def convert(
    run: PathLike,
    *,
    nir: PathLike | None = None,
    nir_form: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> Summary:
    """Write the run's integer network and estimate its fit.

    Args:
        nir: A NIR file to write as well.
        nir_form: `standard` has NIR's own neurons. `stepped` and `portable` are exact, and snnTorch and Norse load
            the latter. The default is `stepped`, or `standard` for a sequence model that has no exact form.
        out: Convert it anew, in the chip's arithmetic, into this new run. `run` stays as it is.
        overwrite: Replace what `nir` and `out` hold.
    """
    form = None if nir_form is None else nir_form.strip().lower()
    if form is not None and (form not in FORMS or nir is None):
        raise InputError(f"nir_form = {nir_form!r}: give {' or '.join(FORMS)}, together with --nir FILE")
    opened = Run(run)
    opened.require_writable(nir, is_nir_export, overwrite)
    if out is not None:
        opened = _converted_anew(opened, as_path(out), overwrite)
    _convert(opened)
    if nir is not None:
        write_export(opened, as_path(nir), form, overwrite)
    elif opened.is_read_only:
        raise InputError(f"{opened.path}: is read-only, so the network cannot be written; convert a copy")
    return summarise(opened)


def open_converted(run: PathLike) -> Run:
    """Open a run, and convert it first if that has not been done."""
    opened = Run(run)
    if not opened.is_converted:
        _convert(opened)
    return opened


@overload
def lava_graph(run: PathLike, *, copies: int = 1, free_running: Literal[False] = False) -> "LavaGraph": ...


@overload
def lava_graph(run: PathLike, *, copies: int = 1, free_running: Literal[True]) -> "FreeLavaGraph": ...


def lava_graph(run: PathLike, *, copies: int = 1, free_running: bool = False) -> "LavaGraph | FreeLavaGraph":
    """Build the chip's graph as Lava processes, to wire into a program of your own. This imports Lava.

    Args:
        copies: How many nodes or samples run side by side.
        free_running: For a run on sequences, take a step of input at every tick, and never reset.
    """
    if copies < 1:
        raise InputError(f"copies = {copies}: give at least 1")
    require_lava()
    from spikeloom.commands.lava_program import FreeLavaGraph, LavaGraph

    opened = open_converted(run)
    chain = opened.network.chain
    if chain is None:
        raise InputError(f"{opened.path}: has host stages between its spiking ones, so it is not one Lava graph")
    if free_running:
        return FreeLavaGraph(opened, chain, wire_freely(chain.neurons), copies)
    return LavaGraph(opened, chain, wire(chain.neurons, overlaps=False), copies)


def _converted_anew(run: Run, out: Path, overwrite: bool) -> Run:
    """Write a new run with the same weights, data and float scores, quantized afresh."""
    occupant = staging.require_free(out, overwrite=overwrite, inputs=[run.path / staging.MANIFEST])
    graph = run.data
    before = run.checkpoint.quantize()
    nodes = (graph.calibration if isinstance(graph, SampleData) else graph.split.train)[:CALIBRATION_NODES]
    checkpoint = with_finest_units(run.checkpoint, len(run.checkpoint.units))
    checkpoint = calibrate(checkpoint, lambda network: classify(network, graph.seen, nodes)[1])
    test = graph.split.test
    old, new = (classify(network, graph.whole, test)[0] * network.scale for network in (before, checkpoint.quantize()))
    changed = int(run.task.answers_differ(old, new).sum())
    finding = (
        f"converted anew in the chip's arithmetic, it answers differently on {changed:,} of {len(test):,} "
        f"test {plural(graph.noun)}"
    )
    if changed > _CHANGES_WORTH_A_WARNING * len(test):
        graph = graph.with_messages(warnings=[f"{finding}; training in that arithmetic would keep more"])
    else:
        graph = graph.with_messages([f"{finding.capitalize()}."])
    log.info("%s", finding.capitalize())
    manifest = replace(run.manifest, notes=graph.notes, warnings=graph.warnings, agreement=None, fidelity=None)
    with staging.staging(out, occupant) as folder:
        write_run(folder, manifest, graph, checkpoint)
    return Run(out)


def _convert(run: Run) -> None:
    network = run.checkpoint.quantize()
    fit = assess_fit(network, LIMITS)
    run.save_network(network)
    run.save_result("fit", fit)
