"""The seam between XLA and Numba, and the cache beneath it."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hmmc.backends.numba import ffi, jit

SOURCE = """
from hmmc.backends.numba.jit import kernel

@kernel
def add_scaled(factor, x, out):
    if x[0] < 0:
        raise ValueError
    for i in range(len(x)):
        out[i] += factor * x[i]

@kernel
def describe(cube, whole, flags, empty, shape, picked):
    for axis in range(3):
        shape[axis] = cube.shape[axis]
    shape[3] = len(empty)
    picked[0, 0], picked[0, 1] = cube[1, 2, 3], whole[1] if flags[2] else -1
"""
kernels = jit.load_source(SOURCE)


def add_scaled(x, out, factor=3, **options):
    return ffi.call(kernels.add_scaled, [out], x, sizes=(factor,), **options)[0]


@pytest.fixture(autouse=True)
def _double_precision():
    with jax.enable_x64(True):
        yield


def test_buffers_arrive_with_their_types_shapes_and_order():
    results = jax.ShapeDtypeStruct((4,), np.int64), jax.ShapeDtypeStruct((1, 2), np.float32)
    cube, others = (
        np.arange(60.0).reshape(5, 4, 3),
        (np.int32([7, 8]), np.array([0, 0, 1], bool), np.zeros(0)),
    )
    shape, picked = jax.jit(lambda cube: ffi.call(kernels.describe, results, cube.T, *others))(cube)
    assert_array_equal(shape, [3, 4, 5, 0])
    assert_array_equal(picked, [[cube.T[1, 2, 3], 8]])


@pytest.mark.parametrize("size", [1, 5, 600_000])
def test_a_result_begins_as_a_copy_and_its_source_is_kept(size):
    x = jnp.arange(float(size))
    first, second = jax.jit(lambda x: (add_scaled(x, x), add_scaled(x, x, factor=5)))(x)
    assert_array_equal([first, second, x], np.outer([4, 6, 1], np.arange(size)))


def test_it_runs_in_loops_and_under_vmap():
    x = np.arange(6.0).reshape(2, 3)
    repeat = jax.vmap(lambda x: jax.lax.fori_loop(0, 10, lambda _, out: add_scaled(x, out), 0 * x))
    assert_array_equal(jax.jit(repeat)(x), 30 * x)


def test_threads_can_compile_and_call_at_once():
    def work(number):
        with jax.enable_x64(True):
            step, x = jax.jit(lambda x: add_scaled(x, x, 7 + number % 2)), np.full(1000, float(number))
            return {float(step(x).sum()) for _ in range(100)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{0}, {9000}, {16000}, {27000}]


def test_an_exception_in_a_kernel_reaches_the_caller():
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=r"add_scaled.* raised an exception"):
        add_scaled(-np.ones(2), np.ones(2)).block_until_ready()


def test_a_guarded_kernel_is_compiled_only_when_it_is_needed():
    guarded = jax.jit(lambda flag: add_scaled(np.ones(2), np.ones(2), factor=11, only_if=flag))
    compiled = len(kernels.add_scaled.overloads)
    assert_array_equal(guarded(np.array([False])), [1, 1])
    assert len(kernels.add_scaled.overloads) == compiled
    assert_array_equal(guarded(np.array([True])), [12, 12])


def test_a_guarded_kernel_that_does_not_compile_is_an_error():
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="could not be compiled"):
        ffi.call(kernels.describe, [np.ones(2)], only_if=np.array([True]))[0].block_until_ready()


def test_python_cannot_pass_an_array_with_gaps():
    with pytest.raises(ValueError, match="C-contiguous"):
        jit.run(kernels.add_scaled, np.ones(4)[::2], np.ones(2), sizes=(3,))


REGISTER_AND_CALL = """
import pickle, sys, jax, numpy as np
target = pickle.load(sys.stdin.buffer)
target.register()
with jax.enable_x64(True):
    run = jax.ffi.ffi_call(target.name, jax.ShapeDtypeStruct((1,), float), input_output_aliases={1: 0})
    print(run(np.ones(1), np.ones(1))[0], len(target.kernel.resolve().stats.cache_hits))
"""


def test_another_process_registers_a_saved_target_from_a_cache_that_may_be_damaged(tmp_path):
    (target,) = ffi.targets_in(jax.jit(add_scaled).lower(np.ones(1), np.ones(1)).as_text())

    def elsewhere():
        command, environment = (
            [sys.executable, "-c", REGISTER_AND_CALL],
            os.environ | {"HMMC_CACHE": str(tmp_path)},
        )
        return subprocess.check_output(command, input=pickle.dumps(target), env=environment).split()

    assert elsewhere() == [b"4.0", b"0"]
    (saved,) = (tmp_path / "numba").iterdir()
    content = bytearray(saved.read_bytes())
    content[len(content) // 4] ^= 1
    saved.write_bytes(content)
    assert elsewhere() == [b"4.0", b"0"]
    assert elsewhere() == [b"4.0", b"1"]
