"""Compiling with Numba, with the machine code kept on disk.

Numba's own cache lives beside the source, misses changes to the functions that a function calls, and
raises on a damaged file. This one is keyed by content and checks what it reads.
"""

import hashlib
import os
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numpy.typing import NDArray

from hmmc.backends.cache import cache_folder, content_key

# Fused multiply-adds are the only liberty taken with arithmetic: infinities and NaN keep their meaning.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_DIGEST_BYTES = hashlib.sha256().digest_size


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles a module-level function at its first call, or loads it, and runs it without the GIL."""
    compiled = numba.njit(**_OPTIONS)(function)
    compiled._cache = _DiskCache(identity(function))
    return compiled


def inner(function: Callable[..., Any]) -> Any:
    """A function that only compiled code calls. It is kept on disk as part of its callers."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """An `inner` function that is too small to be worth a call."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


@cache
def specialised(function: Any, sizes: tuple[int, ...], arrays: tuple[tuple[str, int], ...]) -> Any:
    """A kernel compiled for these first arguments, and for C-contiguous arrays of these dtypes and ranks."""
    array_types = (numba.types.Array(numba.from_dtype(np.dtype(dtype)), rank, "C") for dtype, rank in arrays)
    signature = (*map(numba.types.literal, sizes), *array_types)
    function.compile(signature)
    return function.overloads[signature]


def run(function: Any, *arrays: NDArray[Any], sizes: tuple[int, ...] = ()) -> None:
    """Calls `function(*sizes, *arrays)` from Python, with the machine code that `ffi.call` would use."""
    if not all(array.flags.c_contiguous for array in arrays):
        raise ValueError(f"{function.__name__} takes C-contiguous arrays")
    kinds = tuple((array.dtype.str, array.ndim) for array in arrays)
    specialised(function, sizes, kinds).entry_point(*sizes, *arrays)


def borrowing(function: Callable[..., Any]) -> Any:
    """An `inner` function that allocates nothing, so it and those that it calls count no references."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)


def view(function: Callable[..., Any]) -> Any:
    """A function that returns parts of arrays. It is pasted into its callers, as `borrowing` ones need."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def reduction(function: Callable[..., Any]) -> Any:
    """An `inline` function whose sums may be taken in any order, which lets them use SIMD lanes."""
    options = _OPTIONS | {"fastmath": {"contract", "reassoc"}}
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **options)(function)


@cache
def load_source(source: str) -> ModuleType:
    """Generated source as a module. Its name comes from its text, which makes it a key to the cache."""
    module = ModuleType(f"hmmc_generated_{content_key(source)}")
    module.__dict__["__source__"] = source
    sys.modules[module.__name__] = module
    exec(compile(source, f"<{module.__name__}>", "exec"), module.__dict__)
    return module


@dataclass(frozen=True)
class Reference:
    """How another process finds a kernel."""

    module: str
    name: str
    source: str | None  # of a generated module

    @classmethod
    def to(cls, compiled: Any) -> Self:
        function = compiled.py_func
        return cls(function.__module__, function.__name__, function.__globals__.get("__source__"))

    def resolve(self) -> Any:
        return getattr(load_source(self.source) if self.source else import_module(self.module), self.name)


def identity(function: Callable[..., Any]) -> str:
    """A key that is the same in every process, and changes with any code that `function` may call."""
    return content_key(function.__module__, function.__qualname__, _library_key())


@cache
def _library_key() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return content_key(sys.version, numba.__version__, *(path.read_text("utf-8") for path in sources))


class _DiskCache(NullCache):
    """One file per function, signature and CPU: a checksum, then what Numba would have kept."""

    def __init__(self, key: str) -> None:
        self._key = key

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            content = self._path(signature, context).read_bytes()
        except OSError:
            return None
        digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if hashlib.sha256(payload).digest() != digest:
            return None
        rtsys.initialize(context)  # loading needs none of the rest of the compiler, which is slow to import
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses that hold in this process only
            return
        payload = dumps(result._reduce())
        path = self._path(signature, result.target_context)
        draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        with suppress(OSError):  # a full disk costs only a compilation next time
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(path)

    def _path(self, signature: Any, context: Any) -> Path:
        machine = context.codegen().magic_tuple()
        return cache_folder("numba") / content_key(self._key, str(signature), str(machine))
