"""The base class that describes a model to the commands. Nothing here imports PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from spikeloom.base.errors import InputError
from spikeloom.training.search_space import SearchSpace
from spikeloom.training.settings import Settings

if TYPE_CHECKING:  # `--help` reads this module, and must load nothing heavy
    from spikeloom.kernels.warming import WarmUp
    from spikeloom.training.learner import Learner


class ModelSpec(ABC):
    """A model that `train` can build.

    Attributes:
        name: What `--model` takes.
        title: Its name in messages and the report.
        data_kind: The `kind` of data that it reads.
        options: The class of its options.
        fixed: Common options that it does not use.
        memory_advice: What to do if it does not fit in memory.
    """

    name: str
    title: ClassVar[str]
    data_kind: ClassVar[str]
    options: ClassVar[type[Settings]] = Settings
    fixed: ClassVar[frozenset[str]] = frozenset()
    memory_advice: ClassVar[str] = "use smaller widths or batches"

    @abstractmethod
    def build(self, settings: Any, data: Any) -> "Learner":
        """Make an untrained model for the data, with its loader. PyTorch's generator is already seeded."""

    def defaults(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return defaults that replace the common ones, given the user's `options`."""
        return {}

    def search_space(self, settings: Any) -> SearchSpace:
        """Return what `search` varies."""
        raise InputError(f"the model {self.name} has no search space")

    def idle_options(self, prepared: Callable[[], Any]) -> set[str]:
        """Name the options that `search` need not vary on the data, which `prepared` makes with the user's options."""
        return set()

    def warm_ups(self, settings: Any) -> list["WarmUp"]:
        """List the kernels that its training needs and that are slow to compile."""
        return []

    def require_usable(self, settings: Any, workers: int) -> None:
        """Raise if it cannot train here with so many workers, before any data is read."""
        if settings.device != "cpu":
            from spikeloom.training.devices import usable_device

            usable_device(settings.device)

    def conversion_refusal(self, settings: Any) -> str | None:
        """Say why the trained model will have no integer form, if so."""
        return None

    def comparison_refusal(self, settings: Any) -> str | None:
        """Say why `compare` cannot build fair baselines from these settings, if so."""
        return None

    def data_warnings(self, settings: Any, data: Any) -> list[str]:
        """Say what about the prepared data will hurt this model."""
        return []


def engine_warm_up() -> "WarmUp":
    """Return the warm-up of the native engine's kernel for nodes."""
    from spikeloom.kernels.warming import WarmUp
    from spikeloom.sim.kernels import run_population

    return WarmUp(run_population, "spikeloom.sim.warm_up")
