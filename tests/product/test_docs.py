import os
import re
import runpy
import sys
from pathlib import Path

import pytest
from command import EXAMPLES, ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", EXAMPLES / "README.md", *sorted(DOCS.glob("*.md"))]
RUNNER = runpy.run_path(str(DOCS / "draw_pictures.py"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_lead_somewhere_and_the_examples_run(page, tmp_path, monkeypatch):
    prose = RUNNER["BLOCK"].sub("", page.read_text(encoding="utf-8"))
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    RUNNER["run_examples"](page, tmp_path)


def test_the_page_of_families_is_current():
    script = runpy.run_path(str(DOCS / "write_families.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"]()
