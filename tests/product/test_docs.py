"""Every example in the manual runs, page by page and in order, beside a copy of `examples/`.

A block marked `r` is a model, which is saved if its first line is a comment with a file's name. Blocks marked
`python` share their names, and those marked `sh` are commands. Other blocks are not run.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command import EXAMPLES, ROOT

import hmmc

PAGES = [ROOT / "README.md", EXAMPLES / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples_run_and_the_links_lead_somewhere(page, tmp_path, monkeypatch):
    text, names = page.read_text(encoding="utf-8"), {}
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", text)):
        assert (page.parent / target).exists(), target
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MPLBACKEND", "agg")
    for language, code in BLOCK.findall(text):
        if language == "r":
            hmmc.parse(code)
            if name := re.match(r"# (\w+\.hmm)\b", code):
                (tmp_path / name[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, names)
        elif language == "sh":
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stderr}"


def test_the_page_of_families_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "write_families.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"]()
