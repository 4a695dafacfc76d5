"""Events: a stream in continuous time, whose examples are queries about it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
from typing_extensions import Self

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.text import examples
from spikeloom.graphs.data import Data, Examples, Extension, StoredData
from spikeloom.graphs.dataset import Dataset, Schema
from spikeloom.graphs.description import Description
from spikeloom.graphs.events.building import build_log, describe_log, gap_warnings
from spikeloom.graphs.events.coding import ColumnCode
from spikeloom.graphs.events.later_rows import LaterRows
from spikeloom.graphs.events.log import EventLog, Events
from spikeloom.graphs.events.node_table import NodeTable
from spikeloom.graphs.events.outcomes import OutcomeTiming
from spikeloom.graphs.events.queries import Queries
from spikeloom.graphs.events.recipe import HistoryRecipe
from spikeloom.graphs.later_data import no_events, read_like
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import READING_OPTIONS, PreparationSettings, ReadingSettings

_NODE_OPTIONS = {"labels", "label_columns", "feature_size", "fading", "inductive", "only_own_features"}
_SNAPSHOT_OPTIONS = {"snapshots", "snapshot_by", "recent_snapshots", "label_input", "window", "directed", "split"}


@dataclass(frozen=True, kw_only=True)
class QueryExamples(Examples):
    """The examples of a task on a stream. `labels` and `split` are about its `queries`."""

    queries: Queries


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EventData(Data):
    """A stream of events, with queries that have labels and a split.

    Attributes:
        earlier_runs: The checksums of the data that `update` made it from.
    """

    kind = "events"
    noun = "query"
    options = READING_OPTIONS - _NODE_OPTIONS - _SNAPSHOT_OPTIONS - set(PreparationSettings.model_fields)
    options |= {"extended_histories"}
    snapshots: ClassVar[int] = 0  # `TrainedRun.graph` documents this count for every run

    queries: Queries
    earlier_runs: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"EventData(nodes={len(self.log.ids)}, events={self.log.events.size}, channels={self.channels})"

    @property
    def whole(self) -> Queries:
        return self.queries

    @property
    def log(self) -> EventLog:
        return self.queries.log

    @classmethod
    def read(cls, source: Any, settings: ReadingSettings, schema: Schema | None = None, **objects: Any) -> Dataset:
        return read_dataset(source, settings, earlier=schema, is_stream=True, **objects)

    @classmethod
    def describe(cls, dataset: Dataset, settings: ReadingSettings) -> dict[str, Any]:
        return describe_log(dataset, build_log(dataset, settings, settings.train_ratio, settings.validation_ratio))

    @classmethod
    def prepare(cls, dataset: Dataset, examples: Examples, settings: ReadingSettings, spill: Path | None) -> Self:
        assert isinstance(examples, QueryExamples)
        figures = describe_log(dataset, examples.queries.log)
        return cls(
            labels=examples.labels,
            classes=examples.outputs,
            split=examples.split,
            schema=dataset.full_schema,
            notes=tuple(figures.pop("notes")),
            warnings=tuple(figures.pop("warnings")),
            description=cast(Description, figures),
            queries=examples.queries,
        )

    def save(self) -> StoredData:
        log = self.log
        content = {
            "recipe": asdict(self.queries.recipe),
            "codes": [asdict(code) for code in log.codes],
            "node_codes": [asdict(code) for code in log.nodes.codes],
            "joined_node_columns": log.nodes.joined,
            "classes": log.classes,
            "starts": [log.validation_start, log.test_start],
            "time_kind": log.time_kind,
            "earlier_runs": self.earlier_runs,
            "timing": [log.timing.delay if np.isfinite(log.timing.delay) else None, log.timing.column],
        }
        arrays = {"ids": np.frombuffer(json.dumps(log.ids).encode(), np.uint8), "event_labels": log.labels}
        arrays |= {"nodes.keys": log.nodes.keys, "nodes.bins": log.nodes.bins}
        for name, events in ("events", log.events), ("queries", self.queries.asked):
            arrays |= {f"{name}.{field}": array for field, array in events._asdict().items()}
        return StoredData(content, arrays)

    @classmethod
    def load(cls, stored: StoredData, **fields: Any) -> Self:
        content, arrays = stored.content, stored.arrays

        def events(name: str) -> Events:
            return Events(*(np.array(arrays[f"{name}.{field}"]) for field in Events._fields))

        delay, column = content["timing"]
        log = EventLog(
            ids=tuple(json.loads(arrays["ids"].tobytes())),
            events=events("events"),
            codes=tuple(map(ColumnCode.from_json, content["codes"])),
            labels=arrays["event_labels"],
            classes=tuple(content["classes"]),
            validation_start=content["starts"][0],
            test_start=content["starts"][1],
            time_kind=content["time_kind"],
            timing=OutcomeTiming(np.inf if delay is None else delay, column),
            nodes=NodeTable(
                tuple(map(ColumnCode.from_json, content["node_codes"])),
                tuple(content["joined_node_columns"]),
                np.array(arrays["nodes.keys"]),
                np.array(arrays["nodes.bins"]),
            ),
        )
        queries = Queries(log, HistoryRecipe.from_json(content["recipe"]), events("queries"))
        return cls(queries=queries, earlier_runs=tuple(content["earlier_runs"]), **fields)

    def read_later(self, source: Any, options: Mapping[str, Any]) -> Dataset:
        """Read later events, or with no `source` only the `features` among the options."""
        if options.get("features") is None and not self.log.nodes.codes:
            options = {**options, "features": "rolling"}  # which leaves out DATA's own
        source = no_events(self.log.ids, self.schema) if source is None else source
        return read_like(source, options, self.settings, self.schema, is_stream=True)

    def node_table(self, dataset: Dataset, ids: Sequence[str] = ()) -> tuple[NodeTable, list[str]]:
        """Return the run's attributes of nodes with any later ones, and warnings. `ids` go on from the run's."""
        log, given = self.log, dataset.node_columns
        table, warnings = log.nodes.with_rows(given) if given else (log.nodes, [])
        if given and ids and not set(ids).intersection(given.ids):
            warnings.append(f"{given.origin}: no row belongs to a node with events; they are for {examples(given.ids)}")
        return table, warnings + (table.lacking_warnings(ids[len(log.ids) :]) if log.expects_attributes else [])

    def extend(self, dataset: Dataset, are_candidates: bool = False) -> Extension:
        """Make each row a query, which sees the run's events and the table's own, strictly before its time.

        Rows that `are_candidates` did not happen, so no query sees them.
        """
        known = self.log
        if not dataset.is_event.any():
            raise InputError(f"{dataset.origin}: has only outcomes, and no event to score; `update` takes those")
        later = LaterRows.of(self.queries, dataset, self.schema)
        ids, warnings, asked = later.ids, later.warnings, later.rows.take(dataset.is_event)
        events = known.events if are_candidates else later.events.take(later.order)
        nodes, node_warnings = self.node_table(dataset, ids)
        warnings += node_warnings
        queries = Queries(replace(known, ids=ids, events=events, nodes=nodes), self.queries.recipe, asked)
        counts = {"events": asked.size, "nodes": len(dataset.ids), "new_nodes": len(ids) - len(known.ids)}
        return Extension(replace(self, queries=queries), np.arange(asked.size), counts, dataset.notes, warnings)

    def gap_warnings(self, gaps: Array, events: int) -> list[str]:
        """Warn of unusually many gaps in later events' attributes. Their outcomes may not be known yet."""
        return list(gap_warnings(self.log, self.queries.recipe.first_outcome, gaps, events))

    def positions(self, ids: Sequence[Any]) -> Array:
        """Check the numbers of some queries. A query's id is its number, as in `split.test`."""
        places = np.asarray(ids)
        if places.dtype.kind not in "iu" or places.min() < 0 or places.max() >= len(self.queries):
            raise InputError(f"a stream's queries are numbered from 0 to {len(self.queries) - 1:,}, as in graph.split")
        return places
