"""`hmmc install-stan`: a CmdStan of hmmc's own, set up for short builds and quick gradients."""

import shutil
from pathlib import Path

from filelock import FileLock

from hmmc.backends.cores import available_cores
from hmmc.backends.stan.toolchain import (
    OLDEST_VERSION,
    CmdStan,
    own_folders,
    own_home,
    read_cmdstan,
    run_tool,
)
from hmmc.grammar.diagnostics import HmmcError

# The printed programs declare the range of every index in their data, which Stan checks once.
_SETTINGS = """
# Added by hmmc.
PRECOMPILED_HEADERS=true
CXXFLAGS_NO_RANGE_CHECKS=-DSTAN_NO_RANGE_CHECKS
"""


def install() -> Path:
    """Install CmdStan, or finish an installation that was interrupted, and give its folder."""
    home = own_home()
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "install.lock"):
            cmdstan = _installed() or _download(home)
            _precompile_header(cmdstan)
    except OSError as error:
        raise HmmcError(f"CmdStan could not be installed in {home}: {error.strerror}.") from error
    return cmdstan.folder


def _installed() -> CmdStan | None:
    found = (read_cmdstan(folder) for folder in own_folders())
    return next((cmdstan for cmdstan in found if cmdstan and cmdstan.version >= OLDEST_VERSION), None)


def _download(home: Path) -> CmdStan:
    manager = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if manager:
        _from_conda_forge(manager, home / "conda")
    else:
        import cmdstanpy

        cmdstanpy.install_cmdstan(dir=str(home), cores=available_cores(), overwrite=True)
    cmdstan = _installed()
    if cmdstan is None:
        raise HmmcError(
            "CmdStan could not be installed. Building it takes a connection to GitHub, make and a C++ "
            "compiler. With micromamba, mamba or conda on the PATH, a ready-made one is used instead."
        )
    return cmdstan


def _from_conda_forge(manager: str, prefix: Path) -> None:
    package = "cmdstan>=" + ".".join(map(str, OLDEST_VERSION))
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        run_tool([manager, "create", *options, "--prefix", str(prefix), package], "Installing CmdStan")
    except BaseException:
        shutil.rmtree(prefix, ignore_errors=True)
        raise


def _precompile_header(cmdstan: CmdStan) -> None:
    """Parse Stan's C++ library once, and not in every build."""
    settings = cmdstan.settings.read_text() if cmdstan.settings.exists() else ""
    if _SETTINGS not in settings:
        # conda may link the file to its package cache, which writing in place would change too.
        cmdstan.settings.unlink(missing_ok=True)
        cmdstan.settings.write_text(settings + _SETTINGS)
        shutil.rmtree(cmdstan.folder / "stan/src/stan/model/model_header.hpp.gch", ignore_errors=True)
    # Only the makefile knows the header's name, so ask for it through a second one.
    extra = own_home() / "header.mk"
    extra.write_text("header: $(PRECOMPILED_MODEL_HEADER)\n")
    cmdstan.make("-f", "makefile", "-f", str(extra), "header")
