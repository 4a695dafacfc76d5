"""The options that every reader gets, and the messages that it collects."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from spikeloom.base.text import listed
from spikeloom.graphs.dataset import Schema
from spikeloom.graphs.reading_rules import ReadingRules
from spikeloom.graphs.settings import DataSettings


@dataclass(frozen=True)
class Reading:
    """The options and the messages of one call of `read_dataset`.

    Attributes:
        earlier: How a stored run's data was read, if this is to be read the same way.
        notes: Messages about what was decided.
        warnings: Messages about what may harm the result.
    """

    settings: DataSettings
    earlier: Schema | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def rules(self) -> ReadingRules:
        return self.earlier.reading if self.earlier else ReadingRules()

    def note(self, origin: str, text: str) -> None:
        self.notes.append(f"{origin}: {text}")

    def warn(self, origin: str, text: str) -> None:
        self.warnings.append(f"{origin}: {text}")

    def note_unused(self, origin: str, names: Iterable[str]) -> None:
        unused = listed(list(names))
        if unused:
            self.note(origin, f"unused: {unused}")
