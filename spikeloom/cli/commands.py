"""The commands and their flags."""

import sys
from typing import Annotated, Any

import typer

import spikeloom
from spikeloom.cli.options import READING, SPLITTING, TRAINING, with_settings
from spikeloom.cli.outcome import conclude
from spikeloom.cli.text import data_lines, doctor_lines, prediction_lines, stream_lines

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[
    str, typer.Argument(metavar="DATA", help="An edge table, a folder, a .npz file, or a benchmark's name.")
]
Run = Annotated[str, typer.Argument(metavar="RUN", help="The folder that --out named.")]
Out = Annotated[str, typer.Option("--out", metavar="RUN", help="The folder to write the run to.")]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as one JSON object.")]
Config = Annotated[str | None, typer.Option(metavar="FILE", help="A TOML file of options; flags override it.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on after an interruption, or with more --epochs.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what --out holds.")]
OverwriteFile = Annotated[
    bool, typer.Option("--overwrite", help="Replace a file that is no earlier output. An input is never replaced.")
]
Nodes = Annotated[
    int | None, typer.Option(help="How many test nodes. Default: all, or 256 on the chip's graph on the CPU.")
]
AggregateOnLava = Annotated[
    bool, typer.Option("--aggregate-on-lava", help="GSAT: aggregate in Lava too, through sparse synapses.")
]
Partition = Annotated[str | None, typer.Option(help="A SLURM partition.", metavar="NAME")]
BoardName = Annotated[str | None, typer.Option(help="A SLURM board.", metavar="NAME")]
Host = Annotated[str | None, typer.Option(help="An Ethernet host.", metavar="ADDRESS")]
HostBinary = Annotated[str | None, typer.Option(help="The driver on the Ethernet host.", metavar="PATH")]
Generation = Annotated[str, typer.Option(help="The chip's stepping: N3B2, N3B3, N3C1 or N3D1.", metavar="NAME")]
Columns = Annotated[str | None, typer.Option(help="SOURCE,TARGET,TIME. Default: the run's.", metavar="NAMES")]
DateOrder = Annotated[str | None, typer.Option(help="dmy or mdy. Default: the run's.", metavar="ORDER")]
Encoding = Annotated[
    str | None, typer.Option(help="That of text files, such as cp1252. Default: the run's.", metavar="NAME")
]
LavaPython = Annotated[str | None, typer.Option(metavar="PATH", help="Run Lava in this interpreter.")]


def _text(help_text: str, metavar: str = "NAME") -> Any:
    return typer.Option(help=help_text, metavar=metavar)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(spikeloom.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train spiking graph networks, and run them spike for spike on Lava and Loihi 2."""


@app.command()
@with_settings(TRAINING)
def demo(
    out: Out = "runs/demo",
    config: Config = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    lava_python: LavaPython = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Do `run` on the built-in PubMed citation graph, or with --task links on CollegeMsg."""
    conclude(
        json,
        lambda: spikeloom.demo(
            out, config=config, resume=resume, overwrite=overwrite, lava_python=lava_python, **options
        ),
    )


@app.command()
@with_settings(READING, TRAINING)
def run(
    data: Data,
    out: Out,
    config: Config = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    lava_python: LavaPython = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Train, convert, simulate, verify and report."""
    options |= {"config": config, "resume": resume, "overwrite": overwrite, "lava_python": lava_python}
    conclude(json, lambda: spikeloom.run(data, out, **options))


@app.command()
@with_settings(READING, SPLITTING)
def inspect(data: Data, config: Config = None, json: Json = False, **options: Any) -> None:
    """Show what was read: nodes, events, snapshots, classes and warnings."""
    conclude(json, lambda: spikeloom.inspect(data, config=config, **options), data_lines)


@app.command()
@with_settings(READING, TRAINING)
def train(
    data: Data,
    out: Out,
    config: Config = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Train a network."""
    conclude(json, lambda: spikeloom.train(data, out, config=config, resume=resume, overwrite=overwrite, **options))


@app.command()
@with_settings(READING, TRAINING)
def compare(
    data: Data,
    out: Annotated[
        str | None, _text("A run on DATA, or where to train one. Its report gains the table.", "RUN")
    ] = None,
    models: Annotated[
        str | None,
        _text(
            "Some of majority,logistic,propagation,tuned-propagation,mlp,graphsage,gru,shuffled; for links and "
            "events, of edgebank,recency,boosting,relu. Default: all.",
            "NAMES",
        ),
    ] = None,
    config: Config = None,
    overwrite: Overwrite = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Score the spiking network beside models without spikes."""
    conclude(json, lambda: spikeloom.compare(data, out, models=models, config=config, overwrite=overwrite, **options))


@app.command()
@with_settings(READING, TRAINING)
def search(
    data: Data,
    out: Out,
    max_cores: Annotated[int | None, _text("Most cores for one sample (estimated).", "N")] = None,
    max_operations: Annotated[str | None, _text("Most synaptic operations for one example.", "N")] = None,
    max_energy: Annotated[
        str | None, _text("Most energy for one example, by Loihi 1's constants, as in 2uJ or 500nJ.", "ENERGY")
    ] = None,
    time_limit: Annotated[float, _text("For all trials. The chosen network is then trained.", "SECONDS")] = 900,
    trials: Annotated[int | None, _text("Most trials.", "N")] = None,
    config: Config = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on after an interruption, or with more time.")] = False,
    overwrite: Overwrite = False,
    lava_python: LavaPython = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Find the best network within a budget; with none, the cheapest within a point of the best."""
    options |= {"max_cores": max_cores, "max_operations": max_operations, "max_energy": max_energy}
    options |= {"time_limit": time_limit, "trials": trials}
    options |= {"config": config, "resume": resume, "overwrite": overwrite, "lava_python": lava_python}
    conclude(json, lambda: spikeloom.search(data, out, **options), if_stopped="--resume goes on with the search.")


@app.command()
def import_nir(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A NIR file, as from snnTorch or Norse.")],
    samples: Annotated[str, _text("Inputs [steps, samples, ...], or [samples, ...] with --steps.", "X.npy")],
    out: Out,
    labels: Annotated[str | None, _text("Each sample's class, counted from 0.", "Y.npy")] = None,
    steps: Annotated[int | None, _text("Give each sample for so many steps.", "N")] = None,
    dt: Annotated[
        float | None, _text("A step, in the unit of the file's tau. Default: snnTorch's 0.0001.", "TIME")
    ] = None,
    reset: Annotated[
        str, _text("zero, or subtract, which is snnTorch's default. NIR does not record it.", "KIND")
    ] = "zero",
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Make a run of another library's network."""
    options: dict[str, Any] = {"labels": labels, "steps": steps, "dt": dt, "reset": reset, "overwrite": overwrite}
    conclude(json, lambda: spikeloom.import_nir(file, samples, out, **options))


@app.command()
def convert(
    run: Run,
    nir: Annotated[str | None, _text("Also export NIR to this file.", "FILE")] = None,
    nir_form: Annotated[
        str | None, _text("portable, which snnTorch and Norse load, or stepped, the default.", "FORM")
    ] = None,
    out: Annotated[str | None, _text("Convert it anew, in the chip's arithmetic, into this new run.", "NEW")] = None,
    overwrite: OverwriteFile = False,
    json: Json = False,
) -> None:
    """Write the integer network."""
    conclude(json, lambda: spikeloom.convert(run, nir=nir, nir_form=nir_form, out=out, overwrite=overwrite))


@app.command()
def simulate(
    run: Run,
    backend: Annotated[str, _text("native, lava, lava-stock, sana-fe, or one that was added.")] = "native",
    nodes: Nodes = None,
    aggregate_on_lava: AggregateOnLava = False,
    lava_python: LavaPython = None,
    json: Json = False,
) -> None:
    """Score the test nodes with the integer network."""
    conclude(
        json,
        lambda: spikeloom.simulate(
            run, backend=backend, nodes=nodes, aggregate_on_lava=aggregate_on_lava, lava_python=lava_python
        ),
    )


@app.command()
def verify(
    run: Run,
    backend: Annotated[
        str | None, _text("native, lava, lava-stock, sana-fe, or one that was added. Default: each that is installed.")
    ] = None,
    nodes: Nodes = None,
    aggregate_on_lava: AggregateOnLava = False,
    lava_python: LavaPython = None,
    json: Json = False,
) -> None:
    """Compare every layer's spikes across back ends."""
    conclude(
        json,
        lambda: spikeloom.verify(
            run, backend=backend, nodes=nodes, aggregate_on_lava=aggregate_on_lava, lava_python=lava_python
        ),
    )


@app.command()
def deploy(
    run: Run,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the fit and run the chip's graph on the CPU.")
    ] = False,
    nodes: Nodes = None,
    fallback: Annotated[
        bool, typer.Option("--fallback", help="In the simulator's arithmetic, use no GradedReluVec. Not exact.")
    ] = False,
    limit: Annotated[
        list[str] | None,
        typer.Option(
            "--limit", "--limits", metavar="NAME=N", help="Try another chip limit, as in cores=60. May be repeated."
        ),
    ] = None,
    trees: Annotated[
        int | None, typer.Option(help="Most trees on the chip at once. Default: half of those that fit.")
    ] = None,
    partition: Partition = None,
    board: BoardName = None,
    host: Host = None,
    host_binary: HostBinary = None,
    generation: Generation = "N3B3",
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The longest that one job may have the board. Default: 120.")
    ] = None,
    io_delay: Annotated[int, typer.Option(hidden=True)] = 0,
    lava_python: LavaPython = None,
    json: Json = False,
) -> None:
    """Run on Loihi 2, and measure time and energy."""
    options: dict[str, Any] = {"dry_run": dry_run, "nodes": nodes, "fallback": fallback, "limit": limit, "trees": trees}
    options |= {"partition": partition, "board": board, "host": host, "host_binary": host_binary}
    options |= {"generation": generation.upper(), "lava_python": lava_python}
    options |= {"time_limit": time_limit, "io_delay": io_delay}
    conclude(json, lambda: spikeloom.deploy(run, **options))


@app.command()
def report(run: Run, json: Json = False) -> None:
    """Write RUN/report.html and RUN/report.json."""
    conclude(json, lambda: spikeloom.report(run))


@app.command()
def predict(
    run: Run,
    data: Data,
    out: Annotated[str, _text("The CSV file to write.", "FILE")],
    embeddings: Annotated[str | None, _text("Also write bit-packed spikes to this .npy file.", "FILE")] = None,
    features: Annotated[str | None, _text("Features of new nodes, if the run used your own.", "FILE")] = None,
    labels: Annotated[str | None, _text("True classes, to score the answers by.", "FILE")] = None,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add a column for each class.")] = False,
    columns: Columns = None,
    date_order: DateOrder = None,
    encoding: Encoding = None,
    overwrite: OverwriteFile = False,
    json: Json = False,
) -> None:
    """Give the class of every node in DATA, new ones too; for links and events, the score of every row."""
    options: dict[str, Any] = {
        "embeddings": embeddings,
        "features": features,
        "labels": labels,
        "probabilities": probabilities,
        "columns": columns,
        "date_order": date_order,
        "encoding": encoding,
    }
    conclude(
        json,
        lambda: spikeloom.predict(run, data, out, overwrite=overwrite, **options).attrs["summary"],
        prediction_lines,
    )


@app.command()
def update(
    run: Run,
    data: Data,
    out: Annotated[str, _text("The folder for the new run.", "NEW")],
    labels: Annotated[str | None, _text("New or changed labels; found by name in a DATA folder.", "FILE")] = None,
    features: Annotated[str | None, _text("New or changed features, if the run used your own.", "FILE")] = None,
    epochs: Annotated[int | None, typer.Option(help="0 trains nothing. Default: a tenth of the run's.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Default: half of the run's.")] = None,
    columns: Columns = None,
    date_order: DateOrder = None,
    encoding: Encoding = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Move a run forward in time with DATA's events, and train on from its weights."""
    options: dict[str, Any] = {"labels": labels, "features": features, "epochs": epochs, "learning_rate": learning_rate}
    options |= {"columns": columns, "date_order": date_order, "encoding": encoding}
    conclude(json, lambda: spikeloom.update(run, data, out, overwrite=overwrite, **options))


@app.command()
def stream(
    run: Run,
    data: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="Delimited text or JSON lines. Default: standard input.")
    ] = None,
    out: Annotated[str | None, _text("The CSV file for the answers. Default: standard output.", "FILE")] = None,
    state: Annotated[str | None, _text("Keep the histories in this file, and go on from it.", "FILE")] = None,
    top: Annotated[int | None, _text("Also give each source's K likeliest targets.", "K")] = None,
    history: Annotated[str, _text("The run's events that a new stream has seen: all, before-test or none.")] = "all",
    late: Annotated[
        str, _text("For an event before the stream's time: skip it, or take it as of now.", "RULE")
    ] = "skip",
    strict: Annotated[bool, typer.Option("--strict", help="End at the first malformed or late line.")] = False,
    columns: Columns = None,
    date_order: DateOrder = None,
    encoding: Encoding = None,
    overwrite: OverwriteFile = False,
    json: Json = False,
) -> None:
    """Score live events, each as soon as it arrives."""
    options: dict[str, Any] = {"state": state, "top": top, "history": history.lower(), "late": late.lower()}
    options |= {"strict": strict, "columns": columns, "date_order": date_order, "encoding": encoding}
    answers = sys.stdout if out in (None, "-") else out
    conclude(
        json,
        lambda: spikeloom.stream(run, data, answers, overwrite=overwrite, **options),
        stream_lines,
        if_stopped="The same command goes on from the state." if state else "Without --state, no history is kept.",
        keeps_stdout_free=answers is sys.stdout,
    )


@app.command()
def export_graph(
    run: Run,
    out: Annotated[str, _text("The CSV file to write.", "FILE")],
    layer: Annotated[int, typer.Option(help="Whose attention, counted from 1.")] = 1,
    overwrite: OverwriteFile = False,
    json: Json = False,
) -> None:
    """Write the edges that GSAT's attention keeps."""
    conclude(json, lambda: spikeloom.export_graph(run, out, layer=layer, overwrite=overwrite).graph["summary"])


@app.command()
def doctor(
    lava_python: LavaPython = None,
    chip: Annotated[bool, typer.Option("--chip", help="Also try each of our assumptions on a Loihi 2.")] = False,
    partition: Partition = None,
    board: BoardName = None,
    host: Host = None,
    host_binary: HostBinary = None,
    generation: Generation = "N3B3",
    json: Json = False,
) -> None:
    """Show which back ends work here, and how to add the others."""
    options: dict[str, Any] = {"partition": partition, "board": board, "host": host, "host_binary": host_binary}
    options |= {"generation": generation.upper(), "lava_python": lava_python, "chip": chip}
    conclude(json, lambda: spikeloom.doctor(**options), doctor_lines, lines_on_failure=True)
