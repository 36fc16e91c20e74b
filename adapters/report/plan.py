"""The report of a plan: one page that works offline, reads with scripts off, and prints."""

from jinja2.utils import htmlsafe_json_dumps

from steadybeam.adapters.report import plan_charts, plan_tables
from steadybeam.adapters.report.page import render
from steadybeam.adapters.report.regions import regions_of
from steadybeam.adapters.report.slices import backdrop, centre_mm, stills
from steadybeam.adapters.report.viewer import viewer_data
from steadybeam.adapters.report.washes import OPACITY, washes_of
from steadybeam.core.evaluation.dvh import metrics
from steadybeam.core.evaluation.outcomes import PlanResult

MOST_BYTES = 9_500_000
MOST_BEAM_CHARTS = 24
DATA = "<!--viewer data-->"  # a user's text is escaped, so it cannot spell this


def plan_report(result: PlanResult) -> str:
    """HTML of under 10 MB. It names the patient, if the case does."""
    regions, washes = regions_of(result), washes_of(result)
    ct, histograms, patient = backdrop(result), plan_charts.Histograms.of(result), plan_tables.patient(result)
    drawn = [region for region in regions if region.drawn]
    shapes = {region: region.shape(result.scene.grid) for region in drawn}
    page = render(
        __package__,
        "plan.jinja",
        title="Proton plan" if result.runs else "Evaluation of a proton plan",
        result=result,
        metrics=metrics(result.evaluation.dvhs),
        predicted=metrics(result.predicted_dvhs or {}),
        patient=patient,
        page_label=_css_escaped(" · ".join(patient[key] for key in ("Patient", "Patient ID") if key in patient)),
        course=plan_tables.course(result),
        goals=plan_tables.goal_rows(result),
        regions=regions,
        washes=washes,
        opacity=OPACITY,
        stills=stills(ct, washes, shapes, centre_mm(result)),
        dvh=histograms.chart,
        curves=[(region, histograms.paths(result, region.label)) for region in drawn],
        scenarios=plan_tables.scenario_table(result),
        beams=plan_tables.beam_table(result),
        beam_charts=[
            (plan_tables.beam_name(beam), plan_charts.spot_map(beam), plan_charts.layer_bars(beam))
            for beam in result.plan.beams[:MOST_BEAM_CHARTS]
            if beam.spots
        ],
        meanings=plan_tables.MEANINGS,
        convergence=plan_charts.convergence(result.runs),
        provenance=plan_tables.provenance(result),
        settings=plan_tables.settings(result.job.config),
    )
    data = viewer_data(result, ct, washes, regions, histograms, MOST_BYTES - len(page.encode()))
    return page.replace(DATA, htmlsafe_json_dumps(data, allow_nan=False))


def _css_escaped(text: str) -> str:
    return "".join(f"\\{ord(letter):06x}" for letter in text)
