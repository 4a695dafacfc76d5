"""The `load` function, which opens a run's model, data and spikes in Python."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.commands.new_samples import sequence_engine, warn_of_ranges
from spikeloom.conversion.checkpoint import StoredModel
from spikeloom.conversion.network import Network
from spikeloom.conversion.nir.portable import portable_inputs
from spikeloom.graphs.data import Data, SplitPart
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.runs.summary import summarise
from spikeloom.runs.summary_keys import Summary
from spikeloom.sim.executor import layer_spikes
from spikeloom.sim.lasting_state import State
from spikeloom.sim.sequences import Inference, SequenceEngine

if TYPE_CHECKING:
    from torch import nn


class TrainedRun:
    """A run, as `load` opens it. Nothing that you do with it changes the run's files.

    Attributes:
        path: The run's folder.
    """

    def __init__(self, run: PathLike) -> None:
        self._run = Run(run)
        self.path = self._run.path

    def __repr__(self) -> str:
        return f"TrainedRun({str(self.path)!r})"

    @property
    def graph(self) -> Data:
        """The data that it was trained on, with its features, labels and split."""
        return self._run.data

    @property
    def summary(self) -> Summary:
        return summarise(self._run)

    @cached_property
    def model(self) -> "nn.Module":
        """The trained module, on the CPU and out of training mode. It is quantized if it was trained so."""
        import spikeloom.nn  # noqa: F401 (it has every class that a run can name; PyTorch takes seconds to load)
        from spikeloom.training.tracing.converting import wire
        from spikeloom.training.tracing.fake_quantizers import round_as_wired
        from spikeloom.training.tracing.storing import restore_model

        model = restore_model(self._stored_model)
        if self._stored_model.is_quantized:
            round_as_wired(model, wire(model, self.loader()), self._run.checkpoint)
        return model

    def loader(self, part: SplitPart = "train") -> Any:
        """Return a loader like the one that fed the model, for `train`, `validation`, `test` or `all`."""
        from spikeloom.training.tracing.storing import restore_loader

        return restore_loader(self._stored_model, self.graph).on(part)

    def spikes(self, ids: Sequence[object]) -> dict[str, Array]:
        """Return the integer network's spikes for these examples, from the native engine.

        Returns:
            For `layer1`, `layer2` and so on, uint8 `[steps, nodes, slots, channels]`. The slots are the root's
            and then each hop's, as far as they lead to the logits.
        """
        fired = layer_spikes(self._network, self.graph.whole, self._positions(ids))
        return {f"layer{layer}": spikes for layer, spikes in fired.items()}

    def infer(self, samples: Any, state: State | None = None) -> Inference:
        """Run new samples through the integer network of a run on sequences. It does not import PyTorch.

        Args:
            samples: `[steps, batch, ...]`, as an array, a tensor or a .npy file, of any number of steps.
            state: An earlier result's `state`, to go on from there. By default the network starts at rest.

        Returns:
            `logits`, each step's `outputs`, the new `state`, and `spikes`, `potentials` and `thresholds` by layer.
        """
        result, extents = self._engine.infer(samples, state)
        warn_of_ranges(self._network, extents)
        return result

    def load_state(self, path: PathLike) -> State:
        """Read a state of this run's network that `state.save(path)` wrote."""
        state = State.load(as_path(path))
        self._engine.require_own(state)
        return state

    def nir_inputs(self, ids: Sequence[object]) -> Array:
        """Return what the portable form of its NIR export takes for these examples: float32 `[examples, values]`."""
        if self._network.chain is None:
            raise InputError(f"{self.path}: has host stages between its spiking ones, so it has no NIR export")
        return portable_inputs(self._network.chain, self.graph.whole, self._positions(ids))

    def _positions(self, ids: Sequence[object]) -> Array:
        if isinstance(ids, str) or not len(ids):
            raise InputError(f"give a list of {self.graph.noun} ids, not {ids!r}")
        return self.graph.positions(ids)

    @cached_property
    def _network(self) -> Network:
        return self._run.network if self._run.is_converted else self._run.checkpoint.quantize()

    @cached_property
    def _engine(self) -> SequenceEngine:
        return sequence_engine(self._run, self._network)

    @property
    def _stored_model(self) -> StoredModel:
        assert self._run.checkpoint.model
        return self._run.checkpoint.model


def load(run: PathLike) -> TrainedRun:
    """Open a run, for its trained `.model`, its `.graph`, a `.loader()`, its `.spikes(ids)` and `.infer(samples)`."""
    return TrainedRun(run)
