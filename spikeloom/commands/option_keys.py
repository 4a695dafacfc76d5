"""The commands' keyword options, so that editors can complete them.

Generated from the settings by `python -m tests.spikeloom.option_stub`. Do not edit.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from typing_extensions import TypedDict


class ReadOptions(TypedDict, total=False):
    labels: Any
    features: Any
    split: Any
    columns: Sequence[str | int] | str | int | None
    label_columns: Sequence[str | int] | str | int | None
    weight_column: str | int | None
    attributes: Sequence[str | int] | str | int | None
    outcomes: Sequence[str | int] | str | int | None
    outcome_delay: float | str | None
    outcome_time: str | int | None
    event_labels: str | int | None
    bipartite: bool
    one_kind: bool
    encoding: str | None
    separator: str | None
    header: bool | None
    decimal: Literal[".", ","] | None
    skip_incomplete: bool
    date_order: Literal["dmy", "mdy"] | None
    snapshots: int | Literal["hour", "day", "week", "month", "quarter", "year"] | Literal["distinct"] | None
    snapshot_by: Literal["events", "time"]
    recent_snapshots: int | Literal["auto", "all"] | None
    window: int | None
    directed: bool
    task: str
    train_ratio: float
    validation_ratio: float
    inductive: bool
    feature_size: int
    fading: Sequence[float] | float | str | None
    label_input: Literal["auto", "none"]
    only_own_features: bool
    seed: int
    model: str


class TrainOptions(ReadOptions, total=False):
    spike_penalty: float
    operation_penalty: float
    remove_dead: bool
    neuron: Literal["lif", "plif", "if"]
    tau: float
    v_reset: float
    threshold: float
    threshold_decay: float
    threshold_gain: float
    strict_threshold: bool
    reset: Literal["zero", "subtract"]
    surrogate: Literal["sigmoid", "triangle", "arctan", "superspike", "multi-gaussian"]
    alpha: float
    weight_bits: int
    batch_size: int | None
    schedule: Literal["cosine", "constant"]
    fanouts: Sequence[int] | int | str
    sampler: Literal["uniform", "walk"]
    history_share: float | None
    static_steps: int
    teacher: Literal["none", "propagation", "boosting"]
    class_weights: Literal["balanced", "none"] | Mapping[Any, float] | str | None
    metric: Literal["micro_f1", "macro_f1", "auc", "average_precision"] | None
    widths: Sequence[int] | int | str
    epochs: int
    patience: int
    learning_rate: float
    weight_decay: float
    dropout: float
    prune: float
    device: str
    float_only: bool
    preset: Literal["paper", "accurate", "sparse"] | None
    aggregator: Literal["mean", "sum", "max", "max-after"]
    combine: Literal["add", "concat", "shared"]
    input_threshold: float
    pooling: Literal["linear", "sum", "mean"]
    recency: float | None
    heads: int
    mu: float
    attention_steps: int
    remove_edges: float
    edge_dropout: float
    epoch_events: int
