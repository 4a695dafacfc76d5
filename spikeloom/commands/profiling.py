"""The `profile` command, which sets a run's float model beside its integer network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.commands.converting import open_converted
from spikeloom.commands.loading import load
from spikeloom.commands.new_samples import sequence_engine
from spikeloom.conversion.fidelity import FidelitySummary, LayerFidelity
from spikeloom.conversion.quantizer import FloatChain, FloatPopulation
from spikeloom.conversion.removal import with_zeros_for
from spikeloom.reporting.tables import write_table
from spikeloom.reporting.trace_plot import MAX_EXAMPLES, MAX_NEURONS, draw_traces
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.runs.outputs import has_header, writing
from spikeloom.runs.summary import summarise
from spikeloom.sim.executor import classify, native_runners, run_batch
from spikeloom.sim.native import native_runner
from spikeloom.sim.potentials import constants_of, real_margins
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.tracing.comparing import compare_layers, compared_nodes, fidelity_of
from spikeloom.training.tracing.converting import wire
from spikeloom.training.tracing.observing import observe_inputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLACES = "example", "neuron", "step"
_VALUES = tuple(f"{kind}_{what}" for what in ("potential", "threshold", "spike") for kind in ("float", "integer"))
_PLOT_FORMATS = "png", "svg", "pdf"
_DEFAULT_NEURONS = 4
_SEARCHED = 32
_MAX_VALUES = 2**25  # of all layers' neurons, over the steps of the chosen examples


@dataclass(frozen=True, eq=False)
class Profile:
    """A run's float model beside its integer network.

    Attributes:
        summary: The run's summary.
        title: The layer whose `neurons` were traced on the `examples`.
        arrays: `float_potential`, `integer_potential`, and the same for `threshold` and `spike`, each as
            `[steps, examples, neurons]` in the model's own units. Attention has none.
    """

    summary: dict[str, Any]
    title: str
    examples: list[str]
    neurons: list[int]
    arrays: dict[str, Array]

    def __repr__(self) -> str:
        return str(self.table.to_string(index=False))

    @property
    def table(self) -> pd.DataFrame:
        """A row for each layer."""
        return pd.DataFrame(self.summary["fidelity"]["layers"])

    @property
    def traces(self) -> pd.DataFrame:
        """The `arrays`, with a row for each example, neuron and step."""
        steps = range(len(self.arrays.get(_VALUES[0], ())))
        places = pd.MultiIndex.from_product([self.examples, self.neurons, steps], names=_PLACES)
        columns = {name: values.transpose(1, 2, 0).ravel() for name, values in self.arrays.items()}
        return pd.DataFrame(columns, places).reset_index()

    def figure(self) -> "Figure":
        """Plot the neurons' rasters, and the first six's potentials and thresholds, on the first three examples."""
        if not self.arrays:
            raise InputError("attention has no traces to plot")
        noun = self.summary["data"]["example"].capitalize()
        return draw_traces(self.arrays, [f"{noun} {name}" for name in self.examples], self.neurons, self.title)


def profile(
    run: PathLike,
    *,
    layer: int = 1,
    neurons: Sequence[int] | str | None = None,
    ids: Sequence[object] | str | None = None,
    samples: Any = None,
    out: PathLike | None = None,
    table: PathLike | None = None,
    plot: PathLike | None = None,
    overwrite: bool = False,
) -> Profile:
    """Compare the float model with the integer network: a table of all layers, and the traces of some neurons.

    Args:
        layer: The layer to trace, counted from 1. In a sampled tree, it is traced at the root.
        neurons: Counted from 0. Default: the four whose spikes differ most on the examples.
        ids: The examples. Default: all `samples`, or of the first 32 test examples the one whose spikes differ most.
        samples: New samples for a run on sequences, as an array or a .npy file. `ids` then counts them from 0.
        out: A CSV file for the traces, and `table` one for the table.
        plot: A .png, .svg or .pdf file.
        overwrite: Replace what these files hold.
    """
    opened = open_converted(run)
    if plot is not None and as_path(plot).suffix[1:].lower() not in _PLOT_FORMATS:
        raise InputError(f"{plot}: give a plot's name the ending .png, .svg or .pdf")
    files = [as_path(name).resolve() for name in (out, table, plot) if name is not None]
    if len(set(files)) < len(files):
        raise InputError("give out, table and plot a file each")
    opened.require_writable(out, has_header(_PLACES + _VALUES), overwrite, [samples])
    opened.require_writable(table, has_header(LayerFidelity.__annotations__), overwrite, [samples])
    opened.require_writable(plot, lambda _: False, overwrite, [samples])

    trained = load(run)
    model, loader = trained.model, trained.loader("test")
    fidelity = opened.manifest.fidelity or _compared(opened, model, loader)
    summary = {**summarise(opened), "fidelity": fidelity}
    titles = {row["layer"]: f"Layer {row['layer']} ({row['name']})" for row in fidelity["layers"]}
    if layer not in titles:
        raise InputError(f"layer = {layer!r}: give one of {', '.join(map(str, titles))}")
    if opened.network.chain:
        examples, inputs, signals = _inputs(opened, loader, _listed("ids", ids), samples)
        arrays = _traces(opened, model, loader, layer, inputs, signals)
        if ids is None and samples is None:
            worst = int((arrays["float_spike"] != arrays["integer_spike"]).sum((0, 2)).argmax())
            examples, arrays = [examples[worst]], {name: values[:, [worst]] for name, values in arrays.items()}
        chosen = _chosen(arrays, _listed("neurons", neurons))
        result = Profile(
            summary, titles[layer], examples, chosen, {name: arrays[name][..., chosen] for name in _VALUES}
        )
    elif any(given is not None for given in (neurons, ids, samples, out, plot)):
        raise InputError(f"{opened.path}: attention counts only its spikes, so it has the table but no traces")
    else:
        result = Profile(summary, titles[layer], [], [], {})
    _write(result, out, table, plot, overwrite)
    return result


def _compared(run: Run, model: torch.nn.Module, loader: Loader) -> FidelitySummary:
    """Make the table for a run that has none."""
    nodes = compared_nodes(run.checkpoint, loader.nodes)
    layers = compare_layers(model, loader, wire(model, loader), run.checkpoint, run.network, nodes)
    return fidelity_of(layers, run.checkpoint, run.network, len(nodes), classify(run.network, run.data.whole, nodes)[1])


def _listed(name: str, given: Any) -> list[Any] | None:
    if given is None:
        return None
    items = [item.strip() for item in given.split(",")] if isinstance(given, str) else given
    if not isinstance(items, Iterable) or not (items := list(items)):
        raise InputError(f"{name} = {given!r}: give a list of at least one")
    return list(items)


def _numbers(name: str, items: list[Any], count: int) -> list[int]:
    texts = [str(item.item() if isinstance(item, torch.Tensor) else item) for item in items]
    for text in texts:
        if not text.isdecimal() or int(text) >= count:
            raise InputError(f"{name} has {text!r}; give whole numbers from 0 to {count - 1}")
    return list(dict.fromkeys(map(int, texts)))


def _inputs(run: Run, loader: Loader, ids: list[Any] | None, samples: Any) -> tuple[list[str], Any, dict[str, Array]]:
    """Return the examples' names, the float model's input, and the integer neurons'."""
    network, data = run.network, run.data
    assert network.chain
    stage = network.chain.neurons
    if samples is None:
        nodes = loader.nodes[: min(_SEARCHED, _most_examples(run, stage.steps))] if ids is None else data.positions(ids)
        _require_few(run, stage.steps, len(nodes))
        batch = run_batch(network, data.whole, native_runners(network), nodes)
        return [str(data.whole.ids[node]) for node in nodes], loader.inputs(nodes), batch.signals
    engine = sequence_engine(run, network)
    values = engine.checked(samples)
    places = list(range(values.shape[1])) if ids is None else _numbers("ids", ids, values.shape[1])
    _require_few(run, len(values), len(places))
    engine.check_length(0, len(values))
    signals, clipped = engine.encode(values[:, places])
    engine.warn_of(clipped)
    return list(map(str, places)), torch.tensor(values[:, places], dtype=torch.float32), signals


def _most_examples(run: Run, steps: int) -> int:
    return max(_MAX_VALUES // (steps * sum(p.slots * p.channels for _, p in run.network.populations())), 1)


def _require_few(run: Run, steps: int, examples: int) -> None:
    if examples > (most := _most_examples(run, steps)):
        raise InputError(f"{examples:,} examples are too many to trace at once; choose up to {most:,} with ids")


def _traces(
    run: Run, model: torch.nn.Module, loader: Loader, layer: int, inputs: Any, signals: dict[str, Array]
) -> dict[str, Array]:
    """Return all the layer's neurons in its first slot, as `[steps, examples, neurons]`."""
    (chain,) = run.checkpoint.parts
    assert isinstance(chain, FloatChain)
    real = next(p for p in chain.populations if isinstance(p, FloatPopulation) and p.layer == layer)
    stage, population = next(pair for pair in run.network.populations() if pair[1].name == real.name)
    record = native_runner(stage).resume(signals, {})
    spikes = with_zeros_for(record.spikes[real.name], population.removed)
    seen = {
        "float": observe_inputs(model, wire(model, loader), inputs)[layer - 1],
        "integer": (spikes, real_margins(population, real, record.margins[real.name])),
    }
    arrays = {}
    for kind, (fired, margins) in seen.items():
        thresholds = constants_of(real).thresholds(fired[:, :, 0])[0]
        arrays[f"{kind}_potential"], arrays[f"{kind}_threshold"] = thresholds + margins[:, :, 0], thresholds
        arrays[f"{kind}_spike"] = fired[:, :, 0].astype(np.uint8)
    return arrays


def _chosen(arrays: dict[str, Array], neurons: list[Any] | None) -> list[int]:
    real, integer = arrays["float_spike"], arrays["integer_spike"]
    if neurons is not None:
        return _numbers("neurons", neurons, real.shape[2])
    is_removed = np.isnan(arrays["integer_potential"][0, 0])
    order = np.lexsort((-real.sum((0, 1), int), -(real != integer).sum((0, 1)), is_removed))
    return list(map(int, order[:_DEFAULT_NEURONS]))


def _write(
    result: Profile, out: PathLike | None, table: PathLike | None, plot: PathLike | None, overwrite: bool
) -> None:
    for name, frame in (out, "traces"), (table, "table"):
        if name is not None:
            with writing(as_path(name), overwrite) as scratch:
                write_table(scratch, getattr(result, frame), decimals=None)
            log.info("Wrote %s", name)
    if plot is not None:
        with writing(as_path(plot), overwrite) as scratch:
            result.figure().savefig(scratch, format=as_path(plot).suffix[1:].lower())
        log.info("Wrote %s", plot)
        if len(result.examples) > MAX_EXAMPLES or len(result.neurons) > MAX_NEURONS:
            log.warning("Note: the plot has at most %d examples, and %d neurons' potentials", MAX_EXAMPLES, MAX_NEURONS)
