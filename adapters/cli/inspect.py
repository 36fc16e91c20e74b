"""`inspect`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from steadybeam.adapters.cli.terminal import print_table

app = typer.Typer()
Facts = dict[str, Any]


@app.command()
def inspect(
    path: Annotated[Path, typer.Argument(help="A DICOM file, or a folder of them.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")] = False,
) -> None:
    """Show what a folder or a DICOM file holds."""
    from steadybeam.adapters.api import inspect as api

    facts = api.inspect(path)
    if as_json:
        typer.echo(json.dumps(facts, indent=1))
    else:
        (_show_folder if facts["kind"] == "folder" else _show_file)(facts)


def _say(line: str) -> None:
    """Names from a file stay text: none can send the terminal a control sequence."""
    typer.echo(_printable(line))


def _printable(words: str) -> str:
    return "".join(character if character.isprintable() else " " for character in words)


def _show_folder(facts: Facts) -> None:
    _say("Files: " + ", ".join(f"{count} {kind}" for kind, count in facts["files"].items()) + ".")
    if "ct" in facts:
        low, high = facts["ct"]["hu"]
        title = "Simulated CT" if facts["simulated"] else "CT"
        _say(f"{title}: {_grid(facts['ct'])}, {_position(facts)}, {low:g} to {high:g} HU.")
        _show_rois(facts["rois"], facts["roles"])
    unplaced = [] if "ct" in facts else facts["series"] + facts["structure_sets"]
    for file in unplaced + facts["plans"] + facts["doses"]:
        _show_file(file)
    for label, key in (("Note", "notes"), ("Problem", "problems")):
        for line in facts.get(key, []):
            _say(f"{label}: {line}")


def _show_file(facts: Facts) -> None:
    title = f"{facts['kind']} '{facts['path']}'"
    if "beams" in facts:
        _show_plan(title, facts)
    elif "rois" in facts:
        _say(f"{title}: {len(facts['rois'])} ROIs.")
        _show_rois(facts["rois"], {})
    elif "summation" in facts:
        _say(f"{title}: {facts['type']}, {facts['summation']}, up to {facts['maximum']:.4g} {facts['units']}.")
        _say(f"  {_grid(facts)}. {facts['comment']}".rstrip())
    elif "series" in facts:
        count = f" of {facts['files']} files" if "files" in facts else ""
        _say(f"{title}: in series {facts['series']}{count}, {_position(facts)}.")
    else:
        _say(f"{title}: steadybeam does not read this class.")


def _position(facts: Facts) -> str:
    return str(facts["position"] or "no stated position")


def _grid(facts: Facts) -> str:
    shape, spacing = (" x ".join(f"{value:.4g}" for value in facts[key]) for key in ("shape", "spacing_mm"))
    return f"{shape} voxels of {spacing} mm"


def _show_rois(rois: list[Facts], roles: dict[str, str]) -> None:
    def row(roi: Facts) -> tuple[str, ...]:
        size = f"{roi['volume_cc']:.1f} cc" if "volume_cc" in roi else f"{roi['contours']} contours"
        stated = (f"{key} {roi[key]:g}" for key in ("spr", "density_g_cc", "electron_density") if roi[key] is not None)
        role = ", ".join(role for role, name in roles.items() if name == roi["name"])
        return _printable(roi["name"]), _printable(roi["type"]), size, role, next(stated, "")

    if rois:
        print_table(("ROI", "Type", "Size", "Role", "Material"), map(row, rois))


def _show_plan(title: str, plan: Facts) -> None:
    def row(beam: Facts) -> tuple[object, ...]:
        energies = beam["energies_mev"]
        return (
            _printable(f"{beam['number']} {beam['name']}"),
            f"{beam['gantry_deg']:g}",
            f"{beam['couch_deg']:g}",
            beam["layers"],
            beam["spots"],
            _printable(f"{beam['meterset']:.6g} {beam['unit']}"),
            f"{min(energies):.1f}-{max(energies):.1f}" if energies else "",
            _printable(", ".join(beam["range_shifters"])),
        )

    dose = f"{plan['prescription_gy']:g} Gy in " if plan["prescription_gy"] else ""
    _say(f"{title}: {dose}{plan['fractions']} fraction(s), {_position(plan)}, for machine '{plan['machine']}'.")
    header = "Beam", "Gantry", "Couch", "Layers", "Spots", "Per fraction", "MeV", "Range shifter"
    print_table(header, map(row, plan["beams"]))
    for beam in plan["beams"]:
        if beam["unmodelled"]:
            _say(f"Problem: beam {beam['number']} cannot be calculated: it has {' and '.join(beam['unmodelled'])}.")
