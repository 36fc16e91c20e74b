import shutil
import subprocess
import sys
from importlib import invalidate_caches
from inspect import getattr_static

import pytest

from steadybeam.core.contracts.registry import Registry


@pytest.fixture(scope="session")
def bundled():
    return Registry.discover()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages, which this process sees until the test ends."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name, module in list(sys.modules.items()):
        if (getattr_static(module, "__file__", None) or "").startswith(str(folder)):  # wakes no lazy module
            del sys.modules[name]


@pytest.fixture
def pip_install(site, tmp_path):
    """Builds from a copy and with no network, and leaves the environment as it was."""

    def install(project):
        copy = shutil.copytree(project, tmp_path / "build")
        flags = "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"
        subprocess.run([sys.executable, "-m", "pip", "install", *flags, "--target", site, copy], check=True)
        invalidate_caches()

    return install


@pytest.fixture
def install_module(site):
    """Lays out what pip would for a plugin of one module, in a thousandth of the time."""

    def install(module, source, version="1.0"):
        (site / f"{module}.py").write_text(source, "utf-8")
        record = site / f"{module}-{version}.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: {version}\n")
        (record / "entry_points.txt").write_text(f"[steadybeam]\n{module} = {module}\n")
        invalidate_caches()

    return install
