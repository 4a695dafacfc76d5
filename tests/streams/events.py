"""A small generated stream of payments, and how to train on it quickly."""

import io

import numpy as np
import pandas as pd

import spikeloom

QUICK = {"widths": (24, 8), "epochs": 3}
LINKS = {"task": "links", **QUICK}
EVENTS = {"task": "events", "event_labels": "fraud", "attributes": "amount,channel", "outcomes": "rating", **QUICK}
EVENTS["outcome_delay"] = 0
TRAINED_ROWS = 2_400


def payments(count=3_000, accounts=90, seed=0):
    """Most go to one of three friends, and new accounts keep coming. Fraud is large, and goes to every ninth account.

    Many events share a time. The row `TRAINED_ROWS` is later than the one before it.
    """
    random = np.random.default_rng(seed)
    existing = np.linspace(accounts / 2, accounts, count).astype(int)
    source = random.integers(existing)
    friend = (source * 7 + random.integers(1, 4, count)) % (accounts // 2)
    target = np.where(random.random(count) < 0.85, friend, random.integers(existing))
    amount = random.lognormal(3, 1, count).round(2)
    fraud = (target % 9 == 0) & (amount > 15)
    gaps = random.integers(0, 4, count) ** 3 + (np.arange(count) == TRAINED_ROWS)
    return pd.DataFrame(
        {
            "source": [f"a{number}" for number in source],
            "target": [f"a{number}" for number in target],
            "time": 1_000 + gaps.cumsum(),
            "amount": amount,
            "channel": random.choice(["web", "shop", "phone"], count),
            "rating": np.where(fraud, 1, random.integers(3, 6, count)),
            "fraud": fraud.astype(int),
        }
    )


EARLIER = payments()[:TRAINED_ROWS]
LATER = payments()[TRAINED_ROWS:].reset_index(drop=True)


class Killed(BaseException):
    """Stands for a kill."""


def ends(table):
    return table.source, table.target, table.time


def streamed(run, text, tmp_path, **options):
    """The answers to these lines, and the counts."""
    data = tmp_path / "lines.txt"
    data.write_bytes(text if isinstance(text, bytes) else text.encode())
    answers = io.StringIO()
    counts = spikeloom.stream(run, data, answers, **options)["stream"]
    return read_answers(answers.getvalue()), counts


def read_answers(text):
    table = pd.read_csv(io.StringIO(text), dtype=str)
    return table.assign(**{name: table[name].map(float) for name in table if name.startswith("score")})
