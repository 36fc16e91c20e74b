"""The check that work which will solve makes before it starts. Other work needs no solver's library."""

from steadybeam.core.contracts.config import Config
from steadybeam.core.contracts.registry import Registry


def check_solver(registry: Registry, config: Config) -> None:
    """A solver that needs an outside library may offer `check_installed()`, which raises SteadybeamError."""
    solver = registry.create("solver", config.solver)
    if hasattr(solver, "check_installed"):
        solver.check_installed()
