"""Runs the programs that a page of the manual shows."""

import re
import shlex
import sys
from types import ModuleType


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def run_page(page, cli, monkeypatch):
    """In the working directory, and in order, since later blocks use what earlier ones made."""
    monkeypatch.setitem(sys.modules, "page", module := ModuleType("page"))
    for language, text in blocks(page, "python|console"):
        if language == "python":
            exec(compile(text, page.name, "exec"), vars(module))
        for line in re.findall(r"^\$ (.*)", text.replace("\\\n", " "), re.M) if language == "console" else ():
            program, *arguments = shlex.split(line, comments=True)
            code, _, error = cli(*arguments)
            assert (program, code) == ("steadybeam", 0), f"{line}\n{error}"
