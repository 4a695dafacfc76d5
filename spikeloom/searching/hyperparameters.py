"""A model's search space, less what the user has fixed."""

from collections.abc import Collection, Iterator
from typing import Any

from spikeloom.base.errors import InputError
from spikeloom.base.units import flags_text
from spikeloom.searching.trials import Positions
from spikeloom.training.models import MODELS, parse_settings
from spikeloom.training.search_space import Options
from spikeloom.training.settings import Settings


class Hyperparameters:
    """The hyperparameters that a search varies, each with its values.

    Args:
        given: The user's options, which stay as they are.
        idle: Options that would change nothing on this data.

    Attributes:
        values: By hyperparameter, those that go with the user's options.
    """

    def __init__(self, given: Options, idle: Collection[str] = ()) -> None:
        self._given = given
        self._base = parse_settings(given)
        self._space = MODELS[self._base.model].search_space(self._base)
        self.values: dict[str, list[Any]] = {}
        for name, values in self._space.choices.items():
            usable = [value for value in values if self._goes_with_given(name, value)]
            if usable and name not in given and name not in idle:
                self.values[name] = usable

    def starts(self) -> list[Positions]:
        starts = []
        for start in self._space.starts:
            wanted = {name: start.get(name, getattr(self._base, name)) for name in self.values}
            starts.append({name: self._position(name, value) for name, value in wanted.items()})
        return starts

    def cheaper(self, positions: Positions) -> Iterator[Positions]:
        """Yield ever cheaper choices, until every hyperparameter that lowers the cost is at its end."""
        while cost_options := [name for name in self._space.cost_options if positions.get(name)]:
            for name in cost_options:
                positions = positions | {name: positions[name] - 1}
                yield positions

    def varied(self, positions: Positions) -> Options:
        """Return the options that these positions add to the user's."""
        chosen = self._space.completed({name: self.values[name][place] for name, place in positions.items()})
        return {name: value for name, value in chosen.items() if name not in self._given}

    def describe(self, positions: Positions) -> str:
        """Return the flags that these positions add to the user's, less those that change nothing."""
        settings = self.settings(positions)
        varied = self.varied(positions)
        changed = {name: varied[name] for name in varied if getattr(settings, name) != getattr(self._base, name)}
        return flags_text(changed) or "the defaults"

    def settings(self, positions: Positions) -> Settings:
        return parse_settings(self.varied(positions) | self._given)

    def _position(self, name: str, value: Any) -> int:
        values = self.values[name]
        return values.index(value) if value in values else len(values) - 1

    def _goes_with_given(self, name: str, value: Any) -> bool:
        try:
            parse_settings(self._space.completed({name: value}) | self._given)
        except InputError:
            return False
        return True
