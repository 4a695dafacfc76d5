"""A search's progress. It is a file of its own until there is a run, and then one of the run's results."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.graphs.dataset import RULES_VERSION
from spikeloom.runs import staging
from spikeloom.runs.folder import Run
from spikeloom.searching.budget import Budget
from spikeloom.searching.trials import Trial
from spikeloom.training.search_space import Options


@dataclass
class SearchJournal:
    """What a search was asked, and what it has tried.

    Attributes:
        given: The user's options.
        dials: The values among which the trials have their positions.
        data_checksum: That of the first trial's graph.
        scored: The number of each trial that became a run, and so was scored on the test examples.
        rules: The format version by whose rules its data is prepared.
    """

    given: Options
    budget: Budget
    dials: dict[str, list[Any]] = field(default_factory=dict)
    data_checksum: str | None = None
    seconds: float = 0.0
    trials: list[Trial] = field(default_factory=list)
    scored: list[int] = field(default_factory=list)
    rules: int = RULES_VERSION

    @classmethod
    def read(cls, out: Path) -> "SearchJournal | None":
        """None if `out` holds nothing yet."""
        if (out / staging.SEARCH).exists():
            record = storage.load(out / staging.SEARCH, "search").content
        elif not staging.occupant(out):
            return None
        elif result := staging.is_finished(out) and Run(out).result("search"):
            record = result["journal"]
        else:
            raise InputError(f"{out}: holds a run that no search made; choose another folder, or pass --overwrite")
        record.setdefault("rules", 4)  # format version 5 had no other
        journal = cls(**record)
        journal.budget = Budget(**record["budget"])
        journal.trials = [Trial.from_json(trial) for trial in record["trials"]]
        return journal

    def save(self, out: Path) -> None:
        storage.save(out / staging.SEARCH, "search", self.to_json())

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"budget": self.budget.model_dump(), "trials": [trial.to_json() for trial in self.trials]}
