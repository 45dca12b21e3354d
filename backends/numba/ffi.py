"""Calling a Numba kernel from JAX, on XLA's own buffers and with no Python in between.

XLA calls a C function with an `XLA_FFI_CallFrame`, laid out in jaxlib's `xla/ffi/api/c_api.h`. That
handler is assembled here with llvmlite, so no C compiler is needed. Everything that it reads from the
frame is 8 bytes wide, so places are counted in words.
"""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jax
import llvmlite.binding
import numba
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock
from numba.np.arrayobj import populate_array

from hmmc.backends.cache import content_key
from hmmc.backends.numba.jit import identity

_API_VERSION = (0, 3)  # accepted by JAX 0.10 and by 0.12

_FRAME_EXTENSION, _FRAME_API, _FRAME_ARGUMENTS, _FRAME_RESULTS = 1, 2, 9, 14
_EXTENSION_TYPE, _EXTENSION_METADATA = 1, 3
_METADATA_QUERY = 1  # an extension's type
_METADATA_VERSION = 3
_BUFFER_DATA, _BUFFER_DIMENSIONS = 3, 5
_API_CREATE_ERROR = 6
_INTERNAL_ERROR = 13

_WORD, _INT = ir.IntType(64), ir.IntType(32)
_HANDLER = ir.FunctionType(_WORD, [_WORD])
_registering = threading.Lock()


def call(
    kernel: Any,
    results: Sequence[jax.ShapeDtypeStruct],
    *arguments: Any,
    overwrite: Mapping[int, int] | None = None,
) -> Sequence[jax.Array]:
    """Runs `kernel(*arguments, *results)`, a `jit.kernel` of C-contiguous arrays, and gives the results.

    The kernel must leave its arguments alone and fill its results, which begin with arbitrary contents;
    scratch space is a result that the caller ignores. `overwrite` maps the position of an argument to
    that of a result which begins as its copy. The call has no derivative, and `vmap` makes a loop of it.
    """
    buffers = [*map(jax.typeof, arguments), *results]
    types = tuple(numba.types.Array(numba.from_dtype(b.dtype), len(b.shape), "C") for b in buffers)
    with _registering:
        name = _register(kernel, types, len(arguments))
    aliases = dict(overwrite or {})
    run = jax.ffi.ffi_call(name, tuple(results), vmap_method="sequential", input_output_aliases=aliases)
    return run(*arguments)


@cache
def _register(kernel: Any, types: tuple[Any, ...], argument_count: int) -> str:
    """The name by which XLA knows this kernel. It is the same in every process, as XLA's cache needs."""
    key = content_key(identity(kernel.py_func), str(types), str(argument_count))
    name = f"hmmc_{kernel.__name__}_{key}"
    with global_compiler_lock:
        kernel.compile(types)
        address = _assemble_handler(name, kernel.overloads[types], argument_count)
    capsule = jax.ffi.pycapsule(ctypes.cast(address, ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)))
    jax.ffi.register_ffi_target(name, capsule, platform="cpu")
    return name


def _assemble_handler(name: str, compiled: Any, argument_count: int) -> int:
    context, signature = compiled.target_context, compiled.signature
    library = context.codegen().create_library(name)
    module = library.create_ir_module(name)
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    llvmlite.binding.add_symbol(f"{name}_body", address)
    body_type = context.call_conv.get_function_type(signature.return_type, signature.args)
    body = ir.Function(module, body_type, f"{name}_body")

    handler = ir.Function(module, _HANDLER, name)
    builder = ir.IRBuilder(handler.append_basic_block())
    (frame,) = handler.args
    _answer_metadata_query(builder, frame)
    places = [(_FRAME_ARGUMENTS, i) for i in range(argument_count)]
    places += [(_FRAME_RESULTS, i) for i in range(len(signature.args) - argument_count)]
    arrays = [
        _as_array(context, builder, _read(builder, frame, *place), array_type)
        for place, array_type in zip(places, signature.args, strict=True)
    ]
    status, _ = context.call_conv.call_function(builder, body, signature.return_type, signature.args, arrays)
    with builder.if_then(status.is_error):
        message = context.insert_const_string(module, f"{name} raised an exception or ran out of memory")
        builder.ret(_create_error(builder, frame, message))
    builder.ret(_WORD(0))

    library.add_ir_module(module)
    return library.get_pointer_to_function(name)


def _answer_metadata_query(builder: Any, frame: Any) -> None:
    """XLA first calls a handler with no buffers, to ask which version of the interface it speaks."""
    extension = _read(builder, frame, _FRAME_EXTENSION)
    with builder.if_then(builder.icmp_unsigned("!=", extension, _WORD(0))):
        kind = builder.load(_place(builder, extension, _EXTENSION_TYPE, _INT))
        with builder.if_then(builder.icmp_unsigned("==", kind, _INT(_METADATA_QUERY))):
            metadata = _read(builder, extension, _EXTENSION_METADATA)
            version = ir.ArrayType(_INT, 2)(_API_VERSION)
            builder.store(version, _place(builder, metadata, _METADATA_VERSION, version.type))
            builder.ret(_WORD(0))


def _as_array(context: Any, builder: Any, buffer: Any, array_type: Any) -> Any:
    """A Numba array that borrows an `XLA_FFI_Buffer`."""
    item = context.get_data_type(array_type.dtype)
    size = _WORD(context.get_abi_sizeof(item))
    shape = [_read(builder, buffer, _BUFFER_DIMENSIONS, axis) for axis in range(array_type.ndim)]
    strides = [size] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = builder.mul(strides[axis + 1], shape[axis + 1])
    data = builder.inttoptr(_read(builder, buffer, _BUFFER_DATA), item.as_pointer())
    array = context.make_array(array_type)(context, builder)
    return populate_array(array, data, shape, strides, size, meminfo=None)._getvalue()


def _create_error(builder: Any, frame: Any, message: Any) -> Any:
    """Calls `XLA_FFI_Error_Create` with its size, extension, message and code."""
    fields = [_WORD(32), _WORD(0), builder.ptrtoint(message, _WORD), _WORD(_INTERNAL_ERROR)]
    request = builder.ptrtoint(builder.alloca(_WORD, len(fields)), _WORD)
    for word, field in enumerate(fields):
        builder.store(field, _place(builder, request, word, _WORD))
    create = builder.inttoptr(_read(builder, frame, _FRAME_API, _API_CREATE_ERROR), _HANDLER.as_pointer())
    return builder.call(create, [request])


def _read(builder: Any, address: Any, *words: int) -> Any:
    """Follows a chain of pointers, each that many words into the last one's target."""
    for word in words:
        address = builder.load(_place(builder, address, word, _WORD))
    return address


def _place(builder: Any, address: Any, word: int, content: Any) -> Any:
    return builder.inttoptr(builder.add(address, _WORD(8 * word)), content.as_pointer())
