"""The commands that read and write NIR."""

from typing import Annotated, Any

import typer

import spikeloom
from spikeloom.cli.flags import Json, Out, Overwrite, OverwriteFile, Run, text_option
from spikeloom.cli.outcome import conclude


def import_nir(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A NIR file, as from snnTorch or Norse.")],
    samples: Annotated[str, text_option("Inputs [steps, samples, ...], or [samples, ...] with --steps.", "X.npy")],
    out: Out,
    labels: Annotated[str | None, text_option("Each sample's class, counted from 0.", "Y.npy")] = None,
    outputs: Annotated[
        str | None, text_option("The library's own outputs for the samples, to check the import.", "OUT.npy")
    ] = None,
    steps: Annotated[int | None, text_option("Give each sample for so many steps.", "N")] = None,
    dt: Annotated[
        float | None, text_option("A step, in the unit of the file's tau. Needed unless the file shows it.", "TIME")
    ] = None,
    reset: Annotated[
        str | None, text_option("zero or subtract. A file from snnTorch or Sinabs needs it, or --outputs.", "KIND")
    ] = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Make a run of another library's network."""
    options: dict[str, Any] = {"labels": labels, "outputs": outputs, "steps": steps, "dt": dt, "reset": reset}
    conclude(json, lambda: spikeloom.import_nir(file, samples, out, overwrite=overwrite, **options))


def convert(
    run: Run,
    nir: Annotated[str | None, text_option("Also export NIR to this file.", "FILE")] = None,
    nir_form: Annotated[
        str | None, text_option("portable, which snnTorch and Norse load, or stepped, the default.", "FORM")
    ] = None,
    out: Annotated[
        str | None, text_option("Convert it anew, in the chip's arithmetic, into this new run.", "NEW")
    ] = None,
    overwrite: OverwriteFile = False,
    json: Json = False,
) -> None:
    """Write the integer network."""
    conclude(json, lambda: spikeloom.convert(run, nir=nir, nir_form=nir_form, out=out, overwrite=overwrite))
