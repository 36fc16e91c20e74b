"""The guides keep up with the code."""

import re
from importlib import import_module
from pkgutil import resolve_name

import pytest
from manual import ROOT
from typer.main import get_command

from steadybeam.adapters.cli.app import app
from steadybeam.core.contracts import hooks
from steadybeam.core.contracts.registry import FAMILIES

DOCS = ROOT / "docs"
PLUGINS, PYTHON = ((DOCS / name).read_text("utf-8") for name in ("plugins.md", "python.md"))


def test_every_hook_is_documented_and_has_a_family():
    specified = {name: hook for name, hook in vars(hooks).items() if hasattr(hook, "steadybeam_spec")}
    documented = dict(re.findall(r"^\| `(steadybeam_\w+)` \| `(\w+)`", PLUGINS, re.MULTILINE))
    assert documented.keys() == specified.keys()
    assert documented == {hook: family for family, hook in FAMILIES.items()}
    assert all(hook.__doc__ for hook in specified.values())
    assert f"STEADYBEAM_API = {hooks.API_VERSION}\n" in PLUGINS


@pytest.mark.parametrize("family", FAMILIES)
def test_every_check_is_documented(family):
    table = PLUGINS.partition("## Conformance checks")[2]
    rows = re.search(rf"^\| {family.title()} \|.*\n(\| \|.*\n)*", table, re.MULTILINE)[0]
    own = import_module(f"steadybeam.core.contracts.conformance.{family}").CHECKS
    assert {check.__name__.replace("_", "-") for check in own} - {"protocol"} <= set(re.findall("`(.+?)`", rows))


def test_every_command_has_a_function_that_is_described():
    table = PYTHON.partition("## Commands and their functions")[2]
    assert set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE)) == set(get_command(app).commands)
    functions = re.findall(r"`((?:api|hosts|dicom|files)\.[\w.]+)`", table)
    assert len(functions) > 30
    assert [name for name in functions if not resolve_name(f"steadybeam.adapters.{name}").__doc__] == []
