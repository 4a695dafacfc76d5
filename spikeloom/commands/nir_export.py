"""Chooses the form of a run's NIR export, writes it, and says how close it is."""

from functools import partial
from pathlib import Path

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.conversion.nir.files import EXACT_FORMS, export_nir, write_nir
from spikeloom.conversion.nir.portable import portable_refusal
from spikeloom.conversion.nir.standard import standard_graph
from spikeloom.conversion.nir.stepped import stepped_refusal
from spikeloom.graphs.samples import SampleData
from spikeloom.runs.folder import Run
from spikeloom.runs.outputs import writing

FORMS = *EXACT_FORMS, "standard"


def write_export(run: Run, path: Path, form: str | None, overwrite: bool) -> None:
    network = run.network
    is_sequence = isinstance(run.data, SampleData) and network.chain is not None and not network.chip_refusal
    is_standard = form == "standard" or (form is None and is_sequence and stepped_refusal(network))
    if is_standard and not is_sequence:
        raise InputError("--nir-form standard is for sequence models in the chip's arithmetic; try stepped or portable")
    with writing(path, overwrite) as scratch:
        if is_standard:
            _write_standard(run, scratch)
        else:
            export_nir(network, scratch, form or "stepped")
    log.info("Wrote %s", path)
    assert network.chain
    if is_standard:
        log.warning(
            "Note: this standard form has the rounded weights and leaks, but NIR rounds no potential, so a few spikes "
            "differ. A reset by subtraction is only in its metadata, which import-nir reads and other libraries do not"
        )
        if len(network.chain.readout.weights) > 1:
            log.warning(
                "Note: the readout has weights for each step, so it is in the metadata, and spikes are the output"
            )
    elif form is None:
        advice = portable_refusal(network) or "they load --nir-form portable"
        log.warning("Note: snnTorch and Norse cannot load this stepped form; %s", advice)
    elif form == "portable" and network.chain.neurons.has_traces:
        log.warning("Note: this form does not round the neurons' traces, so a rare spike may differ; stepped is exact")


def _write_standard(run: Run, path: Path) -> None:
    """Trace the run's model again, since the integer network has only the matrices of its convolutions."""
    import spikeloom.nn  # noqa: F401 (it has every class that a run can name; PyTorch takes seconds to load)
    from spikeloom.training.tracing.converting import wire
    from spikeloom.training.tracing.storing import restore_loader, restore_model

    stored = run.checkpoint.model
    if stored is None:
        raise InputError(f"{run.path}: holds no model, which --nir-form standard needs; try stepped or portable")
    loader = restore_loader(stored, run.data)
    builder = wire(restore_model(stored), loader)
    shape = tuple(loader.inputs(run.data.split.test[:1]).shape[2:])
    write_nir(run.network, path, partial(standard_graph, checkpoint=run.checkpoint, builder=builder, shape=shape))
