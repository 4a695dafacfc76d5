"""The options that every model has. A model's own settings extend them, and tell the steps what it needs."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator
from pydantic.fields import FieldInfo
from typing_extensions import Self

from spikeloom.base.options import AnyCase, Listed, Section, lower_case
from spikeloom.graphs.settings import DataSettings
from spikeloom.training.layers.settings import Surrogate, WeightBits
from spikeloom.training.search_space import SearchSpace

if TYPE_CHECKING:  # `--help` reads this module, and must load nothing heavy
    from spikeloom.kernels.warming import Exercise
    from spikeloom.training.loop import Assignment, ModelTrainer

MAX_WIDTH = 4_096
EVENT_OPTIONS = frozenset({"outcomes", "event_labels"})
CLASS_OPTIONS = frozenset({"split", "class_weights", "metric"})

Sizes = Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_WIDTH)], ...], Listed]
_Powers = Annotated[tuple[Annotated[float, Field(ge=0, le=8)], ...], Listed]


def _class_weights(value: Any) -> Any:
    """Text such as `fraud=10,spam=2` as a mapping."""
    if isinstance(value, str) and "=" in value:
        pairs = (part.rpartition("=") for part in value.split(","))
        return {name.strip(): weight for name, _, weight in pairs}
    return {str(name): weight for name, weight in value.items()} if isinstance(value, Mapping) else lower_case(value)


def _metric(value: Any) -> Any:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


_ClassWeights = Literal["balanced", "none"] | dict[str, Annotated[float, Field(ge=1e-6, le=1e6)]]
NodeMetric = Literal["micro_f1", "macro_f1", "auc", "average_precision"]


class ExampleSettings(Section):
    """What is to be learned, from which nodes, and with which computed features."""

    task: Annotated[str, AnyCase] = Field(
        "nodes", description="What to learn: nodes or events (their classes), links (future ones), or an added task."
    )
    train_ratio: float = Field(
        0.6, gt=0, lt=1, description="Share of labelled nodes for training, validation included. Of events: 0.85."
    )
    validation_ratio: float = Field(
        0.05, gt=0, lt=1, description="Share of labelled nodes for validation. Of events: 0.15."
    )
    inductive: bool = Field(False, description="Hide the test nodes and their edges during training.")
    feature_size: int = Field(128, ge=2, le=1_024, description="Dimensions of computed features: of their long range.")
    fading: _Powers | None = Field(
        None,
        min_length=1,
        description="Computed features weigh an event by (1 + age)^-POWER. Several powers share the dimensions "
        "equally. Default: 0 or 2, as the validation nodes choose.",
    )
    only_own_features: bool = Field(False, description="Add nothing to your own features, even where it would help.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the split, the weights and the sampler.")

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        if self.validation_ratio >= self.train_ratio:
            raise ValueError("train_ratio includes the validation nodes, so it must exceed validation_ratio")
        if self.feature_size < 2 * len(self.fading or ()):
            raise ValueError("feature_size must leave at least 2 dimensions for each power of fading")
        return self


READING_OPTIONS = frozenset(DataSettings.model_fields | ExampleSettings.model_fields)
"""Those that decide the prepared graph, whatever is then trained on it."""


class TrainingSettings(Section):
    """The model, and how it is trained."""

    model: Annotated[str, AnyCase] = Field(
        "spikenet",
        description="spikenet, gsat for a static graph, or streamnet for links and events. Each has its own defaults.",
    )
    widths: Sizes = Field((128, 64), min_length=1, description="Channels of each layer, or of each of its heads.")
    surrogate: Annotated[Surrogate, AnyCase] = Field(
        "sigmoid", description="sigmoid, triangle, arctan, superspike or multi-gaussian."
    )
    alpha: float = Field(3.0, gt=0, description="Shape parameter of the surrogate.")
    teacher: Annotated[Literal["none", "propagation", "boosting"], AnyCase] = Field(
        "none",
        description="none; propagation: also train on the classes that label propagation gives other nodes, if that "
        "helps; or "
        "boosting, the default for --task events: learn from boosted trees.",
    )
    class_weights: Annotated[_ClassWeights, BeforeValidator(_class_weights)] | None = Field(
        None,
        description="balanced, none, or weights by class as in fraud=10,spam=2. Default: balanced if one class has "
        "three quarters of the labels.",
    )
    metric: Annotated[NodeMetric, BeforeValidator(_metric)] | None = Field(
        None,
        description="What picks the epoch: micro_f1, macro_f1, or for two classes auc or average_precision. Default: "
        "micro_f1; for such skewed classes, auc or macro_f1.",
    )
    epochs: int = Field(20, ge=1, description="Most passes over the training nodes.")
    patience: int = Field(20, ge=1, description="Stop after this many epochs with no better validation.")
    learning_rate: float = Field(0.01, gt=0, description="The optimiser's rate.")
    weight_decay: float = Field(0.3, ge=0, description="The optimiser's weight decay.")
    dropout: float = Field(
        0.2, ge=0, lt=1, description="Share of spikes dropped between layers; for streamnet, at the input."
    )
    weight_bits: WeightBits = 8
    prune: float = Field(0.0, ge=0, le=0.99, description="Share of each layer's weights that training removes.")
    device: Annotated[str, AnyCase] = Field("cpu", description="PyTorch device; cpu has the fused kernels.")
    float_only: bool = Field(False, description="Train and validate without quantization.")


class ThriftSettings(Section):
    """What makes a stack of spiking layers do less, beside `prune`."""

    spike_penalty: float = Field(
        0.0, ge=0, le=100, description="The loss gains this times the layers' mean firing rate."
    )
    operation_penalty: float = Field(
        0.0, ge=0, le=100, description="The loss gains this times the share of synaptic operations that are left."
    )
    remove_dead: bool = Field(
        False, description="Leave out neurons that never fire, and neurons and inputs that nothing reads."
    )


class Settings(TrainingSettings, ExampleSettings, DataSettings):
    """All that decides a run. Each model has a subclass, which `models/__init__.py` lists.

    Attributes:
        title: The model's name in text.
        fixed: Common options that the model cannot change.
        reads_sparse_features: It takes the last snapshot's features as a sparse matrix.
        reads_events: It answers queries about a stream of events, and knows no snapshots.
    """

    title: ClassVar[str]
    fixed: ClassVar[frozenset[str]] = EVENT_OPTIONS
    reads_sparse_features: ClassVar[bool] = False
    reads_events: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_time_split(self) -> Self:
        if self.splits_by_time and self.inductive:
            raise ValueError("a split by time hides the test nodes already, so it takes no --inductive")
        return self

    @classmethod
    def defaults(cls, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Defaults that replace the fields' own, given the user's `options`."""
        return {}

    @classmethod
    def own_fields(cls) -> dict[str, FieldInfo]:
        """The options that not every model has."""
        return {name: field for name, field in cls.model_fields.items() if name not in Settings.model_fields}

    @abstractmethod
    def trainer(self, assignment: "Assignment") -> "ModelTrainer":
        """This imports PyTorch."""

    @abstractmethod
    def search_space(self) -> SearchSpace:
        """What `search` varies."""

    def exercises(self) -> list["Exercise"]:
        """The kernels that take long to compile, and that its training will need."""
        from spikeloom.kernels.warming import Exercise
        from spikeloom.sim.kernels import run_population

        return [] if self.reads_events else [Exercise(run_population, "spikeloom.sim.exercise")]

    def require_usable(self, workers: int) -> None:
        """Raise if it cannot train here, with so many workers, before any data is read."""
        if self.device != "cpu":
            from spikeloom.training.devices import usable_device

            usable_device(self.device)

    def conversion_refusal(self) -> str | None:
        """Why the trained model will have no integer form."""
        return None

    def comparison_refusal(self) -> str | None:
        """Why `compare` cannot build fair baselines from these settings."""
        return None

    def scales_whole_snapshots(self) -> bool:
        """Whether each snapshot of a .npy file is standardised as one flat vector, and not column by column."""
        return False

    def feature_warnings(self, features: Any) -> list[str]:
        """What about the stored features will hurt this model."""
        return []
