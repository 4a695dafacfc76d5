"""A stream's state on disk: a snapshot that is replaced whole, and beside it a journal of what came after."""

import glob
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.graphs.events.data import EventData
from spikeloom.graphs.events.histories import Histories
from spikeloom.graphs.events.node_table import NodeTable
from spikeloom.graphs.events.recipe import HistoryRecipe
from spikeloom.graphs.randomness import node_keys
from spikeloom.migrations.streams import upgrade_histories, upgrade_snapshot
from spikeloom.runs import staging
from spikeloom.runs.folder import Run
from spikeloom.runs.ownership import head
from spikeloom.serving.given import GivenOutcomes
from spikeloom.serving.journal import (
    JOURNAL_MARK,
    Journal,
    JournalContent,
    StreamProgress,
    damaged,
    journal_path,
    open_journal,
    read_journal,
    read_record,
)
from spikeloom.serving.order import EventOrder
from spikeloom.serving.pairs import Pairs

_KIND = "stream state"
_SNAPSHOT_MARK = rb"{\"kind\": \"stream state\""


class StateOrigin(NamedTuple):
    """The state that a stream was opened from. `revision` changes whenever that takes in events."""

    path: Path
    revision: tuple[str, int]
    progress: StreamProgress


class StreamMemory(NamedTuple):
    """What a snapshot keeps of a running stream."""

    order: EventOrder
    ids: list[str]
    pairs: Pairs
    given: GivenOutcomes


class SavedStream(NamedTuple):
    """A loaded state: the snapshot's histories, ids and provisional events, and the journal to replay on them."""

    histories: Histories
    ids: list[str]
    pairs: Pairs
    given: GivenOutcomes
    provisional: list[dict[str, Any]]
    expected: Counter[tuple[int, int, float]]
    journal: JournalContent
    origin: StateOrigin


def has_state(path: Path) -> bool:
    """Return whether the state exists. Raises if it is empty, or missing while its journal has events."""
    if not _exists(path):
        _require_no_orphan(path)
        return False
    if not path.stat().st_size:
        raise InputError(f"{path}: is empty, so the state is damaged. Restore it, or delete it to start a new stream")
    return True


@contextmanager
def locked_journal(path: Path) -> Iterator[Journal]:
    """Open the state's journal, so that no other command or `save_state` can write the state meanwhile."""
    _exists(path)
    with open_journal(path) as journal:
        for scratch in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):  # left by a kill
            scratch.unlink()
        yield journal


def save_state(path: Path, run: Run, memory: StreamMemory, origin: StateOrigin | None) -> StateOrigin | None:
    """Save a stream that has no journal, with its origin's place in a file. Returns the origin from now on."""
    is_origin = origin is not None and origin.path == path.resolve()
    progress = origin.progress if origin else StreamProgress()
    with locked_journal(path) as journal:
        if _exists(path) and path.stat().st_size:
            snapshot = _load_snapshot(path, run)
            if origin and is_origin and origin.revision != _revision(snapshot, _journal_after(path, snapshot)):
                raise InputError(f"{path}: has changed since this stream was opened from it; choose another name")
        else:
            _require_no_orphan(path)
        checksum = save_snapshot(path, run, memory, progress)
        journal.clear()
    return StateOrigin(path.resolve(), (checksum, 0), progress) if is_origin else origin


def load_state(path: Path, run: Run, recipe: HistoryRecipe, nodes: NodeTable) -> SavedStream:
    """Load a snapshot, and the complete records of its journal."""
    if not has_state(path):
        raise InputError(f"{path}: is missing")
    snapshot = _load_snapshot(path, run)
    journal = _journal_after(path, snapshot)
    revision = _revision(snapshot, journal)
    content, implied = upgrade_snapshot(snapshot.content)
    records = journal.records or tuple(map(read_record, implied))
    progress = records[-1].progress if records else StreamProgress(**content["progress"])
    ids = json.loads(snapshot.arrays["ids"].tobytes())
    return SavedStream(
        Histories.from_arrays(recipe, node_keys(ids), upgrade_histories(snapshot.arrays), nodes),
        ids,
        Pairs(snapshot.arrays.get("pairs")),
        GivenOutcomes(snapshot.arrays.get("outcomes")),
        content["provisional"],
        Counter({(source, target, time): count for source, target, time, count in content["expected"]}),
        journal._replace(records=records),
        StateOrigin(path.resolve(), revision, progress),
    )


def save_snapshot(path: Path, run: Run, memory: StreamMemory, progress: StreamProgress) -> str:
    """Replace the snapshot atomically, and return its checksum."""
    if any(path.resolve() == file.resolve() for file in staging.run_files(run.path)):
        raise InputError(f"{path}: is one of the run's own files; choose another name")
    order, ids, pairs, given = memory
    arrays, provisional = order.stored()
    if (merged := pairs.merged()) is not None:
        arrays["pairs"] = merged
    arrays["outcomes"] = given.array()
    arrays["ids"] = np.frombuffer(json.dumps(ids).encode(), np.uint8)
    expected = [[*event, count] for event, count in order.expected.items() if count and event[2] == order.latest_time]
    content = {"run": identity(run), "progress": vars(progress), "provisional": provisional, "expected": expected}
    return storage.save(path, _KIND, content, arrays)


def _exists(path: Path) -> bool:
    """Return whether the file exists. Raises if it, or the file at its journal's path, is not a stream's."""
    if path.suffix == ".json":
        raise InputError(f"{path}: a stream's state is not JSON; choose another ending, such as .state")
    try:
        for file, mark in (path, _SNAPSHOT_MARK), (journal_path(path), JOURNAL_MARK):
            if file.exists() and not (file.is_file() and (mark in (start := head(file)) or mark.startswith(start))):
                raise InputError(
                    f"{file}: is damaged or is not a stream's state, so it will not be replaced; choose another name"
                )
        return path.exists()
    except OSError as error:
        raise InputError(f"{path}: cannot hold a stream's state: {error.strerror}") from error


def _require_no_orphan(path: Path) -> None:
    if any(record.events for record in read_journal(path).records):
        raise InputError(
            f"{path}: is missing or empty, but {journal_path(path)} has events. Restore the state, or delete both to "
            "start a new stream"
        )


def _load_snapshot(path: Path, run: Run) -> storage.Stored:
    snapshot = storage.load(path, _KIND)
    assert isinstance(run.data, EventData)
    if snapshot.content.get("run") not in (identity(run), *run.data.earlier_runs):
        raise InputError(f"{path}: is the state of another run than {run.path}, or of a later update; name its own run")
    return snapshot


def _journal_after(path: Path, snapshot: storage.Stored) -> JournalContent:
    journal = read_journal(path)
    if journal.follows == snapshot.checksum:
        return journal
    # A kill can come between a new snapshot and the clearing of the journal whose events that has taken in.
    if any(record.events for record in journal.records) and (reached := snapshot.content["progress"]):
        last = journal.records[-1].progress
        if (reached["lines"], reached["digest"]) != (last.lines, last.digest):
            raise damaged(path, f"it follows another snapshot than {path}")
    return JournalContent()


def _revision(snapshot: storage.Stored, journal: JournalContent) -> tuple[str, int]:
    return snapshot.checksum, len(journal.records)


def identity(run: Run) -> str:
    """Return the checksum of the run's data. Histories hold no weight, so they serve every run on that data."""
    checksum: str = run.manifest.files[staging.GRAPH]
    return checksum
