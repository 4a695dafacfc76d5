import bz2
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers import unpacking
from tests.graphs.readers.reading import read, save

TABLE = b"".join(b"%d,%d\n" % tuple(pair) for pair in np.random.default_rng(0).integers(999, size=(20_000, 2)))


def zstandard(data):
    return pa.compress(data, "zstd", asbytes=True)


def zipped(data):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("edges.csv", data)
    return packed.getvalue()


def parquet(data):
    return pd.read_csv(io.BytesIO(data), names=["source", "target"]).to_parquet()


def workbook(data):
    saved = io.BytesIO()
    pd.read_csv(io.BytesIO(data), nrows=500).to_excel(saved)
    return saved.getvalue()


STREAMS = {"e.csv.gz": gzip.compress, "e.csv.bz2": bz2.compress, "e.csv.xz": lzma.compress, "e.csv.zst": zstandard}
FORMATS = STREAMS | {"e.zip": zipped, "e.parquet": parquet, "download": parquet, "e.xlsx": workbook}


@pytest.mark.parametrize("name", STREAMS)
def test_joined_streams_expand_whole(tmp_path, monkeypatch, name):
    monkeypatch.setattr(unpacking, "_CHUNK_BYTES", 10**5)
    file = unpacking.unpack(Path(save(tmp_path, STREAMS[name](TABLE) * 2, name)))
    assert (file.name, file.data) == ("e.csv", TABLE * 2)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_that_is_cut_off_is_called_so(tmp_path, name):
    content = FORMATS[name](TABLE)
    with pytest.raises(InputError, match=f"{name}: cannot be read: it is damaged or cut off"):
        read(save(tmp_path, content[: len(content) // 2], name))


@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_file_is_called_so(tmp_path, name):
    content = FORMATS[name](TABLE)
    with pytest.raises(InputError, match=f"{name}: cannot be read: it is damaged or cut off"):
        read(save(tmp_path, content[:12] + b"\xff" * (len(content) // 2) + content[12 + len(content) // 2 :], name))


def test_a_zip_with_a_password(tmp_path):
    content = bytearray(zipped(TABLE))
    content[content.rindex(b"PK\x01\x02") + 8] |= 1
    with pytest.raises(InputError, match="needs a password"):
        read(save(tmp_path, bytes(content), "e.zip"))


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_on_course_for_the_limit_is_refused_before_it_has_expanded(tmp_path, monkeypatch, name):
    monkeypatch.setattr(unpacking, "_CHUNK_BYTES", 10**5)
    monkeypatch.setattr(unpacking, "MAX_EXPANDED_BYTES", 10**8)
    part = STREAMS[name](bytes(10**6))
    with pytest.raises(InputError, match="would expand beyond"):
        read(save(tmp_path, part * 3 + b"damage that is never reached" + part * 300, name))
