"""Write a small generated graph as a user's tables: edges.csv, labels.csv, and later.csv with newcomers."""

import numpy as np
import pandas as pd

TEAMS, PEOPLE, NEWCOMERS, MESSAGES = ("design", "research", "sales"), 600, 30, 9_000

random = np.random.default_rng(0)
everyone = PEOPLE + NEWCOMERS
names = np.array([f"person{number}" for number in range(everyone)])
sender, receiver = random.integers(everyone, size=(2, MESSAGES))
receiver = np.where(random.random(MESSAGES) < 0.9, receiver // 3 * 3 + sender % 3, receiver)
# People join through the year, and the newcomers after it.
joined = np.maximum(sender, receiver) * 365 // PEOPLE
day = np.maximum(joined, random.integers(365, size=MESSAGES))
messages = pd.DataFrame({"from": names[sender], "to": names[receiver], "date": np.datetime64("2025-01-01") + day})

messages[day < 365].to_csv("edges.csv", index=False)
messages[day >= 365].to_csv("later.csv", index=False)
pd.DataFrame({"id": names[:PEOPLE], "label": np.resize(TEAMS, PEOPLE)}).to_csv("labels.csv", index=False)
