"""One graph, written in many ways, is read as that graph or refused; it is never read as another."""

import bz2
import gzip
import lzma
import random
from collections import Counter
from datetime import datetime, timedelta

from spikeloom.base.errors import InputError
from tests.graphs.readers.reading import events, microseconds, read, save

HEADERS = [
    None,
    None,
    {"source": "source", "target": "target", "time": "time", "weight": "weight"},
    {"source": "SRC", "target": "Dst", "time": "TimeStamp", "weight": "Amount"},
    {"source": "i", "target": "j", "time": "t", "weight": "w"},
    {"source": "who", "target": "whom", "time": "tick", "weight": "size"},
]
DATE_SPELLINGS = ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d-%b-%Y", "%Y%m%d"]
PACKERS = [bytes, bytes, gzip.compress, bz2.compress, lzma.compress]


def spelled_times(draw, ticks):
    """The cells, and the times that they mean."""
    start = draw.choice([None, None, 0, 5_000, 1_600_000_000])
    if start is not None:
        return [str(start + tick) for tick in ticks], [start + tick for tick in ticks]
    days = [datetime(2020, 1, 1) + timedelta(days=tick) for tick in ticks]
    spelling = draw.choice(DATE_SPELLINGS)
    return [day.strftime(spelling) for day in days], [microseconds(day) for day in days]


def written_graph(draw):
    """A file's bytes, and the events that it holds."""
    nodes = draw.choice([6, 15, 40])
    name = draw.choice([str, "n{}".format, lambda node: str(1_100 + node)])
    pairs = [draw.sample(range(nodes), 2) for _ in range(5 * nodes)]
    ticks = [draw.randrange(draw.choice([5, 60])) for _ in pairs]
    if draw.random() < 0.5:
        ticks.sort()
    cells, times = spelled_times(draw, ticks)
    columns = {"source": [name(u) for u, _ in pairs], "target": [name(v) for _, v in pairs], "time": cells}
    expected = list(zip(columns["source"], columns["target"], times, strict=True))
    if draw.random() < 0.4:
        columns["weight"] = [f"{draw.uniform(0, 9):.2f}" for _ in pairs]

    order = draw.sample(list(columns), len(columns))
    header = draw.choice(HEADERS)
    if header is None or header["source"] == "who":  # then only its place says which end is the source
        ends = iter(["source", "target"])
        order = [next(ends) if role in ("source", "target") else role for role in order]
    rows = [[header[role] for role in order]] if header else []
    rows += zip(*(columns[role] for role in order), strict=True)
    separator = draw.choice([",", "\t", ";", " ", "|"])
    title = draw.choice([[], [], ["# exported"], ["Contacts", ""]])
    text = draw.choice(["\n", "\r\n"]).join(title + [separator.join(row) for row in rows])
    return draw.choice(PACKERS)(text.encode()), expected


def test_that_graph_or_a_refusal(tmp_path):
    refusals = []
    for seed in range(250):
        content, expected = written_graph(random.Random(seed))
        try:
            dataset = read(save(tmp_path, content))
            assert events(dataset) == expected, f"seed {seed}: {dataset.warnings}"
        except InputError as error:
            refusals.append(str(error))
    unsorted = [message for message in refusals if "is not sorted" in message]  # these must be asked about
    assert len(refusals) - len(unsorted) < 50
    assert [message for message in refusals if "--columns" not in message and "--date-order" not in message] == []


def test_small_times_among_the_ids_with_no_header(tmp_path):
    outcomes = Counter()
    for seed in range(150):
        draw = random.Random(seed)
        nodes = range(draw.choice([8, 30, 200]))
        steps = draw.choice([3, 12, 50])
        ends = draw.choice([draw.sample, draw.choices])  # without loops, or with them
        rows = [(*map(str, ends(nodes, k=2)), draw.randrange(steps)) for _ in range(draw.choice([60, 300]))]
        order = draw.choice(["time", "source", "none"])
        rows.sort(key=lambda row: {"time": row[2], "source": int(row[0]), "none": 0}[order])
        pattern = draw.choice(["{0} {1} {2}\n", "{0} {2} {1}\n", "{2} {0} {1}\n"])
        try:
            assert events(read(save(tmp_path, "".join(pattern.format(*row) for row in rows)))) == rows, f"seed {seed}"
            assert order == "time", "an unsorted number was taken for the time"
        except InputError:
            outcomes["plain refused" if pattern.endswith("{2}\n") else "refused"] += order == "time"
    assert outcomes["plain refused"] == 0
    assert outcomes["refused"] < 14
