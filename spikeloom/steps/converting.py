"""`convert`, and the network as a Lava graph."""

from typing import TYPE_CHECKING

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.conversion.lowering import lower
from spikeloom.conversion.nir_export import export_nir, is_nir_export
from spikeloom.loihi_runtime.fit import assess_fit
from spikeloom.loihi_runtime.limits import LIMITS
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.sim.availability import require_lava

if TYPE_CHECKING:
    from spikeloom.steps.embedding import LavaGraph


def convert(run: PathLike, *, nir: PathLike | None = None, overwrite: bool = False) -> Summary:
    """Write the run's integer network and estimate its fit.

    Args:
        nir: A NIR file to write as well.
        overwrite: Replace `nir` if it is another file than an earlier export.
    """
    opened = Run(run)
    opened.require_writable(nir, is_nir_export, overwrite)
    _convert(opened)
    if nir is not None:
        export_nir(opened.network, as_path(nir))
        log.info("Wrote %s", nir)
    elif opened.is_read_only:
        raise InputError(f"{opened.path}: is read-only, so the network cannot be written; convert a copy")
    return summarise(opened)


def open_converted(run: PathLike) -> Run:
    """Conversion takes no choices, so a step that needs it does it."""
    opened = Run(run)
    if not opened.is_converted:
        _convert(opened)
    return opened


def lava_graph(run: PathLike, *, copies: int = 1, fallback: bool = False) -> "LavaGraph":
    """The chip's graph as Lava processes, to wire into a program of your own. This imports Lava."""
    if copies < 1:
        raise InputError(f"copies = {copies}: give at least 1")
    require_lava()
    from spikeloom.steps.embedding import LavaGraph

    opened = open_converted(run)
    chain = opened.network.chain
    if chain is None:
        raise InputError(f"{opened.path}: has host stages between its spiking ones, so it is not one Lava graph")
    return LavaGraph(opened, chain, lower(chain.neurons, fallback), copies)


def _convert(run: Run) -> None:
    network = run.checkpoint.quantize()
    fit = assess_fit(network, LIMITS)
    run.save_network(network)
    run.save_result("fit", fit)
