"""The steps' keyword options, so that editors can complete them. A test holds them to the settings."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from typing_extensions import TypedDict

from spikeloom.graphs.settings import Period
from spikeloom.training.layers.settings import Aggregator, Combine, NeuronOptions
from spikeloom.training.loaders.settings import SamplerKind
from spikeloom.training.models.spikenet.settings import Pooling, Preset
from spikeloom.training.settings import NodeMetric

Sizes = Sequence[int] | int | str


class DataOptions(TypedDict, total=False):
    labels: Any
    features: Any
    split: Any
    columns: Sequence[str | int] | str | None
    label_columns: Sequence[str | int] | str | None
    weight_column: str | int | None
    attributes: Sequence[str | int] | str | None
    outcomes: Sequence[str | int] | str | None
    event_labels: str | int | None
    bipartite: bool
    one_kind: bool
    encoding: str | None
    date_order: Literal["dmy", "mdy"] | None
    snapshots: int | Period | Literal["distinct"] | None
    snapshot_by: Literal["events", "time"]
    recent_snapshots: int | None
    window: int | None
    directed: bool


class ReadOptions(DataOptions, total=False):
    model: Literal["spikenet", "gsat", "streamnet"]
    task: str
    train_ratio: float
    validation_ratio: float
    inductive: bool
    feature_size: int
    fading: Sequence[float] | float | str | None
    only_own_features: bool
    seed: int


class TrainOptions(ReadOptions, NeuronOptions, total=False):
    widths: Sizes
    teacher: Literal["none", "propagation", "boosting"]
    class_weights: Mapping[Any, float] | str | None
    metric: NodeMetric | None
    epochs: int
    patience: int
    learning_rate: float
    weight_decay: float
    dropout: float
    prune: float
    device: str
    float_only: bool

    preset: Preset | None
    fanouts: Sizes
    sampler: SamplerKind
    history_share: float
    static_steps: int
    batch_size: int | None
    aggregator: Aggregator
    combine: Combine
    input_threshold: float
    pooling: Pooling
    recency: float
    schedule: Literal["cosine", "constant"]
    spike_penalty: float
    operation_penalty: float
    remove_dead: bool

    heads: int
    mu: float
    attention_steps: int
    remove_edges: float
    edge_dropout: float

    epoch_events: int
