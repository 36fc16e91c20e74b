"""Sets up a virtual environment, then runs the demo or the checks: `python tasks.py demo | test | lint`."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
VERSION = (ROOT / ".python-version").read_text().strip()
OLDEST = tuple(map(int, VERSION.split(".")))
TORCH = "torch==2.16.0"
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
DEBIAN_PACKAGES = (
    "coinor-libipopt-dev",
    "pkg-config",
    "liblapack-dev",
    "g++",
    "dicom3tools",
    "chromium",
    "poppler-utils",
)


def run(*command: object, cwd: Path = ROOT) -> None:
    if not succeeds(*command, cwd=cwd):
        sys.exit(f"Failed: {' '.join(map(str, command))}")


def succeeds(*command: object, cwd: Path = ROOT, quiet: bool = False) -> bool:
    return subprocess.run([str(part) for part in command], cwd=cwd, capture_output=quiet, check=False).returncode == 0


def has(module: str) -> bool:
    probe = f"import importlib.util as util, sys; sys.exit(not util.find_spec({module!r}))"
    return succeeds(PYTHON, "-c", probe, quiet=True)


def pip(*arguments: str) -> tuple[object, ...]:
    return PYTHON, "-m", "pip", "install", "--quiet", *arguments


def install_torch() -> None:
    """PyPI's Linux build brings gigabytes of CUDA, so with no GPU a CPU build is looked for first."""
    if sys.platform == "linux" and not shutil.which("nvidia-smi"):
        for source in (["--no-index"], ["--index-url", TORCH_CPU_INDEX]):
            if succeeds(*pip("--no-deps", *source, f"{TORCH}+cpu"), quiet=True):
                break
    run(*pip(TORCH))


def interpreter() -> str:
    """The Python of `.python-version` if it is installed, as some extras have no build for a later one."""
    if (found := shutil.which(f"python{VERSION}")) and succeeds(found, "--version", quiet=True):
        return found
    if sys.version_info < OLDEST:
        sys.exit(f"steadybeam needs Python {VERSION} or later.")
    return sys.executable


def set_up(extras: str = "") -> None:
    if not PYTHON.exists() or not succeeds(PYTHON, "-c", f"import sys; sys.exit(sys.version_info < {OLDEST})"):
        run(interpreter(), "-m", "venv", "--clear", ROOT / ".venv")
    stamp, wanted = ROOT / ".venv" / f"installed{extras}", (ROOT / "pyproject.toml").read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        print("Installing into .venv ...", flush=True)
        if not has("torch"):
            install_torch()
        run(*pip("--editable", f".{extras}"))
        stamp.write_text(wanted)


def install_test_tools() -> None:
    """IPOPT, dciodvfy and Chromium, where we have the rights. Tests that need a missing one skip and say so."""
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    as_root = [] if is_root else ["sudo", "--non-interactive"]
    has_rights = is_root or (shutil.which("sudo") and succeeds(*as_root, "true", quiet=True))
    if shutil.which("apt-get") and has_rights and not succeeds("dpkg", "--status", *DEBIAN_PACKAGES, quiet=True):
        succeeds(*as_root, "apt-get", "update", "-qq")
        succeeds(*as_root, "apt-get", "install", "-qq", "--yes", "--no-install-recommends", *DEBIAN_PACKAGES)


def install_ipopt() -> None:
    if not has("cyipopt") and shutil.which("pkg-config") and succeeds("pkg-config", "--exists", "ipopt"):
        succeeds(*pip("cyipopt"))


def lint() -> None:
    run(PYTHON, "-m", "ruff", "check", ".")
    run(PYTHON, "-m", "ruff", "format", "--check", ".")
    with tempfile.TemporaryDirectory() as scratch:  # mypy must see the folders under the package's name
        for package in ("core", "plugins", "adapters"):
            shutil.copytree(ROOT / package, Path(scratch, "steadybeam", package), ignore=lambda *_: ["__pycache__"])
        mypy = ("-m", "mypy", "--config-file", ROOT / "pyproject.toml", "--cache-dir", ROOT / ".mypy_cache")
        run(PYTHON, *mypy, "steadybeam", cwd=Path(scratch))
        run(PYTHON.with_name("lint-imports"), ROOT / "pyproject.toml", "--no-cache", cwd=Path(scratch))


def test() -> None:
    with ThreadPoolExecutor() as meanwhile:
        tools = meanwhile.submit(install_test_tools)
        set_up("[dev]")
        tools.result()
        meanwhile.submit(install_ipopt)
        lint()
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests have a process on each core
    run(PYTHON, "-m", "pytest", "-q", "-n", "auto", "--dist", "loadfile", "--durations", 10)


def demo() -> None:
    set_up()
    run(PYTHON.with_name("steadybeam"), "demo", "--out", Path("demo-out", time.strftime("%Y%m%d-%H%M%S")))


if __name__ == "__main__":
    tasks = {"demo": demo, "test": test, "lint": lint}
    if len(sys.argv) != 2 or sys.argv[1] not in tasks:
        sys.exit(__doc__)
    tasks[sys.argv[1]]()
