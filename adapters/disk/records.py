"""The settings that work in a folder was begun with, and whether a later run has the same."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import Attribute, asdict

from steadybeam.adapters.disk.resumable import read_keys
from steadybeam.core.contracts.config import Config
from steadybeam.core.contracts.options import unstructure
from steadybeam.core.errors import require
from steadybeam.core.values.calibration import Calibration
from steadybeam.core.values.machine import Machine


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode(errors="replace") if isinstance(content, str) else content).hexdigest()[:16]


def recorded(config: Config, machine: Machine, calibration: Calibration) -> dict[str, Any]:
    """All that decides a result, as plain data."""
    models = {"machine": _fingerprint(machine), "calibration": _fingerprint(calibration)}
    return {**unstructure(config), "threads": None, **models}


def begun(path: Path, settings: Mapping[str, Any], cure: str = "Use the same, or another --out.") -> bool:
    """Whether a state file shows work that was begun with these settings. Work with others is an error."""
    if not path.exists():
        return False
    now, before = json.loads(json.dumps(settings)), read_keys(path, "settings")["settings"]
    before = _with_later_settings(before, now) if "preset" in before else before
    changed = ", ".join(sorted(key for key in {*before, *now} if before.get(key) != now.get(key)))
    require(
        not changed, f"'{path.parent}' was begun with other settings ({changed}), and results are never mixed. {cure}"
    )
    return True


def _with_later_settings(config: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """A config that an earlier release recorded, with the settings that came later. 0.1.0 ignored 8 mm by default."""
    overrides = {name: {"off": False, **override} for name, override in config["overrides"].items()}
    by_default = "couch" not in config and config["ignored_wet_mm"] == 8 and now["ignored_wet_mm"] is None
    return {**now, **config, "overrides": overrides, **({"ignored_wet_mm": None} if by_default else {})}


def _fingerprint(value: Machine | Calibration) -> str:
    """A calibration's name is its file's, which may change. A limit that 0.1.0 lacked counts only where it is set."""

    def counts(field: "Attribute[Any]", stated: Any) -> bool:
        if field.name in ("field_mm", "shifter_offset_mm"):
            return bool(stated != field.default)
        return isinstance(value, Machine) or field.name != "name"

    content = asdict(value, filter=counts)
    return digest(json.dumps(content, default=lambda array: array.tolist()))
