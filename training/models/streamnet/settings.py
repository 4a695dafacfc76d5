"""StreamNet's options."""

from pydantic import Field

from spikeloom.training.layers.settings import NeuronSettings
from spikeloom.training.loaders.settings import BatchSettings
from spikeloom.training.settings import Settings, SparsitySettings


class StreamNetSettings(Settings, BatchSettings, NeuronSettings, SparsitySettings):
    """StreamNet's options beside the common ones."""

    epoch_events: int = Field(60_000, ge=1, description="Most training events in an epoch, which draws them afresh.")

    @property
    def reads_weights(self) -> bool:
        return False
