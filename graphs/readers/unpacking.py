"""Reads a file's bytes, undoing any compression within limits on size."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from spikeloom.base.errors import InputError
from spikeloom.base.memory import require_memory
from spikeloom.base.text import examples

MAX_EXPANDED_BYTES = 4 * 10**9
COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz|zip)$")

_CHUNK_BYTES = 2**24
_SMALL_READ_BYTES = 4_096
_USUAL_EXPANSION = 50
_MEMORY_PER_BYTE = 10
_STREAMS: dict[bytes, Callable[..., Any]] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY": bz2.open, rb"\xfd7zXZ": lzma.open}
_AUXILIARY_FILE = re.compile(r"(^|/)(__macosx/|\.|readme|licen[cs]e)|/$", re.IGNORECASE)
_SIGNATURES_NOT_READ = {
    rb"\x93NUMPY": "a NumPy array, which can only hold labels or features",
    rb"\x80[\x02-\x05]": "a Python pickle, which could run code",
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook (.xls)",
    rb"MATLAB \d": "a MATLAB file",
    rb"\x89HDF": "an HDF5 file",
    rb"SQLite format": "an SQLite database",
    rb"ARROW1": "an Arrow or Feather file",
    rb"%PDF": "a PDF document",
    rb"\x28\xb5\x2f\xfd": "a Zstandard archive",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7-Zip or RAR archive",
    rb"(?s:.{257})ustar[\0 ]": "a tar archive",
    rb"PK\x03\x04(?s:.{26})mimetype": "an OpenDocument file",
    rb"PK\x03\x04(?s:.{26})[ -~]*data\.pkl": "a PyTorch pickle, which could run code",
    rb"(?i)\s*(strict\s+)?(di)?graph\b[^\n\[,]*\s*\{\s": "a Graphviz DOT file",
    rb"(?i)nodedef>": "a GDF file",
    rb"(?i)dl[\s,]+n\s*=": "a UCINET DL file",
    rb"(#.*\n)*LEDA\.GRAPH": "a LEDA file",
    rb">>(graph|sparse)6<<": "a graph6 or sparse6 file",
    rb"(c\b.*\n)*p (edge|sp|col) \d+ \d+": "a DIMACS file",
    rb"@prefix |<http\S+> <http": "an RDF file",
    rb"(?i)\s*<(!doctype )?html": "a web page",
}


@dataclass(frozen=True)
class Unpacked:
    """A decompressed file. `name` is in lower case, and is that of the file inside any compression."""

    origin: str
    name: str
    data: bytes

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def utf8(self, encoding: str | None) -> bytes:
        """Return the text as checked UTF-8, with plain line ends."""
        data = self.data
        if encoding or not data.isascii():
            try:
                data = data.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
            except UnicodeError as error:
                line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
                cause = f"not {encoding or 'UTF-8'} text; name its encoding, as in --encoding cp1252 or utf-16"
                raise InputError(f"{self.origin}, line {line}: {cause}") from None
        if b"\0" in data:
            line = data.count(b"\n", 0, data.index(b"\0")) + 1
            raise InputError(f"{self.origin}, line {line}: holds binary data, or needs --encoding utf-16")
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


class _SmallReads(io.BytesIO):
    """Returns few bytes at a time, so that its position shows how far a decompressor has come."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(min(size or 0, _SMALL_READ_BYTES))


def unpack(path: Path) -> Unpacked:
    origin = str(path)
    name = COMPRESSED_SUFFIX.sub("", path.name.lower())
    try:
        require_room(origin, path.stat().st_size)
        data = path.read_bytes()
        _refuse_other_formats(origin, data)
        opener = next((opener for signature, opener in _STREAMS.items() if re.match(signature, data)), None)
        if opener:
            check_expanded(origin, _stated_xz_size(data) if opener is lzma.open else 0)
            data = _expand(origin, data, opener)
        elif data.startswith(b"PK\x03\x04"):
            name, data = _unzip(origin, data)
    # zipfile raises RuntimeError for a password or an unknown method.
    except (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise unreadable(path, error) from None
    _refuse_other_formats(origin, data)
    return Unpacked(origin, name, data)


def unreadable(path: Path | str, error: Exception) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path}: no such file or folder")
    cause = str(getattr(error, "strerror", None) or error).partition("\n")[0]
    return InputError(f"{path}: cannot be read: {cause}")


def require_room(origin: str, text_bytes: int) -> None:
    remedy = "leave out unused columns or some rows, or use a larger machine"
    require_memory(_MEMORY_PER_BYTE * text_bytes, f"reading {origin}", remedy)


def _refuse_other_formats(origin: str, data: bytes) -> None:
    for signature, title in _SIGNATURES_NOT_READ.items():
        if re.match(signature, data[:4_096]):
            advice = "unpack it first" if title.endswith("archive") else "save the table as CSV or the graph as GraphML"
            raise InputError(f"{origin}: this is {title}. That format is not read here; {advice}")


def check_expanded(origin: str, size: float) -> None:
    if size > MAX_EXPANDED_BYTES:
        limit = f"{MAX_EXPANDED_BYTES / 1e9:g} GB"
        raise InputError(f"{origin}: would expand beyond the limit of {limit}; if it is sound, unpack it first")


def _stated_xz_size(data: bytes) -> int:
    """Read the last xz stream's size from its index: a count, then each block's two sizes, seven bits a byte."""
    if not data.endswith(b"YZ"):
        return 0
    index_bytes = 4 * int.from_bytes(data[-8:-4], "little")
    numbers = re.findall(rb"[\x80-\xff]{0,8}[\0-\x7f]", data[-15 - index_bytes : -16][:100_000])
    return sum((byte & 0x7F) << 7 * place for size in numbers[2::2] for place, byte in enumerate(size))


def _expand(origin: str, data: bytes, opener: Callable[..., Any]) -> bytes:
    """Decompress in chunks. No stated size covers all streams, so the total is predicted from each chunk."""
    packed = _SmallReads(data)
    expanded = io.BytesIO()
    with opener(packed) as stream:
        while True:
            before = packed.tell()
            if expanded.write(stream.read(_CHUNK_BYTES)) < _CHUNK_BYTES:
                return expanded.getvalue()
            expansion = _CHUNK_BYTES / max(packed.tell() - before, 1)
            to_come = expansion * (len(data) - packed.tell() + _SMALL_READ_BYTES) if expansion > _USUAL_EXPANSION else 0
            check_expanded(origin, expanded.tell() + to_come)
            require_room(origin, expanded.tell())


def _unzip(origin: str, data: bytes) -> tuple[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_expanded(origin, size)
        require_room(origin, size)
        if "xl/workbook.xml" in archive.namelist():
            return "workbook.xlsx", data
        names = [name for name in archive.namelist() if not _AUXILIARY_FILE.search(name)]
        if len(names) != 1:
            raise InputError(f"{origin}: holds {len(names)} files ({examples(names)}); unpack it and give one of them")
        expanded = io.BytesIO()
        with archive.open(names[0]) as member:
            shutil.copyfileobj(member, expanded)  # in pieces, so a member that understates its size stops there
        return names[0].lower(), expanded.getvalue()
