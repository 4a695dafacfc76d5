"""The options of layers, in a module that does not import PyTorch."""

from typing import Annotated, Literal

from pydantic import Field, model_validator
from typing_extensions import Self, TypedDict

from spikeloom.base.options import AnyCase, Section

MAX_TAU = 256
MAX_LAYER_TAU = 4_096  # the chip's slowest decay
MAX_TAU_LEVELS = 32
IF_FLOOR = -8.0  # with no floor, a silent neuron would sink out of any number format
PER_NEURON = "v_leak", "tau", "tau_syn", "threshold", "threshold_baseline", "threshold_gain", "threshold_decay"
MAX_ATTENTION_STEPS = 127  # so that two spike counts fit one 8-bit weight

NeuronKind = Literal["lif", "plif", "if"]
Surrogate = Literal["sigmoid", "triangle", "arctan", "superspike", "multi-gaussian"]
Aggregator = Literal["mean", "sum", "max", "max-after"]
Combine = Literal["add", "concat", "shared"]
Reset = Literal["zero", "subtract"]
WeightBits = Annotated[int, Field(ge=2, le=8, description="Bits of each weight on the chip, from 2 to 8.")]


class NeuronOptions(TypedDict, total=False):
    """The fields of `NeuronSettings`, as keyword arguments."""

    neuron: NeuronKind
    tau: float
    v_reset: float
    threshold: float
    threshold_decay: float
    threshold_gain: float
    strict_threshold: bool
    reset: Reset
    surrogate: Surrogate
    alpha: float
    weight_bits: int


class NeuronSettings(Section):
    """The settings of a layer's neurons, and of their surrogate gradient."""

    neuron: Annotated[NeuronKind, AnyCase] = Field("lif", description="lif, plif (learnable tau) or if (no leak).")
    tau: float = Field(1.0, ge=1, le=MAX_TAU, description="Membrane time constant, in steps.")
    v_reset: float = Field(0.0, ge=-2, le=2, description="Potential at rest and after a spike.")
    threshold: float = Field(1.0, gt=0, le=16, description="Threshold at the first step.")
    threshold_decay: float = Field(0.7, ge=0, le=1, description="Share of the threshold kept each step.")
    threshold_gain: float = Field(0.2, ge=0, le=4, description="What a spike adds to the threshold.")
    strict_threshold: bool = Field(False, description="Fire on V > threshold instead of V >= threshold.")
    reset: Annotated[Reset, AnyCase] = Field(
        "zero", description="After a spike: zero, or subtract the first threshold."
    )
    surrogate: Annotated[Surrogate, AnyCase] = Field(
        "sigmoid", description="sigmoid, triangle, arctan, superspike or multi-gaussian."
    )
    alpha: float = Field(1.0, gt=0, description="Shape parameter of the surrogate.")
    weight_bits: WeightBits = 8

    @model_validator(mode="after")
    def _check_neuron(self) -> Self:
        if self.neuron == "plif" and self.tau == 1:
            raise ValueError("plif learns tau from a start above 1; give one, such as tau = 2")
        if self.neuron == "if" and self.tau != 1:
            raise ValueError("the if neuron has no leak, so it takes no tau")
        if self.v_reset >= self.threshold:
            raise ValueError("v_reset must lie below the threshold")
        return self


class LayerNeuronSettings(NeuronSettings):
    """The settings of a `Neurons` layer. The built-in models have flags for only the inherited ones."""

    tau: float = Field(1.0, ge=1, le=MAX_LAYER_TAU)
    tau_syn: float = Field(1.0, ge=1, le=MAX_LAYER_TAU)
    v_leak: float | None = None
    threshold_baseline: float = 0.0
    reset: Annotated[Literal["zero", "subtract", "subtract-now"], AnyCase] = "zero"  # type: ignore[assignment]
    floor: float | None = Field(IF_FLOOR, lt=0)
    tau_levels: int = Field(8, ge=1, le=MAX_TAU_LEVELS)

    @property
    def is_plain(self) -> bool:
        is_usual = (self.tau_syn, self.threshold_baseline, self.floor, self.v_leak) == (1, 0, IF_FLOOR, None)
        return is_usual and self.reset != "subtract-now"

    @model_validator(mode="after")
    def _check_baseline(self) -> Self:
        if self.threshold_baseline > self.threshold:
            raise ValueError("threshold_baseline must not lie above the first threshold")
        return self
