import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadybeam.adapters.api import planning
from steadybeam.adapters.api.plugins import check_plugin, new_plugin
from steadybeam.core.contracts.registry import FAMILIES
from steadybeam.core.errors import SteadybeamError


def source_of(files):
    return next(text for path, text in files.items() if path.endswith("__init__.py"))


def test_a_new_package_installs_and_passes_the_checks_and_its_own_test(cli, pip_install, site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("plugins", "new", "my-engine")[0] == 0
    pip_install("my-engine")
    code, out, _ = cli("plugins", "check", "my-engine")
    assert (code, out.splitlines()[-1]) == (0, "my-engine: 9 passed, 2 skipped.")
    environment = os.environ | {"PYTHONPATH": str(site), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-k", "units or adjointness"]
    done = subprocess.run(command, cwd="my-engine", env=environment, capture_output=True, text=True, check=True)
    assert "1 passed, 1 skipped" in done.stdout


def test_an_engine_takes_under_50_lines():
    assert len(source_of(new_plugin("my-engine")).splitlines()) < 50


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "engine"])
def test_every_other_family_passes_and_its_readme_chooses_it(family, install_module):
    files = new_plugin("mine", family)
    install_module("mine", source_of(files))
    outcomes = check_plugin("mine")
    assert [outcome for outcome in outcomes if outcome.status == "failed"] == []
    assert {outcome.family for outcome in outcomes if outcome.status == "passed"} == {family}
    if line := re.search("```toml\n(.*)\n```", files["README.md"]):
        assert "'mine'" in repr(planning.make_job({"preset": "goals"} | tomllib.loads(line[1])).config)


@given(st.text("aZ3é線_ .+-", max_size=5) | st.text("a\"'{/\\\n", max_size=3) | st.sampled_from(["3d", "class", "_"]))
def test_any_name_is_refused_or_gives_a_valid_package(bundled, name):
    try:
        files = new_plugin(name, "cost", registry=bundled)
    except SteadybeamError as error:
        assert "cannot name a plugin" in str(error)
        return
    project, made = tomllib.loads(files["pyproject.toml"])["project"], {}
    (module,) = project["entry-points"]["steadybeam"].values()
    assert re.fullmatch("[a-z][a-z0-9-]*[a-z0-9]", project["name"])
    assert module.isidentifier()
    exec(files[f"src/{module}/__init__.py"], made)
    assert list(made["steadybeam_costs"]()) == [name]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["taken"], "already exists"),
        (["mc-lite"], "already offers the engine"),
        (["../elsewhere"], "cannot name a plugin"),
        (["mine", "--family", "solvers"], "Did you mean 'solver'"),
    ],
)
def test_what_cannot_be_made_leaves_nothing(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("taken").write_text("kept")
    code, _, error = cli("plugins", "new", *arguments)
    assert code == 2
    assert message in error
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("taken", "kept")]
