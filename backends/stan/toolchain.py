"""Finding CmdStan, and running its makefile with the compiler that belongs to it."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import psutil

from hmmc.grammar.diagnostics import HmmcError

OLDEST_VERSION = (2, 37)
EXECUTABLE_SUFFIX = ".exe" if sys.platform == "win32" else ""
CONDA_SUBFOLDER = Path("Library/bin/cmdstan" if sys.platform == "win32" else "bin/cmdstan")

_ACTIVATE = 'for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$script"; done; exec "$@"'
_OFFER = "Run `hmmc install-stan`, or set CMDSTAN to the folder of a CmdStan that you have."


@dataclass(frozen=True)
class CmdStan:
    folder: Path
    version: tuple[int, ...]

    @property
    def stanc(self) -> Path:
        return self.folder / "bin" / f"stanc{EXECUTABLE_SUFFIX}"

    @property
    def settings(self) -> Path:
        """The file that holds this installation's compiler flags."""
        return self.folder / "make" / "local"

    @property
    def conda_prefix(self) -> Path | None:
        return next((p for p in self.folder.parents[:3] if _is_conda_home(p, self.folder)), None)

    def make(self, *arguments: str) -> None:
        """Run the makefile. conda-forge's CmdStan links only with its own compiler, so activate that."""
        command = [os.environ.get("MAKE", "make"), *arguments]
        environment = dict(os.environ)
        if prefix := self.conda_prefix:
            environment["PATH"] = os.pathsep.join([str(prefix / "bin"), environment.get("PATH", os.defpath)])
            if environment.get("CONDA_PREFIX") != str(prefix) and shutil.which("bash"):
                environment["CONDA_PREFIX"] = str(prefix)
                command = ["bash", "-c", _ACTIVATE, "bash", *command]
        run_tool(command, "CmdStan's build", self.folder, environment)


def read_cmdstan(folder: Path) -> CmdStan | None:
    """The CmdStan in a folder, if it holds one that has been built."""
    try:
        makefile = (folder / "makefile").read_text(encoding="utf-8", errors="replace")
    except OSError:
        return None
    version = re.search(r"^CMDSTAN_VERSION := (\d+)\.(\d+)\.(\d+)", makefile, re.MULTILINE)
    if version is None:
        return None
    cmdstan = CmdStan(folder.resolve(), tuple(map(int, version.groups())))
    return cmdstan if cmdstan.stanc.exists() else None


def find_cmdstan() -> CmdStan:
    """The CmdStan in `$CMDSTAN`, or else hmmc's own, the active conda environment's or cmdstanpy's."""
    if chosen := os.environ.get("CMDSTAN"):
        named = read_cmdstan(Path(chosen))
        if named is None:
            raise HmmcError(
                f"CMDSTAN is set to {chosen}, which holds no built CmdStan. "
                "Correct it, or unset it and run `hmmc install-stan`."
            )
        found = [named]
    else:
        found = [cmdstan for folder in _usual_folders() if (cmdstan := read_cmdstan(folder))]
    if not found:
        raise HmmcError(f"The Stan back end needs CmdStan, and none was found. {_OFFER}")
    for cmdstan in found:
        if cmdstan.version >= OLDEST_VERSION:
            return cmdstan
    oldest = ".".join(map(str, OLDEST_VERSION))
    raise HmmcError(f"The CmdStan in {found[0].folder} is older than {oldest}. {_OFFER}")


def own_home() -> Path:
    """Where `hmmc install-stan` puts CmdStan. Clearing the cache must not remove it."""
    folder = platformdirs.user_data_path("hmmc")
    # Neither make nor conda's compilers work from a path with a space, such as macOS's usual one.
    return (Path.home() / ".hmmc" if " " in str(folder) else folder) / "stan"


def own_folders() -> list[Path]:
    """The places in `own_home` that conda and cmdstanpy's installer use."""
    return [own_home() / "conda" / CONDA_SUBFOLDER, *_releases(own_home())]


def run_tool(
    command: Sequence[str],
    purpose: str,
    folder: Path | None = None,
    environment: dict[str, str] | None = None,
) -> None:
    """Run a command quietly. If we are interrupted, it ends along with everything that it started."""
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise HmmcError(f"{purpose} could not start `{command[0]}`: {error.strerror}. {_OFFER}") from error
    with process:
        try:
            output, _ = process.communicate()
        except BaseException:
            end_process(process.pid)
            raise
    if process.returncode:
        raise HmmcError(f"{purpose} failed:\n{last_lines(output)}")


def end_process(pid: int) -> None:
    """Kill a child of ours, and its own."""
    with suppress(psutil.Error):
        child = psutil.Process(pid)
        for process in [child, *child.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()


def last_lines(output: str, count: int = 15) -> str:
    return "\n".join(f"  {line[:300]}" for line in output.strip().splitlines()[-count:])


def _usual_folders() -> Iterator[Path]:
    yield from own_folders()
    if prefix := os.environ.get("CONDA_PREFIX"):
        yield Path(prefix) / CONDA_SUBFOLDER
    yield from _releases(Path.home() / ".cmdstan")


def _releases(parent: Path) -> list[Path]:
    """The folders that cmdstanpy's installer made, newest first."""
    return sorted(parent.glob("cmdstan-*"), key=lambda p: [-int(n) for n in re.findall(r"\d+", p.name)])


def _is_conda_home(prefix: Path, folder: Path) -> bool:
    return prefix / CONDA_SUBFOLDER == folder and (prefix / "conda-meta").is_dir()
