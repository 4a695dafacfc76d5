"""The journal of what a stream took in since its last snapshot.

Each line is a JSON record, a space, and the CRC-32 of all records so far. The first record names the snapshot that the
journal follows. Events are on the disk before they are answered, so a last line that is cut short can be left out.
"""

import fcntl
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.migrations.streams import upgrade_journal
from spikeloom.serving.order import LateRule
from spikeloom.serving.output import Position, writing
from spikeloom.serving.parsing import NamedEvents

JOURNAL_MARK = b'{"spikeloom": "stream journal"'
_MIN_JOURNAL_BYTES = 2**24  # between two snapshots


@dataclass(frozen=True)
class StreamProgress:
    """How far a stream has come in its input and its output.

    Attributes:
        lines: How many lines of the last input have been taken in. `digest` is their checksum.
        unanswered: Rows that may not have been written yet.
        out: The file of answers, and the place in it at which those rows, or else the next ones, belong.
        is_cut_off: The last input has not been followed to its end, so its sender may send lines again.
    """

    lines: int = 0
    digest: int = 0
    unanswered: str = ""
    out: Position | None = None
    is_cut_off: bool = False


class JournalEntry(NamedTuple):
    """A batch of events with their lines' numbers, or None for each, and the progress after them."""

    progress: StreamProgress
    events: NamedEvents | None
    lines: Array | None


class JournalContent(NamedTuple):
    """A journal's records, the checksum of the snapshot that it `follows`, and the `late` rule of its events."""

    follows: str = ""
    late: LateRule = "skip"
    records: tuple[JournalEntry, ...] = ()


def journal_path(state: Path) -> Path:
    return state.with_name(f"{state.name}.journal")


class Journal:
    """Writes the journal of the snapshot `state`."""

    def __init__(self, state: Path, file: IO[bytes]) -> None:
        self.state = state
        self._path = journal_path(state)
        self._file = file
        self._room = 0
        self._checksum = 0

    @property
    def is_long(self) -> bool:
        """Whether it is as large as the snapshot. Saving only then keeps snapshots to a fixed share of the time."""
        return self._room < 0

    def clear(self) -> None:
        """Empty the journal, once a new snapshot holds all of its records."""
        with writing(self._path):
            folder = os.open(self.state.parent, os.O_RDONLY)
            try:
                os.fsync(folder)  # or a power cut could bring back the old snapshot
            finally:
                os.close(folder)
            self._file.truncate(0)
        self._checksum = 0

    def restart(self, snapshot: str, late: LateRule) -> None:
        """Begin again, after the new snapshot with this checksum."""
        self.clear()
        self._room = max(self.state.stat().st_size, _MIN_JOURNAL_BYTES)
        self._add({"spikeloom": "stream journal", "version": storage.FORMAT_VERSION, "follows": snapshot, "late": late})

    def record(self, progress: StreamProgress, events: NamedEvents | None = None, lines: Array | None = None) -> None:
        """Append a record. Once this returns, neither a kill nor a power cut can lose its events."""
        if events is None or lines is None:
            self._add({"progress": vars(progress)})
            return
        columns = [events.sources, events.targets, events.times.tolist(), events.values.T.tolist()]
        record = {"progress": vars(progress), "events": columns, "lines": lines.tolist()}
        if not np.array_equal(events.known, events.times):
            record["known"] = events.known.tolist()
        if events.marked is not None:
            record["marked"] = events.marked.tolist()
        self._add(record)
        with writing(self._path):
            os.fsync(self._file.fileno())

    def _add(self, record: Mapping[str, Any]) -> None:
        text = json.dumps(record).encode()
        self._checksum = zlib.crc32(text, self._checksum)
        self._room -= len(text)
        self._append(b"%s %08x\n" % (text, self._checksum))

    def _append(self, line: bytes) -> None:
        with writing(self._path):
            self._file.write(line)
            self._file.flush()


@contextmanager
def open_journal(state: Path) -> Iterator[Journal]:
    """Open and lock a state's journal. If it is empty in the end, its file is removed."""
    path = journal_path(state)
    try:
        state.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
    except OSError as error:
        raise InputError(f"{state}: cannot hold a stream's state: {error.strerror}") from error
    is_own = False
    try:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_own = os.fstat(file.fileno()).st_nlink > 0  # its last user may just have removed it
        if not is_own:
            raise InputError(f"{state}: another stream is running on this state")
        yield Journal(state, file)
    finally:
        if is_own and not os.fstat(file.fileno()).st_size:
            path.unlink(missing_ok=True)
        with suppress(OSError):  # a write that failed has been reported
            file.close()


def read_journal(state: Path) -> JournalContent:
    """Read all complete records. Any damage but a torn last line is an `InputError`."""
    path = journal_path(state)
    try:
        *lines, torn = path.read_bytes().split(b"\n")
    except FileNotFoundError:
        return JournalContent()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    records = []
    follows = ""
    late: LateRule = "skip"
    number = 1
    checksum = 0
    try:
        for line in upgrade_journal(lines):
            checksum = zlib.crc32(line[:-9], checksum)
            if line[-9:] != b" %08x" % checksum:
                raise ValueError("its checksum does not match")
            record = json.loads(line[:-9])
            if number == 1:
                follows, late = record["follows"], record["late"]
            else:
                records.append(read_record(record))
            number += 1
        if torn[-10:-1] == b" %08x" % zlib.crc32(torn[:-10], checksum):
            raise ValueError("it is whole, but its line end was altered")
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise damaged(state, f"line {number}: {'it has no ' * isinstance(error, KeyError)}{error}") from error
    return JournalContent(follows, late, tuple(records))


def damaged(state: Path, cause: str) -> InputError:
    """Return the error for a damaged journal."""
    return InputError(
        f"{journal_path(state)}: is damaged ({cause}). Restore it; or delete it, which loses the events since the "
        "last snapshot, and send those again"
    )


def read_record(stored: Mapping[str, Any]) -> JournalEntry:
    """Decode a record that `Journal.record` wrote."""
    progress = StreamProgress(**stored["progress"])
    if "events" not in stored:
        return JournalEntry(progress, None, None)
    sources, targets, times, columns = stored["events"]
    if not len(sources) == len(targets) == len(times):
        raise ValueError("its columns differ in length")
    values = np.array(columns, np.uint8).reshape(len(columns), len(times)).T.copy()
    known = np.array(stored.get("known", times), np.float64)
    marked = np.array(stored["marked"], bool) if "marked" in stored else None
    events = NamedEvents(sources, targets, np.array(times, np.float64), values, known, marked)
    return JournalEntry(progress, events, np.array(stored["lines"], int))
