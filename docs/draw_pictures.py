"""Draws the pictures of the tutorial and of the semi-Markov page, by running the pages' own examples."""

import contextlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import hmmc

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


def run_examples(page: Path, folder: Path) -> None:
    """Run a page's code blocks in order, in a folder that gets a copy of `examples/`.

    A block marked `r` is a model, which is saved if its first line is a comment with a file's name. Blocks
    marked `python` share their names, and those marked `sh` are commands. Other blocks are not run.
    """
    shutil.copytree(DOCS.parent / "examples", folder / "examples")
    names: dict[str, object] = {}
    with contextlib.chdir(folder):
        for language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
            if language == "r":
                hmmc.parse(code)
                if name := re.match(r"# (\w+\.hmm)\b", code):
                    Path(name[1]).write_text(code, encoding="utf-8")
            elif language == "python":
                exec(code, names)
            elif language == "sh":
                subprocess.run(["bash", "-ec", code], check=True)


if __name__ == "__main__":
    for page in ("tutorial.md", "semi-markov.md"):
        with tempfile.TemporaryDirectory() as folder:
            run_examples(DOCS / page, Path(folder))
            for picture in Path(folder).glob("*.png"):
                shutil.copy(picture, DOCS / "pictures")
