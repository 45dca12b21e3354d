"""Turning a Stan program into an executable, once for each text, CmdStan and set of flags."""

import hashlib
import os
import platform
import shutil
import tempfile
from pathlib import Path

from filelock import FileLock

from hmmc.backends.cache import cache_folder, content_key
from hmmc.backends.stan.toolchain import EXECUTABLE_SUFFIX, CmdStan, find_cmdstan


def build(program: str) -> Path:
    """The program's executable. Processes that ask for the same one wait for a single build."""
    cmdstan = find_cmdstan()
    settings = cmdstan.settings.read_text(errors="replace") if cmdstan.settings.exists() else ""
    # An executable loads libraries from its CmdStan's folder, so that is part of what it is.
    key = content_key(program, str(cmdstan.version), str(cmdstan.folder), settings, platform.machine())
    folder = cache_folder("stan")
    executable = folder / f"model_{key}{EXECUTABLE_SUFFIX}"
    checksum = folder / f"model_{key}.sha256"
    with FileLock(folder / f"model_{key}.lock"):
        if not _is_sound(executable, checksum):
            _compile(program, cmdstan, executable)
            checksum.write_bytes(_digest(executable))
    return executable


def _is_sound(executable: Path, checksum: Path) -> bool:
    try:
        return os.access(executable, os.X_OK) and checksum.read_bytes() == _digest(executable)
    except OSError:
        return False


def _digest(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).hexdigest().encode()


def _compile(program: str, cmdstan: CmdStan, executable: Path) -> None:
    # make cannot name a target with a space, which the cache or even TMPDIR may have.
    parent = "/tmp" if " " in tempfile.gettempdir() and os.name == "posix" else None
    with tempfile.TemporaryDirectory(prefix="hmmc-build-", dir=parent) as scratch:
        Path(scratch, "model.stan").write_text(program, encoding="utf-8")
        built = Path(scratch, f"model{EXECUTABLE_SUFFIX}")
        cmdstan.make(built.as_posix())
        partial = executable.with_suffix(".partial")
        shutil.copy(built, partial)
    partial.replace(executable)
