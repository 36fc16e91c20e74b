"""`steadybeam of`: output factors and the second check of monitor units."""

import json
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

import typer
from attrs import asdict

from steadybeam.adapters.cli.options import Assignments, Options
from steadybeam.adapters.cli.terminal import print_table, progress_bars
from steadybeam.adapters.disk.output import check_free, new_file, new_folder
from steadybeam.core.errors import require
from steadybeam.core.values.reading import Reading

app = typer.Typer(help="Output factors, and a second check of monitor units.", no_args_is_help=True)

Data = Annotated[Path, typer.Argument(help="CSV or xlsx with range, modulation, field_size (cm) and output_factor.")]
Model = Annotated[Path, typer.Argument(help="A file from 'of fit'.")]
TableOut = Annotated[Path, typer.Option(help="A new CSV or xlsx file.")]
PageOut = Annotated[Path, typer.Option(help="A new .html file, or a new folder for report.html and summary.json.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Pool = Annotated[bool, typer.Option("--pool", help="Fit all rooms and snouts as one.")]
Keep = Annotated[bool, typer.Option("--keep-suspects", help="Fit rows that look like typing errors too.")]
Rbe = Annotated[float, typer.Option(help="1 if the doses are physical.")]
GY_PER_MU = "The reference field's physical Gy per MU, such as 0.01. It has no default."
SIMULATED = "The model was fitted to simulated data. It describes no real machine."


@app.command()
def simulate(
    out: TableOut,
    rows: Annotated[int, typer.Option(help="Measurements.")] = 4231,
    noise: Annotated[float, typer.Option(help="Standard deviation of a measurement, in per cent.")] = 0.6,
    seed: Seed = 0,
) -> None:
    """Write a simulated clinic's table of measurements."""
    from steadybeam.adapters.api import output_factor as api
    from steadybeam.adapters.output_factors.tables import write_measurements

    with new_file(out) as file:
        write_measurements(file, api.simulate(rows, seed=seed, noise_percent=noise))
    typer.echo(f"Wrote {rows:,} simulated measurements to {out}.")


@app.command()
def fit(
    data: Data,
    out: Annotated[Path, typer.Option(help="A new file for the model.")],
    model: Annotated[
        str, typer.Option(help="gp-physics, gp, shallow-net, empirical, kooy or a plugin.")
    ] = "gp-physics",
    assignments: Assignments = None,
    pool: Pool = False,
    keep_suspects: Keep = False,
    validate: Annotated[bool, typer.Option(help="Cross-validate, at random and by date.")] = True,
    seed: Seed = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Fit a model to measurements, cross-validate it, and list likely typing errors."""
    from steadybeam.adapters.api import output_factor as api
    from steadybeam.adapters.output_factors import rows
    from steadybeam.core.output_factors.model import describe

    check_free(out, file=True)
    table, options = api.read_measurements(data, _warn), Options(assignments=assignments).settings()
    flags: dict[str, Any] = {"pool": pool, "keep_suspects": keep_suspects, "validate": validate, "seed": seed}
    with progress_bars() as progress:
        fitted = api.fit(table, model, options, progress=progress, **flags)
    api.save(fitted, out)
    if as_json:
        return typer.echo(json.dumps(rows.model_summary(fitted) | {"columns": asdict(table.reading)}, indent=2))
    _print_reading(table.reading)
    for part in fitted.parts:
        what = "simulated " * fitted.simulated + "measurements" + f" for {describe(part.setup)}" * bool(part.setup)
        typer.echo(f"Fitted {model} to {len(part.measured):,} {what}.")
    if validate:
        print_table(*rows.accuracy_rows(rows.validations(fitted)), "Cross-validated accuracy")
        if table.date is not None and fitted.by_date is None:
            _warn("There are too few different dates to validate by date.")
    if fitted.suspects:
        title = "Likely typing errors, not fitted. Any cell may be the wrong one"
        print_table(*rows.suspect_rows(fitted.suspects), title)
        if validate:
            typer.echo("These rows count in the accuracy when they are tested. Correct or remove any that is wrong.")
    elif not keep_suspects:
        typer.echo("No row looks like a typing error.")
    return typer.echo(f"Wrote {out}.")


@app.command()
def predict(
    model: Model,
    fields: Annotated[Path, typer.Argument(help="CSV or xlsx with range, modulation, field_size (cm), perhaps dose.")],
    out: TableOut,
    dose: Annotated[float | None, typer.Option(help="Gy(RBE) per fraction of each field, for MU.")] = None,
    gy_per_mu: Annotated[float | None, typer.Option(help=GY_PER_MU)] = None,
    rbe: Rbe = 1.1,
) -> None:
    """Predict output factors with 95 % intervals, and MU for a dose."""
    from steadybeam.adapters.api import output_factor as api
    from steadybeam.adapters.output_factors import tables
    from steadybeam.adapters.output_factors.headings import PREDICTED_MU

    check_free(out, file=True)
    fitted, table = api.load(model), tables.read_fields(fields)
    require(dose is None or "dose" not in table, f"'{fields}' has a dose column. Leave out --dose, or the column.")
    doses = tables.doses_of(table) if "dose" in table and gy_per_mu is not None else dose
    prediction = api.predict(fitted, tables.fields_of(table), dose_gy=doses, gy_per_mu=gy_per_mu, rbe=rbe)
    added = {name: getattr(prediction, name).round(6).tolist() for name in ("predicted", "lower", "upper")}
    if prediction.mu is not None:
        added[PREDICTED_MU] = prediction.mu.round(3).tolist()
    added["flag"] = flags = prediction.flags
    if fitted.simulated:
        added["model_data"] = [tables.SIMULATED] * len(flags)
        _warn(SIMULATED)
    with new_file(out) as file:
        tables.write_extended(file, table, added)
    _print_reading(tables.reading_of(table, *["dose"] * (gy_per_mu is None)))
    if "dose" in table and gy_per_mu is None:
        _warn("For MU from the dose column, give --gy-per-mu.")
    if flagged := sum(map(bool, flags)):
        _warn(f"{flagged:,} of {len(flags):,} fields are outside the measured range or uncertain: see column 'flag'.")
    typer.echo(f"Wrote {len(flags):,} predictions to {out}.")


@app.command()
def suggest(
    model: Model,
    count: Annotated[int, typer.Option(help="Fields for each room and snout.")] = 10,
    candidates: Annotated[Path | None, typer.Option(help="A table of the fields that matter, to choose from.")] = None,
    out: Annotated[Path | None, typer.Option(help="Also write them to this new CSV or xlsx file.")] = None,
    seed: Seed = 0,
) -> None:
    """List the fields to measure next, to shrink the uncertainty most."""
    from steadybeam.adapters.api import output_factor as api
    from steadybeam.adapters.files.tables import write_table
    from steadybeam.adapters.output_factors.tables import fields_of, read_fields

    if out:
        check_free(out, file=True)
    fitted = api.load(model)
    found = api.suggest(fitted, count, candidates=fields_of(read_fields(candidates)) if candidates else None, seed=seed)
    header = [*found[0].setup, "range", "modulation", "field_size", "variance_left_percent"]
    rows = [
        [*s.setup.values(), s.range_cm, s.modulation_cm, round(s.size_cm, 2), round(s.variance_left_percent, 1)]
        for s in found
    ]
    if out:
        with new_file(out) as file:
            write_table(file, header, rows)
    print_table(header, rows, "Fields to measure next, best first")
    if fitted.simulated:
        _warn(SIMULATED)


@app.command()
def evaluate(
    data: Data,
    out: PageOut,
    model: Annotated[list[str] | None, typer.Option(help="Repeat for each model. By default all five.")] = None,
    pool: Pool = False,
    keep_suspects: Keep = False,
    seed: Seed = 0,
) -> None:
    """Compare the models on a table as the paper did, in one HTML report."""
    from steadybeam.adapters.api import output_factor as api
    from steadybeam.adapters.output_factors import rows
    from steadybeam.adapters.output_factors.study_page import study_page

    check_free(out, file=_is_page(out))
    table, models = api.read_measurements(data, _warn), model or api.BUNDLED_MODELS
    with progress_bars() as progress:
        study = api.evaluate(table, models, pool=pool, keep_suspects=keep_suspects, seed=seed, progress=progress)
    page = _write_page(out, study_page(study, data.name), rows.study_summary(study))
    _print_reading(table.reading)
    title = "Accuracy on held-out simulated rows" if study.simulated else "Accuracy on held-out rows"
    print_table(*rows.accuracy_rows({name: trial.accuracy for name, trial in study.trials.items()}), title)
    typer.echo(f"Wrote {page}.")


@app.command()
def check(
    model: Model,
    fields: Annotated[Path, typer.Argument(help="One patient's fields, with dose, and mu or output_factor or both.")],
    out: PageOut,
    gy_per_mu: Annotated[float, typer.Option(help=GY_PER_MU)],
    rbe: Rbe = 1.1,
    tolerance: Annotated[
        float, typer.Option(help="Per cent by which the clinic's MU may differ from the model's.")
    ] = 3,
) -> None:
    """Check one patient's MU. Exit code 0: passed; 1: not passed; 2: bad input."""
    from steadybeam.adapters.api import output_factor as api
    from steadybeam.adapters.output_factors import rows
    from steadybeam.adapters.output_factors.check_page import check_page

    check_free(out, file=_is_page(out))
    fitted, patient = api.load(model), api.read_patient(fields)
    result = api.check(fitted, patient, gy_per_mu=gy_per_mu, rbe=rbe, tolerance_percent=tolerance)
    record = {"Checked": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"} | {
        label: f"{path.name} (SHA-256 {sha256(path.read_bytes()).hexdigest()[:16]})"
        for label, path in (("Fields", fields), ("Model file", model))
    }
    page = _write_page(out, check_page(result, record), rows.check_summary(result))
    _print_reading(patient.reading)
    header, lines = rows.check_rows(result)
    numbered = zip(patient.fields.rows, lines, strict=True)  # since a field's name may hold the patient's
    print_table(["Row", *header[1:]], ([row, *line[1:]] for row, line in numbered))
    if result.mean_difference_percent is not None:
        typer.echo(f"Weighted mean difference of the measured fields: {result.mean_difference_percent:+.2f} %.")
    if result.model.simulated:
        _warn(SIMULATED)
    typer.echo(" ".join(["PASSED." if result.passed else "NOT PASSED.", *result.advice, f"Wrote {page}."]))
    raise typer.Exit(0 if result.passed else 1)


def _print_reading(reading: Reading) -> None:
    for label, items in reading.facts.items():
        typer.echo(f"{label}: {items}.")


def _warn(message: str) -> None:
    typer.echo(f"Note: {message}", err=True)


def _is_page(out: Path) -> bool:
    return out.suffix.lower() in (".html", ".htm")


def _write_page(out: Path, html: str, summary: dict[str, Any]) -> Path:
    if _is_page(out):
        with new_file(out) as file:
            file.write_text(html, "utf-8")
        return out
    with new_folder(out) as folder:
        (folder / "report.html").write_text(html, "utf-8")
        (folder / "summary.json").write_text(json.dumps(summary, indent=2), "utf-8")
    return out / "report.html"
