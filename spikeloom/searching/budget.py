"""What a network may cost, and what it does cost."""

import re
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from spikeloom.base.options import Section
from spikeloom.base.units import energy_text
from spikeloom.reporting.energy import TABLES, price

_PICOJOULES = {"": 1e12, "m": 1e9, "u": 1e6, "µ": 1e6, "μ": 1e6, "n": 1e3, "p": 1.0}
_ENERGY = re.compile(r"\s*([\d.e+-]+)\s*([muµμnp]?)j\s*")
_ROOM = 1.07  # other examples take other work, and more labels reach a test node, as no fold is hidden from it


class Cost(NamedTuple):
    """A network's cost for one example.

    `energy_pj` is estimated with Loihi 1's constants, and `cores` is None if it was not estimated.
    """

    operations: float
    feature_operations: float
    energy_pj: float
    cores: int | None

    @property
    def all_operations(self) -> float:
        return self.operations + self.feature_operations

    @property
    def all_energy_pj(self) -> float:
        """The energy of the network and of its features, which are priced as the host's other work is."""
        return self.energy_pj + price({"host": self.feature_operations}, TABLES["loihi1"])

    def with_room(self) -> "Cost":
        return self._replace(operations=self.operations * _ROOM, energy_pj=self.energy_pj * _ROOM)


def _in_picojoules(value: Any) -> Any:
    found = _ENERGY.fullmatch(value.lower()) if isinstance(value, str) else None
    return float(found[1]) * _PICOJOULES[found[2]] if found else value


def _ungrouped(value: Any) -> Any:
    """Read text such as `25,000` as its digits."""
    is_grouped = isinstance(value, str) and re.fullmatch(r"\d{1,3}(,\d{3})+", value.strip())
    return value.replace(",", "") if is_grouped else value


class Budget(Section):
    """Limits on a network's cost. Operations and energy include the features'. `max_energy` is in pJ."""

    max_cores: int | None = Field(None, ge=1)
    max_operations: Annotated[float, BeforeValidator(_ungrouped)] | None = Field(None, gt=0)
    max_energy: Annotated[float, BeforeValidator(_in_picojoules)] | None = Field(None, gt=0)

    @property
    def is_set(self) -> bool:
        return any(self.model_dump().values())

    def excess(self, cost: Cost) -> float:
        """Return the largest share of a limit that the cost takes. Up to 1, it is within the budget."""
        amounts = cost.cores or 0, cost.all_operations, cost.all_energy_pj
        pairs = zip(amounts, (self.max_cores, self.max_operations, self.max_energy), strict=True)
        return max((amount / most for amount, most in pairs if most), default=0.0)

    def describe(self, cost: Cost | None = None) -> str:
        """Name the limits or, given a cost, what that takes of each."""
        cost = cost or Cost(self.max_operations or 0, 0, self.max_energy or 0, self.max_cores)
        texts = [
            self.max_cores and f"{cost.cores:,} core{'' if cost.cores == 1 else 's'}",
            self.max_operations and f"{cost.all_operations:,.0f} operations",
            self.max_energy and energy_text(cost.all_energy_pj),
        ]
        return " and ".join(text for text in texts if text)
