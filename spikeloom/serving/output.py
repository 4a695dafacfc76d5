"""Writes a stream's answers. A file of them is only ever appended to, unless the user asks to overwrite it."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TextIO

from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.runs.folder import Run, as_path
from spikeloom.runs.outputs import has_header
from spikeloom.runs.ownership import head

Position = tuple[str, int]


class Output:
    """A pipe, a device or a text stream. After a kill, its reader may get the last rows twice."""

    def __init__(self, file: IO[Any], name: str) -> None:
        self._file = file
        self._name = name

    @property
    def position(self) -> Position | None:
        """The file, and the place in it at which the next row belongs."""
        return None

    def begin(self, header: str, last: Position | None) -> None:
        """Write the header. `last` is the position that the stream's state recorded."""
        self.write(header)

    def write(self, text: str) -> None:
        with writing(self._name):
            self._file.write(text)
            self._file.flush()

    def sync(self) -> None:
        """Flush what was written to the disk, so that a power cut cannot lose it."""


class FileOutput(Output):
    """A file that is open for appending.

    Rows that it already has at `position` are not written again. So a row that a kill has cut short is completed, and
    a command that is repeated changes nothing.
    """

    _offset = 0
    _has_warned = False

    @property
    def position(self) -> Position:
        return self._name, self._offset

    def begin(self, header: str, last: Position | None) -> None:
        self._file.seek(0)
        first = self._file.readline()
        if first.endswith(b"\n"):
            self._offset = len(first)
        else:
            self.write(header)
        if last and last[0] == self._name and self._offset < last[1] <= self._size() and self._starts_row(last[1]):
            self._offset = last[1]

    def write(self, text: str) -> None:
        rows = text.encode()
        with writing(self._name):
            size = self._size()
            found = self._read(self._offset, len(rows))
            if rows.startswith(found):
                new = rows[len(found) :]
                self._offset += len(rows)
            else:
                differs = next(place for place, byte in enumerate(found) if byte != rows[place])
                same = rows.rfind(b"\n", 0, differs) + 1
                new = (b"" if self._starts_row(size) else b"\n") + rows[same:]
                self._offset = size + len(new)
                self._warn_of_others()
            self._file.write(new)
            self._file.flush()

    def sync(self) -> None:
        with writing(self._name):
            os.fsync(self._file.fileno())

    def _size(self) -> int:
        """Return the file's size. If it was truncated meanwhile, the next row moves to its end."""
        status = os.fstat(self._file.fileno())
        if not status.st_nlink:
            raise InputError(f"{self._name}: was deleted or replaced while the stream was writing to it")
        self._offset = min(self._offset, status.st_size)
        return status.st_size

    def _read(self, offset: int, count: int) -> bytes:
        return os.pread(self._file.fileno(), count, offset)

    def _starts_row(self, offset: int) -> bool:
        return self._read(offset - 1, 1) == b"\n"

    def _warn_of_others(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "Warning: %s has earlier answers, and the new ones are added after them, so an event that was "
                "answered before is there twice; --overwrite starts the file afresh",
                self._name,
            )


@contextmanager
def open_output(run: Run, out: Any, header: list[str], overwrite: bool, inputs: list[Path | None]) -> Iterator[Output]:
    """Open `out`, which is a path, a text stream, or None for standard output."""
    if out is None or hasattr(out, "write"):
        stream: TextIO = out or sys.stdout
        yield Output(stream, "the output")
        return
    path = as_path(out)
    if any(given and given.resolve() == path.resolve() for given in inputs):
        raise InputError(f"{path}: is an input of this command; choose another name")

    def is_earlier(file: Path) -> bool:
        return has_header(header)(file) or ",".join(header).encode().startswith(head(file))  # or cut short by a kill

    run.require_writable(path, is_earlier, overwrite, inputs)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        is_file = path.is_file() or not path.exists()
        file: IO[Any] = path.open("a+b") if is_file else path.open("w", encoding="utf-8", newline="")
    try:
        if is_file:
            _lock(file, path)
            run.require_writable(path, is_earlier, overwrite, inputs)  # another stream may just have written it
            if overwrite:
                file.truncate(0)
        yield FileOutput(file, str(path.resolve())) if is_file else Output(file, str(path))
    finally:
        with suppress(OSError):  # a write that failed has been reported
            file.close()


def _lock(file: IO[bytes], path: Path) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise InputError(f"{path}: another stream is writing to it; choose another name") from error


@contextmanager
def writing(name: Path | str) -> Iterator[None]:
    """Turn a failed write into an `InputError`. A closed pipe stays as it is, since it has its own exit status."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{name}: cannot be written: {error.strerror}") from error
