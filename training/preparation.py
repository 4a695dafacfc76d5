"""From a dataset to what a model trains on and a run keeps."""

from pathlib import Path
from typing import Any

from spikeloom.base.progress import log
from spikeloom.base.units import size_text
from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.events.building import describe_log
from spikeloom.graphs.events.queries import EventGraph
from spikeloom.graphs.feature_warnings import feature_warnings
from spikeloom.graphs.graph import Graph
from spikeloom.graphs.inspection import describe, untrained_class_warnings
from spikeloom.graphs.store import require_graph_memory
from spikeloom.training.featuring import with_features
from spikeloom.training.settings import READING_OPTIONS, Settings
from spikeloom.training.tasks import TASKS
from spikeloom.training.windows import plan_window

_FEW_VALIDATION_NODES = 20


def prepare(dataset: Dataset, settings: Settings, spill: Path | None = None) -> Graph:
    """The graph that these settings make of the dataset.

    Args:
        spill: The folder in which large computed features are built, so that a run can take their file.
    """
    if settings.reads_events:
        return _prepare_stream(dataset, settings)
    require_graph_memory(len(dataset.ids), len(dataset.source))
    window = plan_window(dataset, settings)
    task = TASKS[settings.task]
    description = describe(dataset, window.last_timeline, task.reads_labels)
    examples = task.examples(dataset, settings)
    log.info("Read %s", size_text(description))
    split = examples.split
    description["split"] = {name: len(nodes) for name, nodes in split._asdict().items()}
    description |= examples.facts

    featured = with_features(dataset, window, examples, settings, spill)
    features = featured.whole.features
    description["features"] = "; and ".join(filter(None, [description["features"], featured.computed]))
    description["feature_ops_by_snapshot"] = featured.operations
    description["notes"] += [*examples.notes, *featured.notes]
    description["warnings"] += featured.warnings
    description["warnings"] += feature_warnings(features, featured.scaling) + settings.feature_warnings(features)
    if task.reads_labels:
        description["warnings"] += untrained_class_warnings(examples.labels, examples.outputs, split.train)
    if len(split.validation) < _FEW_VALIDATION_NODES:
        description["warnings"].append(
            f"the best epoch is chosen on only {len(split.validation)} validation nodes, so the choice is mostly "
            "chance; label more nodes, or raise --validation-ratio"
        )

    graph = Graph(
        labels=examples.labels,
        classes=examples.outputs,
        split=split,
        whole=featured.whole,
        seen=featured.seen,
        record=_record(dataset, settings, description) | {"timeline": window.last_timeline.to_json()},
        scaling=featured.scaling,
        features_file=featured.file,
        lineage=featured.lineage,
    )
    if settings.teacher != "none":
        graph = task.for_run(description).taught(graph)
    log_notes_and_warnings(graph.record["data"])
    return graph


def _prepare_stream(dataset: Dataset, settings: Settings) -> EventGraph:
    examples = TASKS[settings.task].examples(dataset, settings)
    queries = examples.queries
    assert queries
    description = describe_log(dataset, queries.log)
    log.info("Read %s", size_text(description))
    description["notes"] += examples.notes
    description["split"] = {name: period["events"] for name, period in description["periods"].items()}
    description["column_positions"] = {name: column.position for name, column in dataset.event_columns.items()}
    record = _record(dataset, settings, description) | {"timeline": None}
    log_notes_and_warnings(description)
    return EventGraph(examples.labels, examples.outputs, examples.split, queries, queries, record)


def log_notes_and_warnings(description: dict[str, Any]) -> None:
    for note in description["notes"]:
        log.info("Note: %s", note)
    for warning in description["warnings"]:
        log.warning("Warning: %s", warning)


def _record(dataset: Dataset, settings: Settings, description: dict[str, Any]) -> dict[str, Any]:
    """A graph's `record`, but for the timeline."""
    return {
        "settings": settings.model_dump(mode="json", include=set(READING_OPTIONS)),
        "data": description,
        "date_order": dataset.date_order,
        "conventions": dataset.conventions.to_json(),
    }
