"""The command `export`, which writes a run's integer network as C."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.text import listed
from spikeloom.commands.converting import open_converted
from spikeloom.conversion.c.histories import HistorySource, TableSizes
from spikeloom.conversion.c.network import NetworkSource, neuron_refusal
from spikeloom.conversion.c.programs import samples_program, self_test_files, stream_program
from spikeloom.conversion.stages.stage import Batch
from spikeloom.conversion.stages.trees import TREES
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.events.queries import Queries
from spikeloom.graphs.source import FeatureTable, NetworkInputs
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.runs.outputs import writing
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import ExportSummary, Summary
from spikeloom.serving.stream import stream_of
from spikeloom.sim.executor import execute, run_batch
from spikeloom.sim.reference import Reference
from spikeloom.tasks.classes.task import Classification

MAX_NODES = 10_000_000
MAX_TEST_BYTES = 2**26
_TEST_BYTES, _MAX_DEFAULT_SAMPLES, _TEST_EVENTS = 16_000, 16, 200
_TEST_NODES, _EVENTS_FOR_A_NODE = 16, 16
_COUNTED_SAMPLES = 256


class _Export(NamedTuple):
    """The files by name, and the bytes of the constants and the state beside the network's own."""

    files: dict[str, str]
    flash: int = 0
    memory: int = 0


def export(
    run: PathLike,
    out: PathLike | None = None,
    *,
    target: str = "c",
    nodes: int | None = None,
    test_samples: int | None = None,
    overwrite: bool = False,
) -> Summary:
    """Write the integer network as C99, with a self-test and an example program. `cc *.c` in `out` builds that.

    Args:
        out: The folder to write.
        target: Only `c` so far. `convert` writes NIR.
        nodes: For a stream, how many nodes its table holds. Default: twice the run's.
        test_samples: How many samples or events the self-test has. Default: up to 16 samples, or 200 events.
        overwrite: Replace files in `out` that differ.

    Returns:
        The run's summary, whose key `export` has the flash, the memory and the operations for a sample.
    """
    if target.lower() != "c":
        raise InputError(f"target = {target!r}: the only target is c; `spikeloom convert` writes NIR")
    if out is None:
        raise InputError("export needs out, the folder for the source files")
    if test_samples is not None and test_samples < 1:
        raise InputError(f"test_samples = {test_samples}: give at least 1")
    opened = open_converted(run)
    network, data = opened.network, opened.data
    if network.chain is None:
        stages = ", ".join(dict.fromkeys(type(stage).__name__ for stage in network.stages))
        raise InputError(
            f"{opened.path}: has the stages {stages}, and C takes only neurons between one input and one readout, "
            "as in SpikeNet, StreamNet and sequence models"
        )
    if refusal := neuron_refusal(network):
        raise InputError(f"{opened.path}: {refusal}")
    gather, stage, readout = network.chain
    source = NetworkSource(stage, gather, readout, getattr(data.whole, "root_only", ()))
    if isinstance(data, EventData):
        rest = _of_stream(opened, source, nodes, test_samples)
    elif nodes is None:
        rest = _of_samples(opened, source, test_samples)
    else:
        raise InputError(f"{opened.path}: scores no events, so it has no table of nodes; leave out nodes")
    _write(as_path(out), source.files() | rest.files, overwrite)
    counted = opened.test_nodes(_COUNTED_SAMPLES)
    additions = sum(source.additions(batch.signals) for batch in execute(network, data.whole, counted))
    figures: ExportSummary = {
        "target": "c",
        "flash_bytes": source.constants.size + rest.flash,
        "memory_bytes": source.state_size + rest.memory,
        "additions": additions / len(counted),
        "neuron_updates": stage.steps * sum(population.slots * population.channels for population in stage.populations),
    }
    opened.save_result("export", figures)
    return summarise(opened)


def _of_samples(run: Run, network: NetworkSource, count: int | None) -> _Export:
    table = run.data.whole
    assert isinstance(table, FeatureTable)
    assert network.gather
    size = table.steps * network.gather["slots"] * table.channels
    samples = run.test_nodes(count or min(max(_TEST_BYTES // size, 1), _MAX_DEFAULT_SAMPLES))
    if size * len(samples) > MAX_TEST_BYTES:
        raise InputError(f"the self-test's inputs would be above the limit of {MAX_TEST_BYTES:,} bytes; use fewer")
    batch = _reference(run, table, samples)
    snapshots = np.minimum(np.arange(table.steps), len(table.features) - 1)
    inputs = table.features[snapshots[:, None, None], batch.signals[TREES] % len(table.ids)]
    offsets = run.task.answer_offsets(len(run.data.classes)) if isinstance(run.task, Classification) else None
    lines = inputs.swapaxes(0, 1).reshape(-1, size // table.steps) / (network.gather["tree"].unit or 1)
    example = "".join(",".join(f"{value:.7g}" for value in line) + "\n" for line in lines.tolist())
    files = self_test_files(network, batch.signals, inputs) | samples_program(network, run.data.classes, offsets)
    return _Export(files | {"example.csv": example})


def _of_stream(run: Run, network: NetworkSource, nodes: int | None, count: int | None) -> _Export:
    data, task = stream_of(run)
    if nodes is not None and not 2 <= nodes <= MAX_NODES:
        raise InputError(f"nodes = {nodes:,}: give from 2 to {MAX_NODES:,}")
    if len(data.schema.columns) > 3:
        log.warning("Warning: the example program reads a date and its time of day from one column, the date's")
    histories = HistorySource(
        data.whole.recipe,
        data.log,
        data.schema.kinds,
        TableSizes.fitting(data.log, nodes),
        task.class_thresholds(data.log.classes),
    )
    count = count or _TEST_EVENTS
    tested = _among_busiest(data.log, min(max(count // _EVENTS_FOR_A_NODE, _TEST_NODES), histories.sizes.nodes), count)
    batch = _reference(run, Queries(tested, data.whole.recipe, tested.events), np.arange(tested.events.size))
    files = self_test_files(network, batch.signals, tested.events, tested.keys) | histories.files()
    files |= stream_program(data.log, data.schema, data.settings.attributes or ())
    return _Export(files, histories.constants_size, histories.state_size)


def _among_busiest(whole: EventLog, nodes: int, events: int) -> EventLog:
    """Return some events among the ends of the busiest pairs, so that a small table holds them."""
    pairs, counts = np.unique(whole.events.pairs(), return_counts=True)
    busiest = pairs[np.argsort(-counts, kind="stable")]
    kept = np.sort(pd.unique(np.c_[busiest >> 32, busiest & 0xFFFF_FFFF].ravel())[:nodes])
    rows = np.flatnonzero(np.isin(whole.events[:2], kept).all(0))
    some: Events = whole.events.take(rows[np.linspace(0, len(rows) - 1, min(events, len(rows))).astype(int)])
    some = some._replace(
        **{end: np.searchsorted(kept, getattr(some, end)).astype(np.int32) for end in some._fields[:2]}
    )
    return replace(whole, ids=tuple(whole.ids[node] for node in kept), events=some)


def _reference(run: Run, source: NetworkInputs, samples: Array) -> Batch:
    return run_batch(run.network, source, {stage: Reference(stage) for stage in run.network.spiking_stages}, samples)


def _write(folder: Path, files: dict[str, str], overwrite: bool) -> None:
    """Write all files, or none if one that differs is there. Any other C file would join the build, so it is named."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is not a folder; choose another name")
    paths = {folder / name: text.encode() for name, text in files.items()}
    for path, text in paths.items():
        if path.is_dir() or (path.exists() and not overwrite and path.read_bytes() != text):
            raise InputError(f"{path}: exists and differs; choose another folder, or pass --overwrite")
    for path, text in paths.items():
        with writing(path, overwrite) as scratch:
            scratch.write_bytes(text)
    if others := sorted(path.name for path in folder.glob("*.c") if path not in paths):
        log.warning("Warning: %s also holds %s, which `cc *.c` would build too", folder, listed(others))
    log.info("Wrote %s", folder)
