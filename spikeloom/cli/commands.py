"""The table of commands. Each calls the public function of its name."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic.fields import FieldInfo

import spikeloom
from spikeloom.cli.chip_text import doctor_lines
from spikeloom.cli.outcome import conclude
from spikeloom.cli.profile_text import profile_lines
from spikeloom.cli.text import data_lines, forget_lines, prediction_lines, stream_lines, summary_lines
from spikeloom.graphs.settings import RATIOS, DataSettings, ExampleSettings
from spikeloom.tasks.settings import TargetSettings
from spikeloom.training.models import BUILT_IN_MODELS
from spikeloom.training.settings import Settings, TrainingSettings

Panels = Mapping[str, Mapping[str, FieldInfo]]

_READING: Panels = {"Data": DataSettings.model_fields}
_SPLITTING: Panels = {
    "Task and split": {name: ExampleSettings.model_fields[name] for name in ("task", *sorted(RATIOS))}
}
_TRAINING: Panels = {
    "Task, split and features": ExampleSettings.model_fields,
    "Model and training": TrainingSettings.model_fields | TargetSettings.model_fields,
} | {
    model.title: {
        name: field for name, field in model.options.model_fields.items() if name not in Settings.model_fields
    }
    for model in BUILT_IN_MODELS
}


@dataclass(frozen=True)
class Command:
    """A command, and how it prints its function's result.

    Attributes:
        settings: The options that the function takes as `**options`, by the panel of the help that lists them.
        summary_of: Finds the summary in the function's result.
        lines: Formats the summary. With `prints_failure`, it also does so after a failed check.
        if_stopped: The advice after an interruption.
    """

    name: str
    help: str
    settings: tuple[Panels, ...] = ()
    summary_of: Callable[[Any], Mapping[str, Any]] = dict
    lines: Callable[[Mapping[str, Any]], Iterable[str]] = summary_lines
    prints_failure: bool = False
    if_stopped: str = "Finished steps are kept, and --resume goes on with a training."

    def run(self, json: bool, **arguments: Any) -> None:
        """Call the function and print its summary."""
        conclude(lambda: self._call(arguments), json, self.lines, self.if_stopped, prints_failure=self.prints_failure)

    def _call(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return self.summary_of(getattr(spikeloom, self.name)(**arguments))


class StreamCommand(Command):
    """The `stream` command, which prints its summary to standard error if its answers go to standard output."""

    def run(self, json: bool, **arguments: Any) -> None:
        uses_stdout = arguments["out"] in (None, "-")
        if uses_stdout:
            arguments["out"] = sys.stdout
        again = "Without --overwrite, the" if arguments["overwrite"] else "The"
        if_stopped = f"{again} same command goes on from the state." if arguments["state"] else self.if_stopped
        conclude(lambda: self._call(arguments), json, self.lines, if_stopped, to_stderr=uses_stdout)


# In the order of the help.
COMMANDS = (
    Command(
        "demo", "Do `run` on the built-in PubMed citation graph, or with --task links on CollegeMsg.", (_TRAINING,)
    ),
    Command("run", "Train, convert, simulate, verify and report.", (_READING, _TRAINING)),
    Command(
        "inspect",
        "Show what was read: nodes, events, snapshots, classes and warnings.",
        (_READING, _SPLITTING),
        lines=data_lines,
    ),
    Command("train", "Train a network.", (_READING, _TRAINING)),
    Command("compare", "Score the spiking network beside models without spikes.", (_READING, _TRAINING)),
    Command(
        "search",
        "Find the best network within a budget; with none, the cheapest within a point of the best.",
        (_READING, _TRAINING),
        if_stopped="--resume goes on with the search.",
    ),
    Command("import_nir", "Make a run of another library's network."),
    Command("convert", "Write the integer network."),
    Command(
        "profile",
        "Set the float model beside the integer network: a table of the layers, and some neurons' traces.",
        summary_of=lambda found: found.summary,
        lines=profile_lines,
    ),
    Command("simulate", "Score the test data with the integer network."),
    Command("verify", "Compare every layer's spikes across back ends."),
    Command(
        "deploy",
        "Run on Loihi 2, and measure time and energy.",
        if_stopped="The same command goes on after the last job.",
    ),
    Command("export", "Write the network as plain C, with a self-test and an example program."),
    Command("report", "Write RUN/report.html and RUN/report.json, and the tables as CSV."),
    Command(
        "predict",
        "Answer every node in DATA, new ones too; every row, for links and events; or every sample of a .npy file.",
        summary_of=lambda table: table.attrs["summary"],
        lines=prediction_lines,
    ),
    Command("update", "Move a run forward in time with new events or labels, and train on from its weights."),
    StreamCommand(
        "stream",
        "Score live events, each as soon as it arrives.",
        lines=stream_lines,
        if_stopped="Without --state, no history is kept.",
    ),
    Command("forget", "Erase nodes from a stream's state.", lines=forget_lines),
    Command(
        "export_graph", "Write the edges that GSAT's attention keeps.", summary_of=lambda kept: kept.graph["summary"]
    ),
    Command(
        "doctor", "Show which back ends work here, and how to add the others.", lines=doctor_lines, prints_failure=True
    ),
)
