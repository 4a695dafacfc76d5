"""Many bad cells are refused together, and no good one with them."""

import numpy as np
import pytest

from spikeloom import InputError
from spikeloom.serving.date_screen import could_be_date
from spikeloom.serving.parsing import EventParser, _parse_distinct

DATES = (
    "2024-02-29T23:59:60.5+01:00",
    "2025-03-04 10:15:00Z",
    "2025-03-04T1015",
    "13/01/2025 9:05 p.m.",
    "1.2.24 10:00 UTC",
    "Tue, 4th of March 2025 at 10:15",
    "Sept 2025",
    "2025/12",
    "20250304",
    "45123.5",
)


@pytest.mark.parametrize("order", [None, "dmy", "mdy"])
def test_the_screen_rules_out_no_date_that_the_reader_takes(order):
    random = np.random.default_rng(0)
    texts = list(DATES)
    for text in random.choice(DATES, 400):
        place = random.integers(len(text))
        texts.append((text[:place] + random.choice([*"0139:-T x", ""]) + text[place + 1 :]).strip())
    refused = [text for text in texts if not could_be_date(text, order)]
    assert len(refused) > 100
    for text in refused:
        with pytest.raises(InputError):
            EventParser("date", order).times(np.array([text], object))


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("date", "2025-03-04 10:00:{:02}", "bad{}"),
        ("date", "2025-03-04 10:00:{:02}", "2025-02-30 10:00:{:02}"),
        ("date", "2025-03-04 10:00:{:02}", "2025-03-04 25:00:{:02}"),
        ("date", "2025-03-04 10:00:{:02}", "17000000{:02}"),
        ("date", "04/03/2025 10:{:02}", "03/14/2025 10:{:02}"),
        ("number", "{}", "bad{}"),
    ],
)
def test_bad_times_do_not_each_cost_a_call_of_the_reader(monkeypatch, kind, good, bad):
    reader = EventParser(kind, "dmy")
    texts = np.array([form.format(number) for number in range(60) for form in (good, bad)], object)
    expected = reader.times(texts[::2])
    calls = []
    table = reader._table
    monkeypatch.setattr(reader, "_table", lambda column: calls.append(1) or table(column))
    causes = np.full(len(texts), "", object)
    np.testing.assert_array_equal(_parse_distinct(reader.screened_times, texts, causes)[::2], expected)
    assert [repr(text) in cause for text, cause in zip(texts, causes, strict=True)] == [False, True] * 60
    assert len(calls) <= 2
