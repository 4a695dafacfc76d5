"""Which snapshots a network steps through, in training and afterwards."""

from typing import NamedTuple

from spikeloom.graphs.dataset import Dataset
from spikeloom.graphs.settings import ReadingSettings
from spikeloom.graphs.snapshots import Timeline, whole_timeline
from spikeloom.graphs.time_split import cut_timeline


class Window(NamedTuple):
    """The `steps` snapshots that a network reads: those before `past` in training, and the last ones in testing."""

    timeline: Timeline
    steps: int
    past: int

    @property
    def first(self) -> int:
        return self.past - self.steps

    @property
    def last_timeline(self) -> Timeline:
        return self.timeline.recent(self.steps)


def plan_window(dataset: Dataset, settings: ReadingSettings) -> Window:
    timeline = whole_timeline(dataset, settings)
    past = len(timeline)
    if settings.splits_by_time:
        timeline, past = cut_timeline(dataset, timeline, settings.train_ratio)
    return Window(timeline, min(past, settings.most_steps or past), past)
