"""Where compiled code is kept between runs."""

import atexit
import hashlib
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """A writable folder under `HMMC_CACHE` or the user's cache; a temporary one if those are not."""
    folder = Path(os.environ.get("HMMC_CACHE") or platformdirs.user_cache_path("hmmc")) / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = _scratch() / name
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def content_key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]


@cache
def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="hmmc-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
