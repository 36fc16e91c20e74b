"""The default verification beside 2e7 plain protons in every scenario: `python benchmarks/verification.py`.

It rewrites that table of docs/speed.md.
"""

import references as refs
from manual import publish, table
from sites import NECK, neck

from steadybeam.adapters.api import planning
from steadybeam.core.evaluation.dvh import metrics

PLAIN = {"accuracy": {"protons": 20_000_000, "denoise": False}, "seed": 1}


def row(name, case, settings):
    result = planning.plan(case, settings)
    ours, plain = (
        metrics(each.evaluation.dvhs) for each in (result, planning.evaluate(case, result.plan, settings | PLAIN))
    )
    limited = {v.goal.roi for v in result.evaluation.verdicts if str(v.goal.metric) == "D0.03cc"}
    compared = (result.targets_gy, "D98", "min"), (result.targets_gy, "D2", "max"), (limited, "D0.03cc", "max")
    off = (max((ours[k][of][end] - plain[k][of][end] for k in keys), key=abs) for keys, of, end in compared)
    print(found := (f"`{name}`", f"{sum(result.evaluation.protons):.1e}", *(f"{gy:+.2f}" for gy in off)), flush=True)
    return found


def rows():
    yield row("prostate-005", refs.case("prostate-005"), {"rois": refs.ROIS["prostate-005"]})
    yield row("hn-026", neck("hn-026"), NECK | {"threads": None})


if __name__ == "__main__":
    header = "", "Protons in all", "Worst D98 (bar 0.25)", "Worst D2 (0.25)", "Worst D0.03cc (0.6)"
    publish("speed.md", "verification", table(header, rows()))
