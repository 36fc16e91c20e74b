import json
import subprocess
import sys

import pytest

from steadybeam.adapters.api import planning
from steadybeam.core.contracts.registry import FAMILIES, Registry
from steadybeam.core.errors import SteadybeamError

PLUGIN = '''
from attrs import frozen
from steadybeam.core.contracts.hooks import hookimpl
from steadybeam.core.contracts.options import option

STEADYBEAM_API = 1

@frozen
class Cost:
    """Theirs.

    More than the listing shows."""

    scale: float = option(2.0, "A factor.", low=0)

    def __call__(self, values, probabilities):
        return self.scale * probabilities @ values

@hookimpl
def steadybeam_costs():
    return {"theirs": Cost}
'''


def listed(cli):
    code, out, _ = cli("plugins", "--json")
    assert code == 0
    return {entry["name"]: entry for entry in json.loads(out)}


def test_a_component_is_listed_with_its_family_package_version_and_options(cli, install_module):
    install_module("strangers", PLUGIN + "print('noise on import')", "3.4")
    found = listed(cli)
    assert found["theirs"] == {
        "name": "theirs",
        "family": "cost",
        "package": "strangers",
        "version": "3.4",
        "api_version": 1,
        "description": "Theirs.",
        "options": [{"name": "scale", "required": False, "default": 2.0, "description": "A factor."}],
        "error": None,
    }
    assert {entry["family"] for entry in found.values()} == set(FAMILIES)
    assert "theirs cost strangers 3.4 Theirs. Options: scale=2.0" in " ".join(cli("plugins")[1].split())


def test_listing_loads_no_heavy_library():
    script = "import sys, atexit; atexit.register(lambda: print(*sys.modules)); import steadybeam.adapters.cli as c"
    done = subprocess.run([sys.executable, "-c", f"{script}; c.main()", "plugins"], capture_output=True, check=True)
    loaded = set(done.stdout.decode().splitlines()[-1].split())
    assert "steadybeam.plugins.predictors" in loaded
    assert not loaded & {"torch", "numba", "scipy", "pydicom", "pyomo", "gpytorch", "matplotlib", "jinja2"}


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("import a_library_that_is_absent", "No module named 'a_library_that_is_absent'"),
        ("def oops(:", "SyntaxError"),
        ("raise SystemExit('no licence')", "no licence"),
        ("", "implements no hook"),
        (PLUGIN.replace("API = 1", "API = 2"), "written for plugin API 2, and this is 1"),
        (PLUGIN.replace("steadybeam_costs", "steadybeam_cost"), "unknown hook 'steadybeam_cost'"),
        (PLUGIN.replace('{"theirs": Cost}', '{"theirs": Cost, "more": 1 / 0}'), "ZeroDivisionError"),
        (PLUGIN.replace('{"theirs": Cost}', '{"theirs": Cost, "more": Cost()}'), "must be a class"),
        (PLUGIN.replace('{"theirs": Cost}', "[Cost]"), "must return a dict"),
    ],
    ids=range(9),
)
def test_a_plugin_that_fails_to_load_shows_its_error_and_breaks_nothing_else(cli, install_module, source, error):
    install_module("faulty", source)
    found = listed(cli)
    assert error in found["faulty"]["error"]
    assert "theirs" not in found
    assert found["mc-lite"]["error"] is None
    assert error in cli("plugins")[1]
    assert planning.make_job({"preset": "goals"}).config.engine.name == "mc-lite"
    with pytest.raises(SteadybeamError, match=r"Unknown cost 'theirs'.*'faulty' of faulty failed to load"):
        planning.make_job({"preset": "goals", "cost": "theirs"})


def test_two_plugins_with_one_name_is_an_error_that_names_both(cli, install_module):
    install_module("first", PLUGIN, "1.1")
    install_module("second", PLUGIN, "2.2")
    for command in (["plugins"], ["plugins", "check", "theirs"]):
        code, _, error = cli(*command)
        assert code == 2
        assert "'theirs': first 1.1 (first) and second 2.2 (second)" in error
    assert planning.make_job({"preset": "goals"}).config.cost.name == "power-mean"


def test_a_plugin_cannot_take_the_place_of_a_bundled_one(install_module):
    install_module("usurper", PLUGIN.replace('"theirs"', '"power-mean"'))
    with pytest.raises(SteadybeamError, match=r"'power-mean': steadybeam .* and usurper 1.0"):
        planning.make_job({"preset": "goals"})


def test_a_component_added_in_a_script_stays_in_its_registry(bundled):
    own = bundled.adding("cost", "own", bundled.find("cost", "minimax").factory)
    assert planning.make_job({"preset": "goals", "cost": "own"}, registry=own).config.cost.name == "own"
    assert bundled == Registry.discover() != own


def test_check_reports_a_pass_and_a_fault_by_its_exit_code(cli, install_module):
    install_module("strangers", PLUGIN)
    code, out, _ = cli("plugins", "check", "theirs")
    assert (code, out.splitlines()[-1]) == (0, "theirs: 5 passed, 1 skipped.")
    code, out, _ = cli("plugins", "check", "theirs", "--set", "scale=0", "--json")
    assert code == 1
    assert [outcome["check"] for outcome in json.loads(out) if outcome["status"] == "failed"] == ["direction"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mc-light"], "Did you mean 'mc-lite'"),
        (["cvar", "--family", "costs"], "Did you mean 'cost'"),
        (["cvar", "--set", "tale=0.5"], "Did you mean 'tail'"),
        (["cvar", "--set", "tail=5"], "at most 1"),
    ],
)
def test_check_names_a_typing_error(cli, arguments, message):
    code, out, error = cli("plugins", "check", *arguments)
    assert (code, out) == (2, "")
    assert message in error
