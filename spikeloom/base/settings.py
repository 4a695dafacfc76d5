"""Every option of a run. Flags, configuration keys and keyword arguments share these names."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from spikeloom.base.options import AnyCase, Listed, Section, lower_case
from spikeloom.base.presets import GSAT_DEFAULTS, PRESETS
from spikeloom.graphs.settings import MAX_SNAPSHOTS, DataSettings

MAX_TREE_SLOTS = 4_096
MAX_WIDTH = 4_096
MAX_FANOUT = 256  # so that a sum of int8 features fits 16 bits
MAX_ATTENTION_STEPS = 127  # so that two spike counts fit one 8-bit weight
RATIOS = {"train_ratio", "validation_ratio"}

UNUSED_OPTIONS = {
    "spikenet": {"heads", "mu", "attention_steps", "remove_edges", "edge_dropout"},
    "gsat": {"snapshots", "snapshot_by", "window", "fanouts", "sampler", "history_share", "aggregator", "combine"}
    | {"pooling", "static_steps", "neuron", "tau", "v_reset", "threshold", "threshold_decay", "threshold_gain"}
    | {"strict_threshold", "batch_size", "device", "precision"}
    | {"preset", "recent_snapshots", "recency", "prune", "schedule", "input_threshold", "fading", "teacher"},
}


def diffusion_fading(settings: Mapping[str, Any]) -> tuple[float, ...]:
    """Of stored settings too, which need not pass today's checks. DeepWalk's features are one block without fading."""
    return (0.0,) if settings["features"] == "deepwalk" else tuple(settings.get("fading", (0.0,)))


_Sizes = Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_WIDTH)], ...], Listed]
_Powers = Annotated[tuple[Annotated[float, Field(ge=0, le=8)], ...], Listed]

NeuronKind = Literal["lif", "plif", "if"]
Surrogate = Literal["sigmoid", "triangle", "arctan", "superspike", "multi-gaussian"]
Aggregator = Literal["mean", "sum", "max", "max-after"]
Combine = Literal["add", "concat", "shared"]
Pooling = Literal["linear", "sum", "mean"]
SamplerKind = Literal["uniform", "walk"]


class NeuronSettings(Section):
    """The neuron of a layer, and the surrogate that stands in for its derivative."""

    neuron: Annotated[NeuronKind, AnyCase] = Field("lif", description="lif, plif (learnable tau) or if (no leak).")
    tau: float = Field(1.0, ge=1, le=256, description="Membrane time constant, in steps.")
    v_reset: float = Field(0.0, ge=-2, le=2, description="Potential at rest and after a spike.")
    threshold: float = Field(1.0, gt=0, le=16, description="Threshold at the first step.")
    threshold_decay: float = Field(0.7, ge=0, le=1, description="Share of the threshold kept each step.")
    threshold_gain: float = Field(0.2, ge=0, le=4, description="What a spike adds to the threshold.")
    strict_threshold: bool = Field(False, description="Fire on V > threshold instead of V >= threshold.")
    surrogate: Annotated[Surrogate, AnyCase] = Field(
        "sigmoid", description="sigmoid, triangle, arctan, superspike or multi-gaussian."
    )
    alpha: float = Field(1.0, gt=0, description="Shape parameter of the surrogate.")

    @model_validator(mode="after")
    def _check_neuron(self) -> Self:
        if self.neuron == "plif" and self.tau == 1:
            raise ValueError("plif learns tau from a start above 1; give one, such as tau = 2")
        if self.neuron == "if" and self.tau != 1:
            raise ValueError("the if neuron has no leak, so it takes no tau")
        if self.v_reset >= self.threshold:
            raise ValueError("v_reset must lie below the threshold")
        return self


class ModelSettings(NeuronSettings):
    """The shape of the network and of the tree that it reads."""

    model: Annotated[Literal["spikenet", "gsat"], AnyCase] = Field(
        "spikenet", description="spikenet, or gsat for a static graph. gsat has defaults of its own."
    )
    preset: Annotated[Literal["paper", "accurate", "sparse"], AnyCase] | None = Field(
        None, description="Other defaults for spikenet: paper, accurate or sparse."
    )
    alpha: float = Field(3.0, gt=0, description="Shape parameter of the surrogate.")
    widths: _Sizes = Field(
        (128, 64), min_length=1, description="Channels of each layer; for gsat, of each head of each hidden layer."
    )
    fanouts: _Sizes = Field((5, 2), min_length=1, description="Neighbours sampled at each hop.")
    sampler: Annotated[SamplerKind, AnyCase] = Field("uniform", description="uniform or walk.")
    history_share: float = Field(
        0.5, ge=0, le=1, description="Share of neighbours from the graph so far; the rest from new edges."
    )
    aggregator: Annotated[Aggregator, AnyCase] = Field(
        "mean", description="mean, sum, max, or max-after (after the weights; float only)."
    )
    combine: Annotated[Combine, AnyCase] = Field(
        "add", description="A node and its neighbours: add, concat, or shared (one matrix for both)."
    )
    input_threshold: float = Field(
        0.0, ge=0, le=3, description="Send a spike for each feature of at least this size. At 0, values are sent."
    )
    pooling: Annotated[Pooling, AnyCase] = Field("linear", description="Over steps: linear, sum or mean.")
    recency: float = Field(
        0.7, gt=0, le=1, description="Linear pooling learns each step's weights at this share of the next step's scale."
    )
    static_steps: int = Field(8, ge=1, le=MAX_SNAPSHOTS, description="Times that a graph of one snapshot is resampled.")
    heads: int = Field(8, ge=1, le=64, description="gsat: attention heads of each hidden layer.")
    mu: float = Field(0.25, ge=0.001, le=1_000, description="gsat: the attention neurons' threshold.")
    attention_steps: int = Field(8, ge=1, le=MAX_ATTENTION_STEPS, description="gsat: T, the attention neurons' steps.")
    remove_edges: float = Field(0.0, ge=0, le=0.95, description="gsat: share of edges that each hidden head removes.")

    @model_validator(mode="after")
    def _check_tree(self) -> Self:
        if self.model == "gsat":
            if self.heads * max(self.widths) > MAX_WIDTH:
                raise ValueError(f"heads × widths is {self.heads * max(self.widths):,}, above the limit {MAX_WIDTH:,}")
            return self
        if len(self.widths) != len(self.fanouts):
            raise ValueError(
                f"widths names {len(self.widths)} layers and fanouts {len(self.fanouts)} hops; each layer needs one hop"
            )
        if max(self.fanouts) > MAX_FANOUT:
            raise ValueError(f"a fanout of {max(self.fanouts):,} is above the limit {MAX_FANOUT}")
        slots = sum(math.prod(self.fanouts[:hop]) for hop in range(len(self.fanouts) + 1))
        if slots > MAX_TREE_SLOTS:
            raise ValueError(f"fanouts make a tree of {slots:,} slots, above the limit {MAX_TREE_SLOTS:,}")
        return self


class TrainingSettings(Section):
    """The split and the optimiser."""

    train_ratio: float = Field(
        0.6, gt=0, lt=1, description="Share of labelled nodes for training, validation included."
    )
    validation_ratio: float = Field(0.05, gt=0, lt=1, description="Share of labelled nodes for validation.")
    inductive: bool = Field(False, description="Hide the test nodes and their edges during training.")
    feature_size: int = Field(128, ge=2, le=1_024, description="Dimensions of computed features.")
    fading: _Powers = Field(
        (0.0,),
        min_length=1,
        description="Diffusion weighs an event by (1 + age)^-POWER. Several powers share the features equally.",
    )
    teacher: Annotated[Literal["none", "propagation"], AnyCase] = Field(
        "none", description="none, or propagation: also train on the classes that label propagation gives other nodes."
    )
    epochs: int = Field(20, ge=1, description="Most passes over the training nodes.")
    patience: int = Field(20, ge=1, description="Stop after this many epochs with no better validation.")
    batch_size: int | None = Field(
        None,
        ge=1,
        description="Most nodes in one optimiser step. Default: 256, or an eighth of the training nodes if fewer.",
    )
    learning_rate: float = Field(0.005, gt=0, description="The optimiser's rate.")
    schedule: Annotated[Literal["cosine", "constant"], AnyCase] = Field(
        "cosine", description="The rate over the epochs: cosine (falling to zero) or constant."
    )
    prune: float = Field(0.0, ge=0, le=0.99, description="Share of each spiking layer's weights that training removes.")
    weight_decay: float = Field(0.01, ge=0, description="The optimiser's weight decay.")
    dropout: float = Field(0.5, ge=0, lt=1, description="Share of spikes dropped between layers.")
    edge_dropout: float = Field(0.3, ge=0, lt=1, description="gsat: share of edges dropped in each epoch.")
    float_only: bool = Field(False, description="Train and validate without quantization.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the split, the weights and the sampler.")
    device: Annotated[str, AnyCase] = Field("cpu", description="PyTorch device; cpu has the fused kernels.")
    precision: Annotated[Literal["float32", "bfloat16"], AnyCase] = Field(
        "float32", description="Of the first layer's gradient product on the CPU: float32 or bfloat16."
    )

    @property
    def sets_ratio(self) -> bool:
        """If so, a split is drawn even where the data has its own."""
        return bool(RATIOS & self.model_fields_set)

    @model_validator(mode="after")
    def _check_split(self) -> Self:
        if self.validation_ratio >= self.train_ratio:
            raise ValueError("train_ratio includes the validation nodes, so it must exceed validation_ratio")
        if self.feature_size < 2 * len(self.fading):
            raise ValueError("feature_size must leave at least 2 dimensions for each power of fading")
        if self.precision != "float32" and self.device != "cpu":
            raise ValueError("precision is an option of the device cpu")
        return self


class Settings(TrainingSettings, ModelSettings, DataSettings):
    """All that decides a run."""

    @model_validator(mode="before")
    @classmethod
    def _add_model_defaults(cls, options: dict[str, Any]) -> dict[str, Any]:
        if lower_case(options.get("model")) == "gsat":
            return GSAT_DEFAULTS | options
        return PRESETS.get(str(lower_case(options.get("preset"))), {}) | options

    @model_validator(mode="after")
    def _refuse_unused(self) -> Self:
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        defaults |= GSAT_DEFAULTS if self.model == "gsat" else {}
        for name in sorted(UNUSED_OPTIONS[self.model]):
            if getattr(self, name) != defaults[name]:
                raise ValueError(f"{name} is not an option of the model {self.model}")
        return self
