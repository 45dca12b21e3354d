"""What one run leaves, and the folder that keeps finished runs."""

import json
import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hmmc.backends.cache import cache_folder, content_key
from hmmc.files import PathLike, write_text
from hmmc.grammar.diagnostics import HmmcError


@dataclass(frozen=True)
class Outcome:
    number: int  # from 1
    ranks: dict[str, float] = field(default_factory=dict)  # by quantity, on (0, 1)
    retried: bool = False
    converged: bool = True  # in the end
    failure: str | None = None  # why there are no draws, and so no ranks


def described(error: BaseException) -> str:
    """Our own messages explain themselves, and others need their type."""
    return str(error) if isinstance(error, HmmcError) else f"{type(error).__name__}: {error}".rstrip(": ")


class Store:
    """A file for each run. A failed run is not kept, since the cause may have been the machine's."""

    def __init__(self, parent: PathLike | None, key: str) -> None:
        self._key, self._writable = key, True
        self.folder = (cache_folder("calibration") if parent is None else Path(parent).expanduser()) / key
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise HmmcError(f"Runs cannot be kept in `{parent}`: {error.strerror}.") from None

    def load(self, number: int) -> Outcome | None:
        """None if the record is absent or damaged."""
        try:
            checksum, _, text = self._path(number).read_text("utf-8").partition("\n")
        except (OSError, UnicodeDecodeError):
            return None
        return Outcome(**json.loads(text)) if checksum == self._checksum(number, text) else None

    def save(self, outcome: Outcome) -> None:
        if outcome.failure is not None or not self._writable:
            return
        text = json.dumps(asdict(outcome))
        try:
            write_text(self._path(outcome.number), f"{self._checksum(outcome.number, text)}\n{text}")
        except HmmcError as error:
            self._writable = False
            logging.getLogger("hmmc").warning("warning: %s The runs go on, but are no longer kept.", error)

    def _path(self, number: int) -> Path:
        return self.folder / f"{number}.run"

    def _checksum(self, number: int, text: str) -> str:
        return content_key(self._key, str(number), text)
