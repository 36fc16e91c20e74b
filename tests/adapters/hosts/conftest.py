from importlib.util import find_spec
from pathlib import Path

import pytest
from hosts import patients, predictors

from steadybeam.adapters.api import planning, training
from steadybeam.adapters.files.machines import save_machine
from steadybeam.core.contracts.registry import Registry


@pytest.fixture(scope="session")
def from_arrays():
    """The plan that every other route must give."""
    return planning.plan(patients.case(), patients.SETTINGS, machine=patients.MACHINE)


@pytest.fixture
def predicted(monkeypatch):
    """The prediction that every other route must give. The stand-in predictors count as installed."""
    registry = predictors.added_to(Registry.discover())
    monkeypatch.setattr(Registry, "discover", lambda: registry)
    return training.predict(patients.case(), patients.PREDICT, machine=patients.MACHINE)


@pytest.fixture(scope="session")
def machine_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("machine") / "gantry1.toml"
    save_machine(patients.MACHINE, path)
    return path


@pytest.fixture(scope="session")
def pyradplan_data(needs):
    """The folder of the machines and phantoms that pyRadPlan ships."""
    spec = find_spec("pyRadPlan")
    needs(spec, "pyRadPlan")
    return Path(spec.origin).parent / "data"
