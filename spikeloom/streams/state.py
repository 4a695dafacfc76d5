"""A stream's state on disk: a snapshot that is replaced whole, and beside it a journal of what came after.

The journal is JSON lines. The first names the snapshot that it follows, so a newer snapshot makes it void. Each later
one is written before its events are answered, and a last line that a kill has cut short is left out.
"""

import fcntl
import glob
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.graphs.events.histories import Histories
from spikeloom.runs import staging
from spikeloom.runs.folder import Run
from spikeloom.runs.ownership import head
from spikeloom.streams.live import LiveNetwork, NamedEvents, stream_of

_KIND = "stream state"
_SNAPSHOT_MARK = rb"{\"kind\": \"stream state\""
_JOURNAL_MARK = b'{"spikeloom": "stream journal"'
_LEAST_JOURNAL_BYTES = 2**24  # between two snapshots


def journal_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.journal")


def has_state(path: Path) -> bool:
    """Raises if the file, or the one beside it for the journal, is something else."""
    if path.suffix == ".json":
        raise InputError(f"{path}: a stream's state is not JSON; choose another ending, such as .state")
    try:
        for file, mark in (path, _SNAPSHOT_MARK), (journal_path(path), _JOURNAL_MARK):
            start = head(file) if file.exists() else b""
            if mark not in start and not mark.startswith(start):  # it may be empty, or cut short by a kill
                raise InputError(f"{file}: is not a stream's state, so it will not be replaced; choose another name")
        return path.exists() and path.stat().st_size > 0
    except OSError as error:
        raise InputError(f"{path}: cannot hold a stream's state: {error.strerror}") from error


def save_state(path: Path, live: LiveNetwork) -> None:
    """For a state that no running command is keeping."""
    if has_state(path):
        _require_own(path, storage.load(path, _KIND), live.run)
    if not journal_path(path).exists():
        _save_snapshot(path, live, {})
        return
    with _locked_journal(path) as journal:
        _save_snapshot(path, live, {})
        journal.truncate(0)


def load_state(path: Path, run: Run) -> tuple[LiveNetwork, dict[str, Any]]:
    """The stream after its last whole record, and what `Journal.record` was then given as `progress`."""
    if not has_state(path):
        raise InputError(f"{path}: is missing")
    snapshot = storage.load(path, _KIND)
    _require_own(path, snapshot, run)
    histories = Histories.from_arrays(stream_of(run)[0].whole.recipe, snapshot.arrays)
    live = LiveNetwork(run, histories, json.loads(snapshot.arrays["ids"].tobytes()))
    progress = snapshot.content["progress"]
    for record in _records(journal_path(path), snapshot.checksum):
        if "events" in record:
            live.observe(events_from_json(record["events"]))
        progress = record["progress"]
    return live, progress


def events_to_json(events: NamedEvents) -> list[Any]:
    return [events.sources, events.targets, events.times.tolist(), events.values.T.tolist()]


def events_from_json(record: list[Any]) -> NamedEvents:
    sources, targets, times, columns = record
    values = np.array(columns, np.uint8).reshape(len(columns), len(times)).T.copy()
    return NamedEvents(sources, targets, np.array(times, np.float64), values)


class Journal:
    """Keeps a state up to date. Only one can be open on it."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path = path
        self._file = file
        self._room = 0

    @property
    def is_long(self) -> bool:
        """It has grown as large as the snapshot, so snapshots cost a fixed share of the time."""
        return self._room < 0

    def restart(self, live: LiveNetwork, progress: Mapping[str, Any]) -> None:
        """From a new snapshot."""
        checksum = _save_snapshot(self.path, live, progress)
        self._room = max(self.path.stat().st_size, _LEAST_JOURNAL_BYTES)
        self._file.truncate(0)
        self._append({"spikeloom": "stream journal", "version": storage.FORMAT_VERSION, "follows": checksum})

    def record(self, progress: Mapping[str, Any], events: NamedEvents | None = None) -> None:
        """Once it returns, a kill cannot lose these events."""
        self._append({"progress": progress} | ({"events": events_to_json(events)} if events else {}))

    def _append(self, record: Mapping[str, Any]) -> None:
        line = json.dumps(record).encode() + b"\n"
        self._room -= len(line)
        try:
            self._file.write(line)
            self._file.flush()
        except OSError as error:
            raise InputError(f"{journal_path(self.path)}: cannot be written: {error.strerror}") from error


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    has_state(path)
    with _locked_journal(path) as file:
        for scratch in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):  # left by a kill
            scratch.unlink()
        try:
            yield Journal(path, file)
        finally:
            if not os.fstat(file.fileno()).st_size:
                journal_path(path).unlink(missing_ok=True)


@contextmanager
def _locked_journal(path: Path) -> Iterator[IO[bytes]]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = journal_path(path).open("ab")
    except OSError as error:
        raise InputError(f"{path}: cannot hold a stream's state: {error.strerror}") from error
    try:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"{path}: another stream is running on this state") from error
        yield file
    finally:
        with suppress(OSError):  # a write that failed has been reported
            file.close()


def _save_snapshot(path: Path, live: LiveNetwork, progress: Mapping[str, Any]) -> str:
    if any(path.resolve() == file.resolve() for file in staging.run_files(live.run.path)):
        raise InputError(f"{path}: is one of the run's own files; choose another name")
    arrays = live.histories.arrays() | {"ids": np.frombuffer(json.dumps(live.numbering.ids).encode(), np.uint8)}
    return storage.save(path, _KIND, {"run": _identity(live.run), "progress": progress}, arrays)


def _identity(run: Run) -> str:
    """Histories hold no weight, so they serve every run that was prepared from the same events in the same way."""
    checksum: str = run.manifest["files"][staging.GRAPH]
    return checksum


def _require_own(path: Path, snapshot: storage.Stored, run: Run) -> None:
    if snapshot.content.get("run") != _identity(run):
        raise InputError(f"{path}: is the state of another run than {run.path}; choose another name")


def _records(path: Path, follows: str) -> Iterator[dict[str, Any]]:
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a forbidden path)
        return
    try:
        with path.open("rb") as file:
            records = (json.loads(line) for line in file if line.endswith(b"\n"))
            header = next(records, None)
            if header and header["follows"] == follows:
                yield from records
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: is damaged ({error}); delete it to go on from the last snapshot") from error
