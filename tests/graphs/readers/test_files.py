import gzip
import sys
from datetime import date
from decimal import Decimal

import pandas as pd
import pytest

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers import delimited
from spikeloom.graphs.readers.delimited import arrow_reader
from tests.graphs.readers.reading import events, microseconds, read, save

CLEAN = "source,target,time\na,b,1\nb,007,2\n007,7,10\n"
ROWS = CLEAN.partition("\n")[2]
EXPECTED = [("a", "b", 1), ("b", "007", 2), ("007", "7", 10)]
SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "aligned spaces": CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "padded": CLEAN.replace(",", " , "),
    "quoted": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "quoted and padded": '"' + CLEAN.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "quoted and aligned": ' "' + CLEAN.strip().replace(",", '"  "').replace("\n", '" \n "') + '"',
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "no header": ROWS,
    "other names": "From ID,TO_ID,Time (s)\n" + ROWS,
    "unknown names": "who,whom,tick\n" + ROWS,
    "header in a comment": "# A graph\n# FromNodeId\tToNodeId\tTime\n" + ROWS.replace(",", "\t"),
    "titles": 'The "first export,,\nMade on, 2020-01-01\n,,\n' + CLEAN,
    "title with a year": "Contacts 2020,,\n,,\nwho,whom,tick\n" + ROWS,
    "title and no header": "My graph\n" + ROWS,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n \n"),
    "comments": CLEAN.replace("\n", '\n# one, "two, three, four\n#five\n'),
    "markdown fence": f"```csv\n{CLEAN}```\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "repeated header": CLEAN.replace("b,007", "source,target,time\nb,007"),
    "reordered and extra": ",time,weight,target,source\n0,1,5,b,a\n1,2.0,,007,b\n2,10,5,7,007\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert events(read(save(tmp_path, SAVED_AS[form]))) == EXPECTED


def test_gzip(tmp_path):
    assert events(read(save(tmp_path, gzip.compress(CLEAN.encode()), "e.csv.gz"))) == EXPECTED


def test_parquet_keeps_large_ids_and_its_path_is_no_pattern(tmp_path):
    for name, source in {"e[1].parquet": 2**70 + 1, "e1.parquet": 5}.items():
        pd.DataFrame({"src": [Decimal(source)], "dst": ["007"], "day": [date(2020, 3, 4)]}).to_parquet(tmp_path / name)
    assert events(read(tmp_path / "e[1].parquet")) == [(str(2**70 + 1), "007", microseconds("2020-03-04"))]


@pytest.mark.parametrize("odd", ["007", "+7", "-7", str(2**64), "#tag", "NA", "=1+1", "C#"])
def test_one_odd_id_far_down_a_file_of_integers_stays_text(tmp_path, odd):
    dataset = read(save(tmp_path, "7,8,1\n" * 20_000 + f"{odd},7,2\n"))
    assert set(dataset.ids) == {"7", "8", odd}
    assert events(dataset)[-2:] == [("7", "8", 1), (odd, "7", 2)]


def test_ids_that_are_also_column_names_are_not_a_header(tmp_path):
    assert events(read(save(tmp_path, "u v 1\nv w 2\n"))) == [("u", "v", 1), ("v", "w", 2)]


def test_only_what_was_guessed_or_left_out_is_noted(tmp_path):
    assert read(save(tmp_path, "# remark\n" + CLEAN)).notes == ()
    notes = "\n".join(read(save(tmp_path, "Export\n" + CLEAN + "# remark\n" + CLEAN)).notes)
    assert all(f"skipped {what}" in notes for what in ("the title 'Export'", "1 comment line", "1 repeated header"))
    assert "source is column 1, target is column 2, time is column 3" in read(save(tmp_path, ROWS)).notes[0]


@pytest.mark.parametrize("form", SAVED_AS)
def test_rows_read_one_by_one_give_the_same(tmp_path, monkeypatch, form):
    monkeypatch.setattr(delimited, "_regular_batches", lambda *_: None)
    assert events(read(save(tmp_path, SAVED_AS[form]))) == EXPECTED


@pytest.mark.parametrize("rows", ['a,b,1,"x\nb,c,2,y"\nc,d,3,z\n', 'a,b,1,"x\nb,c,2,y\nc,d,3,12" z"\n'])
def test_a_stray_quote_that_would_hide_rows_is_refused_by_its_line(tmp_path, rows):
    with pytest.raises(InputError, match="line 2: a quote opens here"):
        read(save(tmp_path, "source,target,time,note\n" + rows))


def test_a_value_that_spans_lines_is_warned_of_by_its_line(tmp_path):
    dataset = read(
        save(tmp_path, 'source,target,time,note\na,b,1,x\nb,c,2,"Hi,\nsee you, Bob, or, not\nAnn"\nc,d,3,z\n')
    )
    assert events(dataset) == [("a", "b", 1), ("b", "c", 2), ("c", "d", 3)]
    assert "line 3: a quoted value spans lines" in dataset.warnings[0]


def test_a_stray_quote_between_tabs_is_text(tmp_path):
    songs = ['"Heroes', "Low", '12" mix"', '"Time', 'Fame"', '"Stay']
    dataset = read(save(tmp_path, "".join(f'"u{n}"\t{n}\t{song}\n' for n, song in enumerate(songs))), columns="1,3,2")
    assert (events(dataset), dataset.warnings) == ([(f"u{n}", song, n) for n, song in enumerate(songs)], ())


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ('"to" "from" "time"', '"{n}" {j} {i} 2020-03-14 09:30:00'),
        ('"to" "from" "time"', '"{n}" "{j}" "{i}" "2020-03-14 09:30"'),
        ("from\tto\ttime", "{n}\t{i}\t{j}\t2020-03-14 09:30"),
    ],
)
def test_r_leaves_its_row_numbers_out_of_the_header(tmp_path, header, row):
    rows = [row.format(n=n, i=n % 3, j=n % 4 + 7) for n in range(1, 10)]
    moment = microseconds("2020-03-14T09:30")
    assert events(read(save(tmp_path, "\n".join([header, *rows])))) == [
        (f"{n % 3}", f"{n % 4 + 7}", moment) for n in range(1, 10)
    ]


def test_a_header_that_lacks_another_name_is_refused_and_is_no_adjacency_list(tmp_path):
    with pytest.raises(InputError, match=r"too long: 3 values where the header has 2$"):
        read(save(tmp_path, "from to\n1 2 5\n2 3 6\n"))


def test_columns_by_name_and_by_position(tmp_path):
    path = save(tmp_path, "Title\nx,Buyer,Seller,At\n9,a,b,1\n9,b,c,2\n")
    assert events(read(path, columns="buyer,seller,at")) == [("a", "b", 1), ("b", "c", 2)]
    assert events(read(path, columns="3,2")) == [("b", "a", 0), ("c", "b", 0)]
    with pytest.raises(InputError, match="'when' matches no column; its columns are 'x', 'Buyer'"):
        read(path, columns="buyer,seller,when")


def test_a_weight_is_not_a_time(tmp_path):
    assert read(save(tmp_path, "source,target,weight\na,b,3\n")).time_kind == "none"
    assert events(read(save(tmp_path, "1,2,5,1600000000\n"))) == [("1", "2", 1_600_000_000)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("source,target,time\n", "a header but no rows"),
        (CLEAN + "\n# remark\nx,y\n", "line 7: the row is too short: 2 values where the header has 3"),
        ("1,2\n1,3,5\n2,3,6\n", "line 1: the row is too short"),
        ("source,target,time,weight\na,b,1,1\na,2,1\n", "line 3: the row is too short"),
        ("source,target,time,weight\na,b,1,1\na,c,1,ca. 5\nb,c,2,3\n", "line 3: 'ca. 5' is not a number"),
        (CLEAN + "x,y,1,2\n", "line 5: the row is too long"),
        (CLEAN + "x,y,1,2,3,4\n", "line 5: the row is too long: 6 values"),
        (CLEAN + 'x,"y,1\nz,w,2\n', "line 5: a quote opens here"),
        (CLEAN + 'x,y,"1', "line 5: a quote opens here"),
        (CLEAN + '"x\ny",z,1\nx,,2\n', "line 7: the target is missing"),
        (CLEAN.encode() + "José,b,1\n".encode("latin-1"), "line 5: not UTF-8"),
        (b"\x00\x01\x02", "line 1: holds binary data"),
        (b"PK\x03\x04rest", "damaged or cut off"),
        ("1\n2\n", "line 1: an edge needs a source and a target"),
        ("1 2 3 4\n2 3 4 5\n", "column 3 and column 4 could each be the time"),
        ("source,target,time,date\na,b,1,2\n", "'time' and 'date' could each be the time"),
        ("p,q,r,s\n1,2,3,4\n5,6,7,8\n", "cannot tell the source and target"),
    ],
)
def test_a_wrong_file_is_refused_with_its_name_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"edges\.csv.*{message}"):
        read(save(tmp_path, content))


@pytest.mark.parametrize("name", ["e.csv", "e.csv.gz", "e.parquet", "e.npz"])
def test_missing_and_broken_files(tmp_path, name):
    with pytest.raises(InputError, match=f"{name}: no such file"):
        read(tmp_path / name)
    with pytest.raises(InputError, match=name):
        read(save(tmp_path, gzip.compress(CLEAN.encode())[:-9], name))


def test_arrow_is_given_no_python_object():
    """Its threads would need the interpreter to let go of one, and abort a command that has just ended."""
    data = bytes(bytearray(b"a,b"))
    references = sys.getrefcount(data)
    reader = arrow_reader(data, b"\n")
    assert sys.getrefcount(data) == references
    assert reader.read() == b"a,b\n"
