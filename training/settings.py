"""The options that every model has."""

from typing import Annotated

from pydantic import Field

from spikeloom.base.options import AnyCase, Listed, Section
from spikeloom.tasks.settings import TaskSettings
from spikeloom.training.layers.settings import Surrogate, WeightBits

MAX_WIDTH = 4_096
_ENOUGH_TO_CHOOSE_AN_EPOCH = 100
Sizes = Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_WIDTH)], ...], Listed]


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


class SparsitySettings(Section):
    """The options that make a stack of spiking layers do less work, beside `prune`."""

    spike_penalty: float = Field(
        0.0, ge=0, le=100, description="The loss gains this times the layers' mean firing rate."
    )
    operation_penalty: float = Field(
        0.0, ge=0, le=100, description="The loss gains this times the share of synaptic operations that are left."
    )
    remove_dead: bool = Field(
        False, description="Leave out neurons that never fire, and neurons and inputs that nothing reads."
    )


class Settings(TrainingSettings, TaskSettings):
    """All options that decide a run. A model with options of its own has a subclass."""

    def keeps_last_epoch(self, validation_examples: int) -> bool:
        """Return whether to skip the choice of an epoch, which few examples would make by chance.

        The last one is safe to keep only once the learning rate has fallen to zero.
        """
        is_annealed = getattr(self, "schedule", None) == "cosine" and self.patience >= self.epochs
        return is_annealed and validation_examples < _ENOUGH_TO_CHOOSE_AN_EPOCH
