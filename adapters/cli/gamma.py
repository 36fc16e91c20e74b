"""`gamma`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from steadybeam.adapters.cli.options import Json, Threads
from steadybeam.adapters.disk.output import check_free
from steadybeam.core.errors import require

app = typer.Typer()


@app.command()
def gamma(
    reference: Annotated[Path, typer.Argument(help="The RT Dose whose voxels are the points.")],
    evaluated: Annotated[Path, typer.Argument(help="The RT Dose that is searched, on any grid.")],
    dose_percent: Annotated[float, Option(help="The dose criterion.")] = 3,
    distance_mm: Annotated[float, Option(help="The distance criterion.")] = 3,
    cutoff_percent: Annotated[float, Option(help="Reference voxels below this do not count.")] = 10,
    local: Annotated[bool, Option("--local", help="Take the dose criterion from each point's own dose.")] = False,
    normalisation_gy: Annotated[float | None, Option(help="100 %; by default the reference's maximum.")] = None,
    case: Annotated[Path | None, Option(help="The folder with the CT and structure set, for --roi.")] = None,
    roi: Annotated[str | None, Option(metavar="NAME", help="Count only voxels inside this ROI of --case.")] = None,
    rbe: Annotated[float | None, Option(help="Multiplies a physical dose that meets a weighted one: 1.1.")] = None,
    fractions: Annotated[int | None, Option(help="Multiplies a fraction's dose that meets a course's.")] = None,
    scale: Annotated[float | None, Option(help="Multiplies the evaluated dose.")] = None,
    same_frame: Annotated[bool, Option("--same-frame", help="Accept different frames of reference.")] = False,
    map_file: Annotated[Path | None, Option("--map", help="A new .dcm or .png file for the gamma map.")] = None,
    as_json: Json = False,
    threads: Threads = None,
) -> None:
    """Compare two RT Doses by the gamma index."""
    require((case is None) == (roi is None), "--roi and --case go together: --case CASE_DIR --roi NAME.")
    from steadybeam.adapters.api import gamma as api
    from steadybeam.adapters.dicom import read_case, read_stored_dose
    from steadybeam.core.patient.roles import find

    if map_file:
        api.check_map(map_file)
        check_free(map_file, file=True)
    region, stored = None, read_stored_dose(reference).absolute(f"'{reference}'")
    if case and roi is not None:
        patient = read_case(case)
        fits = same_frame or stored.frame_of_reference in ("", patient.frame_of_reference)
        require(fits, f"'{case}' is in another frame of reference than the reference dose. Give the dose's own case.")
        region = find(patient.rois, roi)
    given: dict[str, Any] = {"dose_percent": dose_percent, "distance_mm": distance_mm, "cutoff_percent": cutoff_percent}
    given |= {"local": local, "normalisation_gy": normalisation_gy, "rbe": rbe, "fractions": fractions, "scale": scale}
    comparison = api.gamma(stored, evaluated, roi=region, same_frame=same_frame, threads=threads, **given)
    if map_file:
        api.save_map(comparison, map_file)
    if as_json:
        typer.echo(json.dumps(comparison.summary(), indent=1))
        return
    typer.echo(comparison.gamma.verdict)
    for note in comparison.notes:
        typer.echo(f"Note: {note}")
    if map_file:
        typer.echo(f"Wrote '{map_file}'.")
