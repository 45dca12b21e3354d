"""Good and bad model files beside what hmmc says of them. `HMMC_RECORD=1` records that anew."""

import os
from pathlib import Path

import pytest

import hmmc

HERE = Path(__file__).parent


def cases(name):
    blocks = (HERE / name).read_text(encoding="utf-8").removeprefix("=== ").split("\n=== ")
    titled = (block.partition("\n") for block in blocks)
    return {title: body.partition("\n---\n")[::2] for title, _, body in titled}


def said(text):
    try:
        return True, hmmc.parse(text.rstrip()).explain()
    except hmmc.ModelError as error:
        return False, str(error)


@pytest.fixture(scope="module", autouse=True)
def record():
    for name in ("good.txt", "bad.txt") if os.environ.get("HMMC_RECORD") else ():
        blocks = [
            f"=== {title}\n{text.rstrip()}\n---\n{said(text)[1]}\n"
            for title, (text, _) in cases(name).items()
        ]
        (HERE / name).write_text("\n".join(blocks), encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "title"), [(n, title) for n in ("good.txt", "bad.txt") for title in cases(n)]
)
def test_recorded(name, title):
    text, expected = cases(name)[title]
    assert said(text) == (name == "good.txt", expected.rstrip())
