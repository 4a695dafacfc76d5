"""The help text of every argument and flag. Names, types and defaults come from the Python functions."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Flag(NamedTuple):
    """How a function's parameter appears on the command line.

    Attributes:
        is_required: Whether the command needs it although the function has a default.
        parsed_as: Its type, where the function's annotation does not give it.
        case: Converts its text to the letter case that the function takes.
    """

    help: str
    metavar: str | None = None
    is_required: bool = False
    parsed_as: Any = None
    case: Callable[[str], str] | None = None

    def normalize(self, value: Any) -> Any:
        return self.case(value) if self.case and value else value


ARGUMENTS = "data", "run", "file"  # given by position

_BACKENDS = "native, lava, lava-stock, c, sana-fe, or one that was added."
_OUTPUT_FILE = Flag("The CSV file to write.", "FILE", is_required=True)
_OVERWRITE_FILE = Flag("Replace what the output holds. An input is never replaced.")

SHARED_FLAGS = {
    "data": Flag("An edge table, a folder, a .npz file, or a benchmark's name.", "DATA"),
    "run": Flag("The folder that --out named.", "RUN"),
    "out": Flag("The folder to write the run to.", "RUN"),
    "config": Flag("A TOML file of options; flags override it.", "FILE"),
    "resume": Flag("Go on after an interruption, or with more --epochs."),
    "overwrite": Flag("Replace what --out holds."),
    "json": Flag("Print the summary as one JSON object."),
    "nodes": Flag("How many test examples. Default: all, or 256 on the chip's graph on the CPU."),
    "aggregate_on_lava": Flag("GSAT: aggregate in Lava too, through sparse synapses."),
    "lava_python": Flag("Run Lava in this interpreter.", "PATH"),
    "columns": Flag("SOURCE,TARGET,TIME. Default: the run's.", "NAMES"),
    "separator": Flag("What separates the values, such as ';', '::' or tab. Default: found.", "TEXT"),
    "header": Flag("Whether the first row holds names. Default: found."),
    "decimal": Flag("The decimal mark: a point or a comma. Default: the run's.", "MARK"),
    "skip_incomplete": Flag("Leave out, and count, the rows with no source or no target."),
    "date_order": Flag("dmy or mdy. Default: the run's.", "ORDER"),
    "encoding": Flag("The encoding of text files, such as cp1252. Default: the run's.", "NAME"),
    "partition": Flag("A SLURM partition.", "NAME"),
    "board": Flag("A SLURM board.", "NAME"),
    "host": Flag("An Ethernet host.", "ADDRESS"),
    "host_binary": Flag("The driver on the Ethernet host.", "PATH"),
    "generation": Flag(
        "The chip's stepping: N3B2, N3B3, N3C1 or N3D1. Default: $LOIHI_GEN, or N3B3.", "NAME", case=str.upper
    ),
    "time_limit": Flag("End a job that has had the board this long. Default: 120.", "SECONDS"),
    "wait_limit": Flag("End a job that has compiled and queued this long. Default: 10 time limits.", "SECONDS"),
}

# By command. These override the shared ones.
OWN_FLAGS = {
    "compare": {
        "out": Flag("A run on DATA, or where to train one. Its report gains the table.", "RUN"),
        "models": Flag(
            "Some of majority,logistic,propagation,tuned-propagation,boosting,mlp,graphsage,gru,shuffled; for links "
            "and events, of edgebank,recency,boosting,relu; for links also popularity,co-occurrence. Default: all.",
            "NAMES",
        ),
    },
    "search": {
        "max_cores": Flag("Most cores for one sample (estimated).", "N"),
        "max_operations": Flag("Most operations for one example, its features' included.", "N"),
        "max_energy": Flag(
            "Most energy for one example and its features, by Loihi 1's constants, as in 2uJ or 500nJ.", "ENERGY"
        ),
        "time_limit": Flag("For all trials. The chosen network is then trained.", "SECONDS"),
        "trials": Flag("Most trials.", "N"),
        "resume": Flag("Go on after an interruption, or with more time."),
    },
    "import_nir": {
        "file": Flag("A NIR file, as from snnTorch or Norse.", "FILE"),
        "samples": Flag("Inputs [steps, samples, ...], or [samples, ...] with --steps.", "X.npy"),
        "labels": Flag("Each sample's class, counted from 0.", "Y.npy"),
        "outputs": Flag("The library's own outputs for the samples, to check the import.", "OUT.npy"),
        "steps": Flag("Give each sample for so many steps.", "N"),
        "dt": Flag("A step, in the unit of the file's tau. Needed unless the file shows it.", "TIME"),
        "reset": Flag("zero, subtract or subtract-now. snnTorch and Sinabs need it, or --outputs.", "KIND"),
    },
    "convert": {
        "nir": Flag("Also export NIR to this file.", "FILE"),
        "nir_form": Flag("standard, with NIR's own neurons; or the exact portable or stepped.", "FORM"),
        "out": Flag("Convert it anew, in the chip's arithmetic, into this new run.", "NEW"),
        "overwrite": _OVERWRITE_FILE,
    },
    "profile": {
        "layer": Flag("The layer to trace, counted from 1."),
        "neurons": Flag("Its neurons, counted from 0, as in 3,17. Default: the four that differ most.", "NUMBERS"),
        "ids": Flag("The examples, as in 12,40. Default: one whose spikes differ, or all --samples.", "IDS"),
        "samples": Flag("New samples [steps, samples, ...], for a run on sequences.", "X.npy"),
        "out": Flag("Write the potentials, thresholds and spikes to this CSV file.", "FILE"),
        "table": Flag("Write the table to this CSV file.", "FILE"),
        "plot": Flag("Plot the traces to this .png, .svg or .pdf file.", "FILE"),
        "overwrite": _OVERWRITE_FILE,
    },
    "simulate": {"backend": Flag(_BACKENDS, "NAME")},
    "verify": {"backend": Flag(f"{_BACKENDS} Default: those of Lava.", "NAME")},
    "deploy": {
        "dry_run": Flag("Check the fit and run the chip's graph on the CPU."),
        "limit": Flag("Try another chip limit, as in cores=60. May be repeated.", "NAME=N", parsed_as=list[str]),
        "trees": Flag("Most examples on the chip at once. Default: half of those that fit."),
        "overwrite": Flag("Replace the run's measurement on a chip. Otherwise both are kept."),
    },
    "predict": {
        "out": _OUTPUT_FILE,
        "embeddings": Flag("Also write bit-packed spikes to this .npy file.", "FILE"),
        "features": Flag("Features of new or changed nodes, if the run used your own.", "FILE"),
        "data": Flag("New edges or events, as for train; or samples [steps, batch, ...] in a .npy file.", "DATA"),
        "labels": Flag("True classes, or a regression's values, to score the answers by.", "FILE"),
        "explain": Flag("For links and events: add a column that names so many reasons for each score.", "N"),
        "candidates": Flag("For links and events: the rows did not happen, so no row sees another."),
        "probabilities": Flag("Add a column for each class."),
        "overwrite": _OVERWRITE_FILE,
    },
    "update": {
        "data": Flag("New events, as for train. Leave it out if only labels or features are new.", "[DATA]"),
        "out": Flag("The folder for the new run.", "NEW", is_required=True),
        "labels": Flag("New or changed labels; found by name in a DATA folder.", "FILE"),
        "features": Flag("New or changed features, if the run used your own.", "FILE"),
        "forget": Flag("For a stream: leave out these nodes and their events.", "ID,..."),
        "epochs": Flag("0 trains nothing. Default: a tenth of the run's, or all if the score moves."),
        "learning_rate": Flag("Default: half of the run's."),
    },
    "forget": {
        "state": Flag("The state that `stream` keeps.", "FILE"),
        "nodes": Flag("The ids to erase. If both kinds of node have one, write it as user:7.", "ID,..."),
    },
    "stream": {
        "data": Flag("Delimited text or JSON lines. Default: standard input.", "[DATA]"),
        "out": Flag("The CSV file that the answers are added to. Default: standard output.", "FILE"),
        "features": Flag("New or changed attributes of nodes, if the run was trained with some.", "FILE"),
        "exclude_seen": Flag("With --top, leave out the targets that the source has had."),
        "state": Flag("Keep the histories in this file, and go on from it.", "FILE"),
        "top": Flag("Also give each source's K likeliest targets.", "K"),
        "history": Flag(
            "The run's events that a new stream has seen: all, before-test or none.", "NAME", case=str.lower
        ),
        "late": Flag(
            "For an event that comes too late to be put in order: skip it, or take it as of now.",
            "RULE",
            case=str.lower,
        ),
        "strict": Flag("End at the first malformed or late line."),
        "overwrite": Flag("Start --out afresh, whatever it holds."),
    },
    "export": {
        "out": Flag("The folder for the source files.", "DIR", is_required=True),
        "target": Flag("The language: c.", "NAME"),
        "nodes": Flag("For a stream: the nodes that its table holds. Default: twice the run's."),
        "test_samples": Flag("Samples or events in the self-test. Default: up to 16 samples, or 200 events."),
        "overwrite": Flag("Replace the folder's files that differ."),
    },
    "export_graph": {
        "out": _OUTPUT_FILE,
        "layer": Flag("The attention layer, counted from 1."),
        "overwrite": _OVERWRITE_FILE,
    },
    "doctor": {"chip": Flag("Also try each of our assumptions on a Loihi 2.")},
}
