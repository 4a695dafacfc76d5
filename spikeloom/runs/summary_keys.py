"""The keys of a summary, so that editors can complete them. At run time a summary is a plain dict."""

from typing import Any

from typing_extensions import TypedDict

from spikeloom.conversion.fidelity import FidelitySummary


class SplitSizes(TypedDict):
    train: int
    validation: int
    test: int


class DataSummary(TypedDict):
    """The data's `kind` and sizes. Elsewhere in a summary, `nodes` counts examples: nodes, queries or samples."""

    nodes: int
    events: int
    snapshots: int
    classes: int
    labelled: int
    split: SplitSizes
    warnings: list[str]
    kind: str
    example: str
    samples: int
    steps: int
    label_input: bool


class TrainingSummary(TypedDict):
    epochs: int
    best_epoch: int
    validation_accuracy: float
    validation_micro_f1: float
    validation_macro_f1: float
    validation_auc: float
    validation_average_precision: float


class FloatSummary(TypedDict):
    """The float model's scores. Each task has its own: accuracy and F1 for classes, AP and AUC for rankings."""

    accuracy: float
    micro_f1: float
    macro_f1: float
    average_precision: float
    auc: float
    r2: float
    rmse: float
    mae: float
    rmse_of_mean: float
    mae_of_mean: float
    nodes: int


class IntegerSummary(FloatSummary):
    mrr: float
    historical_average_precision: float
    new_node_average_precision: float
    backend: str
    range_violations: int


class ThresholdSummary(TypedDict):
    positive_class: str
    probability: float
    flagged: int
    precision: float
    recall: float


class AgreementSummary(TypedDict):
    nodes: int
    changed: int


class FiringSummary(TypedDict):
    rate: float
    by_layer: list[float]


class WorkSummary(TypedDict):
    """Operations for one example. Helpers are the auxiliary neurons that keep time or delay spikes on a chip."""

    graded: float
    binary: float
    host: float
    spikes: float
    updates: float
    leaky_updates: float
    helper_updates: float
    helper_ops: float


EnergyByTable = TypedDict("EnergyByTable", {"loihi1": float, "45nm_int8": float, "45nm_float32": float})


class EnergySummary(TypedDict):
    synaptic_ops_per_node: float
    synaptic_ops_per_query: float
    synaptic_ops_per_sample: float
    feature_ops_per_node: float
    work_per_node: WorkSummary
    estimated_pj_per_node: EnergyByTable
    helper_share: float


class AttentionSummary(TypedDict):
    layers: list[dict[str, Any]]
    operations: dict[str, float]
    gat_operations: dict[str, float]


class ComparisonSummary(TypedDict):
    models: dict[str, dict[str, Any]]
    more_accurate: list[str]


class SearchSummary(TypedDict):
    budget: str | None
    problem: str | None
    trials: int
    seconds: float
    options: dict[str, Any]
    validation_score: float
    best_validation_score: float
    scored_on_test: int


class UpdateSummary(TypedDict):
    nodes: int
    metric: str
    before: float
    after: float
    trained: bool


class ImportSummary(TypedDict):
    samples: int
    changed: int
    output_error: float
    spike_error: float | None
    library_changed: int | None
    library_error: float | None
    library_step_error: float | None
    accuracy: float | None
    dt: float
    reset: str


class CheckSummary(TypedDict):
    nodes: int
    spikes: int
    mismatches: int
    changed_predictions: int
    changed_logits: int
    layers: dict[str, dict[str, int]]
    first_difference: dict[str, Any] | None


class ExportSummary(TypedDict):
    """The calculated size of the network as C, without its code, and its work for one sample."""

    target: str
    flash_bytes: int
    memory_bytes: int
    additions: float
    neuron_updates: int


class FitSummary(TypedDict):
    """The estimated room on a Loihi 2. `trees_per_chip` counts copies of the network, and `adapters` I/O processes."""

    fits: bool
    problem: str | None
    cores: int
    neurons: int
    synapses: int
    trees_per_chip: int
    ticks_per_cycle: int | None
    adapters: int
    outputs: int
    sample: str
    helper_neurons: int
    doubts: dict[str, str]


class EstimateSummary(TypedDict):
    backend: str
    chip: str
    nodes: int
    check: CheckSummary
    latency_seconds: float
    nodes_per_second: float
    dynamic_joules_per_node: float
    own_dynamic_joules_per_node: float
    static_watts: float
    total_joules_per_node: float


class HostFedSummary(TypedDict):
    nodes_per_second: float
    joules_per_node: float
    nodes_per_second_range: list[float]
    joules_per_node_range: list[float]


class DeploymentSummary(TypedDict):
    """A run on the chip. `measured` has its input from the host, and `measured_held` from neurons on the chip."""

    nodes: int
    simulator: CheckSummary
    scores: dict[str, Any] | None
    plan: dict[str, Any]
    board: dict[str, str]
    layers: CheckSummary
    measured: dict[str, Any]
    measured_held: dict[str, Any] | None


class DeploySummary(TypedDict):
    dry_run: DeploymentSummary
    loihi: DeploymentSummary


Summary = TypedDict(
    "Summary",
    {
        "run": str,
        "report": str,
        "data": DataSummary,
        "training": TrainingSummary,
        "float": FloatSummary,
        "integer": IntegerSummary,
        "interval": list[float],
        "threshold": ThresholdSummary,
        "agreement": AgreementSummary,
        "fidelity": FidelitySummary,
        "firing": FiringSummary,
        "energy": EnergySummary,
        "attention": AttentionSummary,
        "comparison": ComparisonSummary,
        "search": SearchSummary,
        "update": UpdateSummary,
        "import": ImportSummary,
        "verify": dict[str, CheckSummary],
        "arithmetic": str,
        "fit": FitSummary,
        "export": ExportSummary,
        "estimate": EstimateSummary,
        "host_fed": HostFedSummary,
        "deploy": DeploySummary,
    },
)
"""What is known of a run so far. A step that has not run has no key."""
