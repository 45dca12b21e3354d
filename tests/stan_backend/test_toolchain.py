"""Finding, installing and caching, with a stand-in CmdStan whose makefile only copies the program."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from hmmc.backends.stan.build import build
from hmmc.backends.stan.install import install
from hmmc.backends.stan.toolchain import find_cmdstan, own_home
from hmmc.grammar.diagnostics import HmmcError

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")

MAKEFILE = """\
CMDSTAN_VERSION := {version}
%: %.stan
\t! grep broken $<
\techo "$(COMPILER)" >> builds; cp $< $@; chmod +x $@
"""


def stand_in(folder, version="2.39.0"):
    for name in ("bin", "make"):
        (folder / name).mkdir(parents=True)
    (folder / "bin" / "stanc").touch()
    (folder / "makefile").write_text(MAKEFILE.format(version=version))
    return folder


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    for name in ("CMDSTAN", "CONDA_PREFIX", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HMMC_CACHE", str(tmp_path / "a cache with spaces"))


def builds(cmdstan):
    return (cmdstan / "builds").read_text().splitlines()


def test_absence_offers_the_installer():
    with pytest.raises(HmmcError, match=r"none was found.*`hmmc install-stan`"):
        find_cmdstan()


def test_a_wrong_or_old_cmdstan_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(tmp_path / "there"))
    with pytest.raises(HmmcError, match="there, which holds no built CmdStan"):
        find_cmdstan()
    stand_in(tmp_path / "there", "2.30.1")
    with pytest.raises(HmmcError, match="there is older than"):
        find_cmdstan()


def test_the_order_of_preference(tmp_path, monkeypatch):
    stand_in(tmp_path / ".cmdstan" / "cmdstan-2.38.0")
    assert stand_in(tmp_path / ".cmdstan" / "cmdstan-2.100.0") == find_cmdstan().folder
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "env"))
    assert stand_in(tmp_path / "env" / "bin" / "cmdstan") == find_cmdstan().folder
    assert stand_in(own_home() / "conda" / "bin" / "cmdstan") == find_cmdstan().folder
    monkeypatch.setenv("CMDSTAN", str(tmp_path / "chosen"))
    assert stand_in(tmp_path / "chosen") == find_cmdstan().folder


def test_a_conda_cmdstan_is_built_with_its_environment_active():
    prefix = own_home() / "conda"
    cmdstan = stand_in(prefix / "bin" / "cmdstan")
    (prefix / "conda-meta").mkdir()
    (prefix / "etc/conda/activate.d").mkdir(parents=True)
    (prefix / "etc/conda/activate.d/compiler.sh").write_text('export COMPILER="$CONDA_PREFIX/c++"')
    build("program")
    assert builds(cmdstan) == [f"{prefix}/c++"]


def test_each_program_and_set_of_flags_is_built_once():
    cmdstan = stand_in(own_home() / "cmdstan-2.39.0")
    with ThreadPoolExecutor(6) as pool:
        executables = list(pool.map(build, ["one", "two"] * 3))
    assert [executable.read_text() for executable in executables] == ["one", "two"] * 3
    assert len(builds(cmdstan)) == 2
    (cmdstan / "make" / "local").write_text("O=2")
    assert build("one") != executables[0]


@pytest.mark.parametrize(
    "damage", [os.unlink, lambda file: file.write_text("o"), lambda file: file.chmod(0o600)]
)
def test_a_damaged_executable_is_rebuilt(damage):
    cmdstan = stand_in(own_home() / "cmdstan-2.39.0")
    damage(build("one"))
    assert build("one").read_text() == "one"
    assert len(builds(cmdstan)) == 2


def test_a_failed_build_shows_the_tools_words():
    stand_in(own_home() / "cmdstan-2.39.0")
    with pytest.raises(HmmcError, match=r"(?s)build failed.*broken"):
        build("broken")


def test_installing_twice_downloads_once(tmp_path, monkeypatch):
    package, manager = stand_in(tmp_path / "package"), tmp_path / "tools" / "micromamba"
    target = own_home() / "conda" / "bin"
    manager.parent.mkdir()
    manager.write_text(
        f'#!/bin/sh\necho "$@" >> ~/calls; mkdir -p {target}; cp -r {package} {target}/cmdstan\n'
    )
    manager.chmod(0o755)
    monkeypatch.setenv("PATH", f"{manager.parent}{os.pathsep}{os.environ['PATH']}")
    assert install() == install() == find_cmdstan().folder
    (call,) = (tmp_path / "calls").read_text().splitlines()
    assert "--override-channels --channel conda-forge" in call
    assert find_cmdstan().settings.read_text().count("PRECOMPILED_HEADERS=true") == 1
