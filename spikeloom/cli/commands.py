"""The commands that train, score and report."""

from typing import Annotated, Any

import typer

import spikeloom
from spikeloom.cli.flags import (
    AggregateOnLava,
    Columns,
    Config,
    Data,
    DateOrder,
    Encoding,
    Json,
    LavaPython,
    Nodes,
    Out,
    Overwrite,
    OverwriteFile,
    Resume,
    Run,
    text_option,
)
from spikeloom.cli.options import READING, SPLITTING, TRAINING, with_settings
from spikeloom.cli.outcome import conclude
from spikeloom.cli.text import data_lines, prediction_lines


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


@with_settings(READING, SPLITTING)
def inspect(data: Data, config: Config = None, json: Json = False, **options: Any) -> None:
    """Show what was read: nodes, events, snapshots, classes and warnings."""
    conclude(json, lambda: spikeloom.inspect(data, config=config, **options), data_lines)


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


@with_settings(READING, TRAINING)
def compare(
    data: Data,
    out: Annotated[
        str | None, text_option("A run on DATA, or where to train one. Its report gains the table.", "RUN")
    ] = None,
    models: Annotated[
        str | None,
        text_option(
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


@with_settings(READING, TRAINING)
def search(
    data: Data,
    out: Out,
    max_cores: Annotated[int | None, text_option("Most cores for one sample (estimated).", "N")] = None,
    max_operations: Annotated[str | None, text_option("Most synaptic operations for one example.", "N")] = None,
    max_energy: Annotated[
        str | None, text_option("Most energy for one example, by Loihi 1's constants, as in 2uJ or 500nJ.", "ENERGY")
    ] = None,
    time_limit: Annotated[float, text_option("For all trials. The chosen network is then trained.", "SECONDS")] = 900,
    trials: Annotated[int | None, text_option("Most trials.", "N")] = None,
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


def simulate(
    run: Run,
    backend: Annotated[str, text_option("native, lava, lava-stock, sana-fe, or one that was added.")] = "native",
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


def verify(
    run: Run,
    backend: Annotated[
        str | None,
        text_option("native, lava, lava-stock, sana-fe, or one that was added. Default: each that is installed."),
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


def report(run: Run, json: Json = False) -> None:
    """Write RUN/report.html and RUN/report.json."""
    conclude(json, lambda: spikeloom.report(run))


def predict(
    run: Run,
    data: Data,
    out: Annotated[str, text_option("The CSV file to write.", "FILE")],
    embeddings: Annotated[str | None, text_option("Also write bit-packed spikes to this .npy file.", "FILE")] = None,
    features: Annotated[str | None, text_option("Features of new nodes, if the run used your own.", "FILE")] = None,
    labels: Annotated[str | None, text_option("True classes, to score the answers by.", "FILE")] = None,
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


def update(
    run: Run,
    data: Data,
    out: Annotated[str, text_option("The folder for the new run.", "NEW")],
    labels: Annotated[str | None, text_option("New or changed labels; found by name in a DATA folder.", "FILE")] = None,
    features: Annotated[str | None, text_option("New or changed features, if the run used your own.", "FILE")] = None,
    epochs: Annotated[
        int | None, typer.Option(help="0 trains nothing. Default: a tenth of the run's, or all if the score moves.")
    ] = None,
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


def export_graph(
    run: Run,
    out: Annotated[str, text_option("The CSV file to write.", "FILE")],
    layer: Annotated[int, typer.Option(help="Whose attention, counted from 1.")] = 1,
    overwrite: OverwriteFile = False,
    json: Json = False,
) -> None:
    """Write the edges that GSAT's attention keeps."""
    conclude(json, lambda: spikeloom.export_graph(run, out, layer=layer, overwrite=overwrite).graph["summary"])
