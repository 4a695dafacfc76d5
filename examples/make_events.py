"""Write a small generated stream as a user's tables: payments.csv, and today.csv with the events that follow it."""

import numpy as np
import pandas as pd

ACCOUNTS = 200
PAYMENTS = 6_000
TODAY = 100

random = np.random.default_rng(0)
payer = random.integers(ACCOUNTS, size=PAYMENTS)
usual_payee = (7 * payer + random.integers(3, size=PAYMENTS)) % ACCOUNTS
payee = np.where(random.random(PAYMENTS) < 0.8, usual_payee, random.integers(ACCOUNTS, size=PAYMENTS))
amount = random.lognormal(3, 1, PAYMENTS).round(2)
# A few payees cheat on large payments, and their payers then rate them badly.
fraud = (payee % 15 == 0) & (amount > 20)
payments = pd.DataFrame(
    {
        "from": [f"account{number}" for number in payer],
        "to": [f"account{number}" for number in payee],
        "time": np.datetime64("2025-01-01T00:00:00") + random.integers(1, 1_800, PAYMENTS).cumsum(),
        "amount": amount,
        "rating": np.where(fraud, 1, random.integers(3, 6, PAYMENTS)),
        "fraud": fraud.astype(int),
    }
)

payments[:-TODAY].to_csv("payments.csv", index=False)
payments[-TODAY:].drop(columns="fraud").to_csv("today.csv", index=False)
