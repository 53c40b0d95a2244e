"""The snippets of the README and of each page of the manual run, top to bottom."""

import re
from pathlib import Path

import pytest

import xclust

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
SNIPPETS = {name: re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE) for name, text in PAGES.items()}


@pytest.mark.parametrize("page", [name for name in PAGES if SNIPPETS[name]])
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in SNIPPETS[page]:
        exec(compile(snippet, page, "exec"), names)
    pytest.importorskip("matplotlib.pyplot").close("all")


def test_links_lead_to_files():
    for name, text in PAGES.items():
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", text):
            assert (ROOT / ("" if name == "README.md" else "docs") / target).exists(), (name, target)


def test_the_interface_page_names_every_function():
    functions = [name for name in xclust.__all__ if name.islower() and name != "plot"]
    assert [name for name in functions if f"`{name}`" not in PAGES["interface.md"]] == []
