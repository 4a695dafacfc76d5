"""Reads a file's bytes, undoing any compression within limits on size."""

import io
import lzma
import re
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pyarrow as pa  # type: ignore[import-untyped,unused-ignore]
from pandas.io.common import get_handle

from spikeloom.base.errors import InputError
from spikeloom.base.memory import require_memory
from spikeloom.base.text import examples

MAX_EXPANDED_BYTES = 4 * 10**9
COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz|zst|zip)$")

_CHUNK_BYTES = 2**24
_SMALL_READ_BYTES = 4_096
_USUAL_EXPANSION = 50
_MEMORY_PER_BYTE = 10
_METHODS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY": "bz2", rb"\xfd7zXZ": "xz", rb"\x28\xb5\x2f\xfd|P\x2aM\x18": "zstd"}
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
        if method := next((method for signature, method in _METHODS.items() if re.match(signature, data)), None):
            data = _expand(origin, data, method)
        elif data.startswith(b"PK\x03\x04"):
            name, data = _unzip(origin, data)
    except (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise unreadable(path, error) from None
    _refuse_other_formats(origin, data)
    if data.startswith(b"PAR1\x15") and not data.endswith(b"PAR1"):
        raise unreadable(path, EOFError())
    return Unpacked(origin, name, data)


def unreadable(path: Path | str, error: Exception) -> InputError:
    """Say why a file could not be opened, decompressed or decoded."""
    cause = "it is damaged or cut off, or not in the format that its name says; download or save it again"
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path}: no such file or folder")
    if isinstance(error, OSError) and error.strerror:
        cause = error.strerror
    elif isinstance(error, UnicodeError):
        cause = "it is not text in the given --encoding; with no byte order mark, write utf-16-le or utf-16-be"
    elif "files found in" in str(error):  # pandas has no error class for this
        cause = "the archive does not hold exactly one file; unpack it first"
    elif isinstance(error, RuntimeError):  # as zipfile and Arrow raise
        cause = "it needs a password, or a method that is not read here; unpack it first, or save it as CSV"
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


def _expand(origin: str, data: bytes, method: str) -> bytes:
    """Decompress in chunks. No stated size covers all streams, so the total is predicted from each chunk."""
    check_expanded(origin, _stated_xz_size(data) if method == "xz" else 0)
    packed, expanded, before = _SmallReads(data), io.BytesIO(), 0
    # Arrow lacks xz, and pandas needs another package for Zstandard.
    if method == "zstd":
        stream = pa.input_stream(packed, method)
    else:
        stream = get_handle(packed, "rb", compression=method, is_text=False).handle
    while expanded.write(stream.read(_CHUNK_BYTES)) == _CHUNK_BYTES:
        expansion, before = _CHUNK_BYTES / max(packed.tell() - before, 1), packed.tell()
        to_come = expansion * (len(data) - before + _SMALL_READ_BYTES) if expansion > _USUAL_EXPANSION else 0
        check_expanded(origin, expanded.tell() + to_come)
        require_room(origin, expanded.tell())
    return expanded.getvalue()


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
