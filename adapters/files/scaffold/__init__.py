"""The package that `steadybeam plugins new` writes. Each family's working component is a template beside this file."""

import re
from collections.abc import Mapping
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from steadybeam.adapters.disk.output import new_folder
from steadybeam.core.contracts.hooks import API_VERSION
from steadybeam.core.contracts.registry import FAMILIES
from steadybeam.core.errors import require


def package_files(name: str, family: str) -> dict[str, str]:
    """The module's prefix keeps a name such as `3d`, `class` or `numpy` importable, and out of other modules' way."""
    require(
        re.fullmatch(r"\w([\w .+-]{0,62}[\w+])?", name),
        f"{name!r} cannot name a plugin. Use up to 64 letters, digits, hyphens, dots and spaces, as in my-{family}.",
    )
    words = re.findall("[a-z0-9]+", name.lower().replace("+", " plus ").encode("ascii", "backslashreplace").decode())
    module = f"steadybeam_{'_'.join(words).removeprefix('steadybeam_') or 'plugin'}"
    templates = Environment(loader=PackageLoader(__name__, "."), undefined=StrictUndefined, keep_trailing_newline=True)
    templates.globals.update(name=name, family=family, module=module, hook=FAMILIES[family], api=API_VERSION)
    sources = {
        "pyproject.toml": "pyproject",
        "README.md": "readme",
        f"src/{module}/__init__.py": family,
        f"tests/test_{module}.py": "test",
    }
    return {path: templates.get_template(f"{source}.jinja").render() for path, source in sources.items()}


def save_package(files: Mapping[str, str], folder: Path) -> None:
    require(not folder.exists(), f"'{folder}' already exists. Choose another name, or move it away.")
    with new_folder(folder) as staging:
        for path, text in files.items():
            (staging / path).parent.mkdir(parents=True, exist_ok=True)
            (staging / path).write_text(text, "utf-8")
