"""What made a result."""

from importlib.metadata import version

from steadybeam.core.contracts.options import Choice
from steadybeam.core.evaluation.outcomes import DoseResult, PlanResult

LIBRARIES = ("steadybeam", "numpy", "scipy", "numba", "torch")


def plugins_used(result: PlanResult | DoseResult) -> list[dict[str, str]]:
    """The plugins that took part."""
    config = result.job.config
    used: list[tuple[str, Choice]] = [("engine", config.engine)]
    if isinstance(result, PlanResult) and result.runs:
        used += [("engine", config.optimiser_engine), ("cost", config.cost), ("solver", config.solver)]
        used += [("loss", term.loss) for term in config.mimic] + [("constraint", choice) for choice in config.linear]
        used += [
            ("loss", config.mean_dose_loss if g.metric.kind == "mean" else config.dose_volume_loss)
            for g in config.objectives
        ]
        source = result.prediction.source if result.prediction else ""
        used += [("predictor", c) for c in (config.nominal_predictor, config.scenario_predictor) if c.name in source]
    found = dict.fromkeys(result.job.registry.find(family, choice.name) for family, choice in used)
    return [{"family": c.family, "name": c.name, "package": c.package, "version": c.version} for c in found]


def versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}
