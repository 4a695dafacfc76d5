"""A search's progress. It is a file of its own until there is a run, and then one of the run's results."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.migrations.manifests import upgrade_search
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
        space: The values among which the trials have their positions.
        data_checksum: The checksum of the first trial's data.
        scored: The number of each trial that became a run, and so was scored on the test examples.
    """

    given: Options
    budget: Budget
    space: dict[str, list[Any]] = field(default_factory=dict)
    data_checksum: str | None = None
    seconds: float = 0.0
    trials: list[Trial] = field(default_factory=list)
    scored: list[int] = field(default_factory=list)

    @classmethod
    def read(cls, out: Path) -> "SearchJournal | None":
        """Read the journal in `out`, or return None if that holds nothing yet."""
        if (out / staging.SEARCH).exists():
            record = storage.load(out / staging.SEARCH, "search").content
        elif not staging.occupant(out):
            return None
        elif result := staging.is_finished(out) and Run(out).result("search"):
            record = result["journal"]
        else:
            raise InputError(f"{out}: holds a run that no search made; choose another folder, or pass --overwrite")
        journal = cls(**upgrade_search(record))
        journal.budget = Budget(**record["budget"])
        journal.trials = [Trial.from_json(trial) for trial in record["trials"]]
        return journal

    def save(self, out: Path) -> None:
        storage.save(out / staging.SEARCH, "search", self.to_json())

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"budget": self.budget.model_dump(), "trials": [trial.to_json() for trial in self.trials]}
