"""The manual's examples run, its links lead somewhere, and its generated page is current."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(
        r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    # In a process of their own, since some declare operators.
    (tmp_path / "examples.py").write_text("\n".join(examples(page)))
    done = subprocess.run(
        [sys.executable, "examples.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_table_of_operators_is_current():
    page = runpy.run_path(str(ROOT / "docs/make_operators.py"))["page"]()
    assert (ROOT / "docs/operators.md").read_text() == page, "run docs/make_operators.py"


def test_the_chinese_readme_has_the_same_commands_figures_and_links():
    def facts(name):
        text = (ROOT / name).read_text(encoding="utf-8")
        fenced = re.compile(r"```.*?```", re.DOTALL)
        prose = fenced.sub("", text)
        parts = r"`[^`]+`", r"\d+(?:\.\d+)*", r"\]\((?!README)[^)]+\)"
        return fenced.findall(text), *(sorted(re.findall(part, prose)) for part in parts)

    assert facts("README.zh.md") == facts("README.md")
