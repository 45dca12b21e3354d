"""Compile a JAX function once, and keep the machine code on disk for later processes.

JAX's own cache is keyed by the traced program, so it saves neither the tracing nor the import of
NumPyro. This one is keyed by what the function was made from.
"""

import contextlib
import hashlib
import os
import pickle
import platform
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, cached_property
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable
from jaxlib import xla_client

from hmmc.backends.cache import cache_folder, content_key

# Otherwise all threads queue for one stream, and chains take turns. JAX reads this when it first
# computes, and it changes no result.
jax.config.update("jax_cpu_enable_async_dispatch", False)

_TRACING = threading.RLock()  # NumPyro keeps one stack of effect handlers for all threads

_KEPT_PROGRAMS = 400
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_use_fusion_emitters": False,  # the older emitters compile in under half the time
    # This order runs in the calling thread. Waking XLA's pool costs more than a short series' gradient.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_parallel_codegen_split_count": 1,  # the programs compile beside each other instead
}


class Executable:
    """The function that `build` returns, for arguments shaped and typed like `example`.

    `key` must name everything else that the function depends on, and `build` is called only if the
    cache lacks it. Compilation goes on in the background until the first call.
    """

    def __init__(self, key: str, build: Callable[[], Callable[..., Any]], *example: Any) -> None:
        path = cache_folder("jax") / content_key(key, signature(example), _environment())
        self._compiled: Future[Any] = Future()
        if (loaded := _load(path)) is not None:
            self._compiled.set_result(loaded)
            return
        with _TRACING:
            function = jax.jit(build())
            with jax.enable_x64(True):
                lowered = function.lower(*example)
        background = ThreadPoolExecutor(1, "hmmc-compile")
        self._compiled = background.submit(_compile, lowered, path)
        background.shutdown(wait=False)

    def __call__(self, *arguments: Any) -> Any:
        with jax.enable_x64(True):
            return self._program(*arguments)

    @cached_property
    def _program(self) -> Any:
        return self._compiled.result()


def own_stream() -> contextlib.AbstractContextManager[Any]:
    """Lets this thread's programs overlap others' even if JAX had begun computing before hmmc was loaded."""
    choose = getattr(xla_client, "execution_stream_id", contextlib.nullcontext)
    return choose(threading.get_native_id())


def signature(arrays: Any) -> str:
    """What a compiled program knows of a pytree: its structure, shapes and types."""
    leaves, structure = jax.tree.flatten(arrays)
    return f"{structure} {[(leaf.shape, str(leaf.dtype)) for leaf in leaves]}"


def on_device(arrays: Any) -> Any:
    """A pytree copied once to where programs run, and not at every call."""
    with jax.enable_x64(True):
        return jax.device_put(jax.tree.map(np.asarray, arrays))


def _compile(lowered: Any, path: Path) -> Any:
    with jax.enable_x64(True):
        compiled = lowered.compile(_options())
    # A cache that cannot be written, or a program that cannot be saved, costs only time.
    with contextlib.suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        _store(path, pickle.dumps((_outside_calls(lowered), serialize_executable.serialize(compiled))))
    return compiled


def _outside_calls(lowered: Any) -> tuple[bool, list[Any]]:
    """Whether a program calls LAPACK, and the Numba kernels that it calls."""
    text = lowered.as_text()
    if "@hmmc_" not in text:
        return "@lapack_" in text, []
    from hmmc.backends.numba.ffi import targets_in

    return "@lapack_" in text, targets_in(text)


@cache
def _options() -> dict[str, Any]:
    """Those of our options that this version of XLA has."""
    if jax.default_backend() != "cpu":
        return {}
    known = {}
    nothing = jax.jit(lambda: None).lower()
    for name, value in _CPU_OPTIONS.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            nothing.compile({name: value})
            known[name] = value
    return known


def _store(path: Path, content: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(hashlib.sha256(content).digest() + content)
        draft.replace(path)
    by_last_use = sorted((entry for entry in path.parent.iterdir() if entry.is_file()), key=os.path.getmtime)
    for stale in by_last_use[:-_KEPT_PROGRAMS]:
        stale.unlink(missing_ok=True)


def _load(path: Path) -> Any:
    """The saved program, or None if it is absent or damaged."""
    try:
        saved = path.read_bytes()
        if hashlib.sha256(saved[32:]).digest() != saved[:32]:
            return None
        path.touch()
        (uses_lapack, kernels), (code, takes, gives) = pickle.loads(saved[32:])
        for kernel in kernels:
            kernel.register()
        if uses_lapack:
            # jaxlib binds LAPACK when it first lowers a call to it, and crashes if it never has.
            jax.jit(jax.numpy.linalg.cholesky).lower(np.eye(2, dtype=np.float32))
        with jax.enable_x64(True):
            return serialize_executable.deserialize_and_load(code, takes, gives, None, jax.devices()[:1])
    except (OSError, jax.errors.JaxRuntimeError):
        return None


@cache
def _environment() -> str:
    """Everything outside the model that shapes the machine code."""
    folders = [Path(str(resources.files(f"hmmc.{name}"))) for name in ("backends", "compiler")]
    code = [file.read_text("utf-8") for folder in folders for file in sorted(folder.rglob("*.py"))]
    versions = [metadata.version(name) for name in ("jax", "jaxlib", "numba", "numpy", "numpyro", "sympy")]
    device = jax.devices()[0]
    machine = [device.platform, device.device_kind, _processor(), os.environ.get("XLA_FLAGS", "")]
    return content_key(sys.version, *code, *versions, *machine)


def _processor() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        wanted = ("model name", "flags", "Features", "CPU part")
        return "".join(sorted({line for line in lines if line.startswith(wanted)}))
    return f"{platform.machine()} {platform.processor()} {platform.node()}"
