"""Writes results so that a failure or an interruption leaves the old file, or none."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hmmc.grammar.diagnostics import HmmcError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A new file to write, which takes the place of `path` if the block ends well."""
    target = Path(path).expanduser()
    try:
        if target.exists() and not target.is_file():
            yield target  # a device or a pipe cannot be replaced, and a folder refuses by itself
            return
        with _beside(target.resolve()) as draft:
            yield draft
            if target.exists():
                draft.chmod(target.stat().st_mode)
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target.resolve())
    except OSError as error:
        raise _refused(path, error) from None


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def check_writable(path: PathLike, inputs: tuple[PathLike | None, ...] = ()) -> None:
    """Refuse a path before long work, and not after it. No input may be overwritten."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise HmmcError(f"`{path}` is a folder. Name a file to write.")
    sources = [Path(source).expanduser() for source in inputs if source]
    if target.is_file() and any(source.is_file() and target.samefile(source) for source in sources):
        raise HmmcError(f"`{path}` is also an input, which would be lost. Name another file to write.")
    if target.exists() and not os.access(target, os.W_OK):
        raise HmmcError(f"`{path}` cannot be written: it is read-only.")
    try:
        if target.is_file() or not target.exists():
            with _beside(target.resolve()):
                pass
    except OSError as error:
        raise _refused(path, error) from None


@contextmanager
def _beside(target: Path) -> Iterator[Path]:
    draft = target.with_name(f".{target.stem[:100]}.{secrets.token_hex(4)}{target.suffix}")
    draft.touch(exist_ok=False)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _refused(path: PathLike, error: OSError) -> HmmcError:
    reason = os.strerror(error.errno) if error.errno else error
    return HmmcError(f"`{path}` cannot be written: {reason}.")
