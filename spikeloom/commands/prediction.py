"""The `predict` command, which gives a run's answers for new data."""

import itertools
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log, progress
from spikeloom.base.workers import Workers
from spikeloom.commands.converting import open_converted
from spikeloom.commands.event_prediction import WHY, event_header, predict_events
from spikeloom.commands.later_scores import later_scores
from spikeloom.commands.new_samples import predict_samples
from spikeloom.commands.simulation import count_violations, range_problem
from spikeloom.commands.workers import joined
from spikeloom.conversion.network import Network
from spikeloom.conversion.ranges import Extent
from spikeloom.conversion.stages.stage import Batch
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.samples import SampleData
from spikeloom.graphs.settings import table_options
from spikeloom.graphs.source import FeatureTable, NetworkInputs
from spikeloom.reporting.tables import write_table
from spikeloom.runs.embeddings import embedding_file, is_embedding_file
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.runs.outputs import has_header, writing
from spikeloom.runs.summary import summarise
from spikeloom.sim.executor import add_extents, classify, stream

_EXAMPLES_IN_A_CHUNK = 65_536


class _Extras(NamedTuple):
    scores: bool
    probabilities: bool
    embeddings: bool


def predict(
    run: PathLike,
    data: Any,
    out: PathLike | None = None,
    *,
    embeddings: PathLike | None = None,
    features: Any = None,
    labels: Any = None,
    probabilities: bool = False,
    candidates: bool = False,
    explain: int | None = None,
    columns: Any = None,
    separator: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    skip_incomplete: bool = False,
    date_order: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Score every node of `data`, whose events are added to the run's graph. The run is not changed.

    A run of the task `links` or `events` scores every row instead, from all events strictly before its time.
    A run on sequences answers each sample of an array.

    Args:
        data: New edges, in any form that `train` takes, or samples `[steps, batch, ...]` in an array or a .npy file.
            A plug-in's task reads its own kind of data.
        out: A CSV file to write.
        embeddings: A .npy file for the last layer's spikes: uint8 `[steps, nodes, channels / 8]`.
        features: The features of new nodes, if the run was trained on your own.
        labels: The true classes of some nodes, as for `train`. The summary's `predict` then has their `scores`.
            For samples, an array or a .npy file of their classes or target values.
        probabilities: Add a column `p_CLASS` for each class.
        candidates: For a stream, score the rows without taking them for events.
        explain: For a stream, add a column `why`, which names so many inputs that moved each score most.
        columns: As for `train`, like the options up to `encoding`. Each overrules the run's schema.
        overwrite: Replace what `out` and `embeddings` hold. An input of this call is never replaced.

    Returns:
        The columns node, class and confidence, and kind if the graph is bipartite; for a stream, source, target,
        time and score, and class for the task `events`. A regression has sample, any step, and its values.
        `attrs["summary"]` holds the run's summary, with the scores of its own test nodes, and a key `predict` about
        `data`.
    """
    with joined() as workers:
        workers.from_lead(lambda: open_converted(run).path)  # only the first worker may write the network
        opened = open_converted(run)
        reading = table_options(locals())
        if (candidates or explain is not None) and not isinstance(opened.data, EventData):
            raise InputError(
                f"{opened.path}: scores no events, so it takes no {'candidates' if candidates else 'explain'}"
            )
        if explain is not None and explain < 1:
            raise InputError(f"explain = {explain}: give at least 1")
        if isinstance(opened.data, SampleData):
            unused = reading | {"features": features, "embeddings": embeddings}
            if given := [name for name, value in unused.items() if value is not None]:
                raise InputError(f"{opened.path}: reads an array of samples, so it takes no {given[0]}")
            return workers.from_lead(lambda: predict_samples(opened, data, out, labels, probabilities, overwrite))
        extras = _Extras(labels is not None, probabilities, embeddings is not None)
        if (extras.scores or probabilities) and not opened.task.reads_labels:
            raise InputError(f"{opened.path}: the task {opened.task.name} takes no labels or probabilities")
        if isinstance(opened.data, EventData):
            if embeddings is not None:
                raise InputError(f"{opened.path}: scores events, so it gives no embeddings")
            reading["features"] = features
            return workers.from_lead(
                lambda: _predict_stream(opened, data, out, reading, candidates, explain or 0, overwrite)
            )
        workers.from_lead(lambda: _check_outputs(opened, out, embeddings, overwrite, inputs=(data, features, labels)))
        dataset = opened.data.read_later(data, reading | {"features": features, "labels": labels})
        with ExitStack() as outputs:
            table_file, spikes_file = (
                outputs.enter_context(writing(as_path(name), overwrite)) if name is not None and workers.leads else None
                for name in (out, embeddings)
            )
            table = _predict(opened, dataset, spikes_file, extras, workers)
            if table_file:
                write_table(table_file, table)
        return table


def _predict_stream(
    run: Run, data: Any, out: PathLike | None, reading: dict[str, Any], candidates: bool, reasons: int, overwrite: bool
) -> pd.DataFrame:
    tests = has_header(event_header(run)), has_header([*event_header(run), WHY])
    run.require_writable(out, lambda path: any(test(path) for test in tests), overwrite, [data, reading["features"]])
    table = predict_events(run, run.data.read_later(data, reading), candidates, reasons)
    if out is not None:
        with writing(as_path(out), overwrite) as scratch:
            write_table(scratch, table, decimals=None)
    return table


def _check_outputs(
    run: Run, out: PathLike | None, embeddings: PathLike | None, overwrite: bool, inputs: tuple[Any, ...]
) -> None:
    if embeddings is not None and run.network.chain is None:
        raise InputError(f"{run.path}: its spikes are attention, not embeddings; see `spikeloom export-graph`")
    if out is not None and embeddings is not None and as_path(out).resolve() == as_path(embeddings).resolve():
        raise InputError(f"{out}: cannot hold both the predictions and the embeddings")
    header = run.task.header(run.data)
    tests = has_header(header), has_header(header + _probability_columns(run))
    run.require_writable(out, lambda path: any(test(path) for test in tests), overwrite, inputs)
    run.require_writable(embeddings, is_embedding_file, overwrite, inputs)


def _predict(run: Run, dataset: Any, spikes_file: Path | None, extras: _Extras, workers: Workers) -> pd.DataFrame:
    extension = run.data.extend(dataset)
    data, positions = extension.data, extension.positions
    if isinstance(data.whole, FeatureTable) and isinstance(run.data.whole, FeatureTable):
        data.whole.require_like(run.data.whole)
    parts = []
    extents: dict[str, Extent] = {}
    done = 0
    with _embedding_file(spikes_file, run.network, len(positions)) as file:
        for logits, spikes, seen in _scored(run.network, data.whole, positions, extras.embeddings, workers):
            parts.append(logits * run.network.scale)
            add_extents(extents, seen)
            if file is not None:
                file[:, done : done + len(logits)] = spikes
            done += len(logits)

    logits = np.concatenate(parts)
    counts: dict[str, Any] = {"nodes": len(positions), **extension.counts}
    counts["range_violations"] = count_violations(extents)
    warnings = list(extension.warnings)
    if extras.scores:
        counts["scores"] = later_scores(run.task, dataset, extension, logits, warnings)
    for warning in filter(None, [*warnings, range_problem(run.network, extents)]):
        log.warning("Warning: %s", warning)
    for note in extension.notes:
        log.info("Note: %s", note)
    ids, task = data.ids, run.task
    if like := extension.stand_ins:
        held_logits = classify(run.network, like.inputs, like.positions)[0] * run.network.scale
        task = task.for_newcomers(like.is_for, held_logits, data.labels[like.positions])
    table = task.table(data, [ids[place] for place in positions], task.predictions(logits, data.classes))
    if extras.probabilities:
        table = table.join(pd.DataFrame(task.probabilities(logits), columns=_probability_columns(run)))
    table.attrs["summary"] = {**summarise(run), "predict": counts}
    return table


def _probability_columns(run: Run) -> list[str]:
    return [f"p_{name}" for name in run.data.classes]


def _embedding_file(path: Path | None, network: Network, nodes: int) -> AbstractContextManager[Array | None]:
    if path is None or network.chain is None:
        return nullcontext()
    _, neurons, readout = network.chain
    packed_channels = math.ceil(neurons.signals[readout.source].channels / 8)
    return embedding_file(path, (neurons.steps, nodes, packed_channels))


def _scored(
    network: Network, source: NetworkInputs, nodes: Array, packs_spikes: bool, workers: Workers
) -> Iterator[tuple[Array, Array | None, dict[str, Extent]]]:
    """Yield each batch's logits, packed spikes and value ranges. Workers share a chunk at a time, to save memory."""

    def kept(batch: Batch) -> tuple[Array, Array | None, dict[str, Extent]]:
        spikes = None
        if packs_spikes and network.chain:
            spikes = np.packbits(batch.signals[network.chain.readout.source][:, :, 0], 2)
        return batch.logits, spikes, batch.extents

    size = len(nodes) if network.reads_whole_graph else _EXAMPLES_IN_A_CHUNK * workers.count
    with progress("Predicting", len(nodes)) as bar:
        for first in range(0, len(nodes), size):
            own = [kept(batch) for batch in stream(network, source, workers.share(nodes[first : first + size]))]
            for scored in itertools.chain(*workers.gather(own)):
                yield scored
                bar.advance(len(scored[0]))
