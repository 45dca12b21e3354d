"""Which part may import which, and what the light commands load."""

import ast
import subprocess
import sys
import tomllib

import pytest
from command import EXAMPLES, ROOT

ALLOWED = {
    "grammar": ("hmmc.grammar",),
    "compiler": ("hmmc.grammar", "hmmc.compiler"),
    "backends": ("hmmc.grammar", "hmmc.compiler", "hmmc.backends"),
}
APART = {"stan": ("numpyro", "numba"), "numpyro": ("stan",), "numba": ("stan", "numpyro")}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("folder", ALLOWED)
def test_a_layer_imports_only_those_below_it(folder):
    ours = [(path, name) for path in (ROOT / folder).rglob("*.py") for name in imports(path)]
    assert [
        pair for pair in ours if pair[1].startswith("hmmc") and not pair[1].startswith(ALLOWED[folder])
    ] == []


@pytest.mark.parametrize("backend", APART)
def test_back_ends_keep_apart(backend):
    others = tuple(f"hmmc.backends.{other}." for other in APART[backend])
    paths = (ROOT / "backends" / backend).rglob("*.py")
    assert [(path, name) for path in paths for name in imports(path) if name.startswith(others)] == []


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {
        path.parent.relative_to(ROOT) for top in ("hmmc", *ALLOWED) for path in (ROOT / top).rglob("*.py")
    }
    assert {".".join(("hmmc", *f.parts)).replace("hmmc.hmmc", "hmmc") for f in folders} == set(listed)


def test_checking_and_printing_load_nothing_heavy():
    script = f"""
import sys, hmmc
for name in ("gdp", "movement", "panel", "stays"):
    model = hmmc.load({str(EXAMPLES)!r} + f"/{{name}}.hmm")
    model.explain(), model.compile("stan"), model.compile("numpyro")
import hmmc.cli.main
print(*(name for name in ("jax", "numba", "cmdstanpy", "matplotlib", "pandas") if name in sys.modules))
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
        == "\n"
    )
