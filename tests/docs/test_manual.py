"""The manual's commands run, its links lead somewhere, and its generated tables are current."""

import re
import tomllib

import options
import pytest
from manual import ROOT, filled
from programs import blocks, run_page

from steadybeam.adapters.api.planning import make_job

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python|console")], ids=lambda page: page.name)
def test_the_commands_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page, cli, monkeypatch)


def test_the_settings_in_the_goals_page_are_valid():
    jobs = [make_job(tomllib.loads(text)) for _, text in blocks(ROOT / "docs" / "goals.md", "toml")]
    assert [job.config.cost.name for job in jobs] == ["power-mean", "cvar", "power-mean"]


def test_links_lead_to_files_and_the_readme_lists_every_page():
    def links(page):
        return {(page.parent / to).resolve() for to in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))}

    assert [path for page in PAGES for path in links(page) if not path.exists()] == []
    assert set(PAGES[1:]) <= links(PAGES[0])


def test_generated_tables_are_current():
    for page, name, text in options.tables():
        assert filled(page, name, text) == (ROOT / "docs" / page).read_text("utf-8"), "run benchmarks/options.py"
