"""Which snapshots a network steps through, in training and afterwards."""

from typing import NamedTuple

from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.snapshots import Timeline, whole_timeline
from spikeloom.graphs.time_split import cut_timeline
from spikeloom.training.settings import Settings


class Window(NamedTuple):
    """Training reads the `steps` snapshots before `past`. The test nodes are scored on the last `steps` of all."""

    timeline: Timeline
    steps: int
    past: int

    @property
    def first(self) -> int:
        return self.past - self.steps

    @property
    def last_timeline(self) -> Timeline:
        return self.timeline.recent(self.steps)


def plan_window(dataset: Dataset, settings: Settings) -> Window:
    timeline = whole_timeline(dataset, settings)
    past = len(timeline)
    if settings.splits_by_time:
        timeline, past = cut_timeline(dataset, timeline, settings.train_ratio)
    return Window(timeline, min(past, settings.recent_snapshots or past), past)
