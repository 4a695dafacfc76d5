"""Training StreamNet on a stream of events."""

from spikeloom.graphs.events.data import EventData
from spikeloom.training.layers.settings import NeuronSettings
from spikeloom.training.learner import Learner
from spikeloom.training.loaders.events import EventLoader
from spikeloom.training.models.streamnet.module import StreamNet
from spikeloom.training.models.streamnet.settings import StreamNetSettings
from spikeloom.training.sparsity import SparsityRegulariser

SCORING_BATCH = 8_192


class StreamNetLearner(Learner):
    """StreamNet with its event loader and its sparsity regulariser."""

    is_fused = True
    scoring_batch = SCORING_BATCH

    def __init__(self, settings: StreamNetSettings, data: EventData) -> None:
        loader = EventLoader(data, seed=settings.seed)
        options = settings.model_dump(include={"widths", *NeuronSettings.model_fields})
        super().__init__(StreamNet(loader.groups, len(data.classes), loader.steps, **options), loader, settings)
        self.schedule = settings.schedule
        stack = list(zip(self.model.synapses, self.model.neurons, strict=True))
        self.regulariser = SparsityRegulariser(settings, self.model, stack, self.model.readout, loader)
        self.model.synapses[0].pruned = settings.prune  # it is no weight, so a resumed training would lack it

    def begin_epoch(self, epoch: int, pruned_share: float) -> None:
        self.model.synapses[0].pruned = pruned_share
        super().begin_epoch(epoch, pruned_share)
