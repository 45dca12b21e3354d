"""Calling a Numba kernel from JAX, on XLA's own buffers and with no Python in between.

XLA calls a C function with an `XLA_FFI_CallFrame`, laid out in jaxlib's `xla/ffi/api/c_api.h`. That
handler is assembled here with llvmlite, so no C compiler is needed. Everything that it reads from the
frame is 8 bytes wide, so places are counted in words.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax
import llvmlite.binding
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from hmmc.backends.cache import content_key
from hmmc.backends.numba.jit import Reference, identity, specialised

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


@dataclass(frozen=True)
class Target:
    """A kernel for one set of array types, in a form that can be pickled beside a compiled program."""

    name: str  # by which XLA knows it; the same in every process
    kernel: Reference
    sizes: tuple[int, ...]
    buffers: tuple[tuple[str, int], ...]  # the dtype and rank of each argument, then of each result
    argument_count: int

    def register(self) -> None:
        """Compiles or loads the kernel. XLA can neither compile nor load a program before its targets."""
        with global_compiler_lock:
            if self.name in _registered:
                return
            compiled = specialised(self.kernel.resolve(), self.sizes, self.buffers)
            address = _assemble_handler(self.name, compiled, self.sizes, self.argument_count)
            handler = ctypes.cast(address, ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p))
            jax.ffi.register_ffi_target(self.name, jax.ffi.pycapsule(handler), platform="cpu")
            _registered[self.name] = self


_registered: dict[str, Target] = {}  # mirrors XLA's own registry, which is one per process


def call(
    kernel: Any, results: Sequence[Any], *arguments: Any, sizes: tuple[int, ...] = ()
) -> Sequence[jax.Array]:
    """Runs `kernel(*sizes, *arguments, *results)`, a `jit.kernel`, and gives the results.

    A result is a `jax.ShapeDtypeStruct`, and begins with arbitrary contents, or an array, and begins as
    its copy. Scratch space is a result that the caller ignores. The kernel must leave its arguments
    alone. The call has no derivative, and `vmap` makes a loop of it. `sizes` are compiled in as constants.
    """
    given = {i: result for i, result in enumerate(results) if not isinstance(result, jax.ShapeDtypeStruct)}
    shapes = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    buffers = tuple((str(b.dtype), len(b.shape)) for b in (*map(jax.typeof, arguments), *shapes))
    key = content_key(identity(kernel.py_func), str((sizes, buffers, len(arguments))))
    target = Target(f"hmmc_{kernel.__name__}_{key}", Reference.to(kernel), sizes, buffers, len(arguments))
    target.register()
    aliases = dict(enumerate(given, start=len(arguments)))
    run = jax.ffi.ffi_call(target.name, shapes, vmap_method="sequential", input_output_aliases=aliases)
    return run(*arguments, *given.values())


def targets_in(program: str) -> list[Target]:
    """What a process must register before it loads a saved program, given that program's lowered text."""
    with global_compiler_lock:
        return [target for name, target in _registered.items() if name in program]


def _assemble_handler(name: str, compiled: Any, sizes: tuple[int, ...], argument_count: int) -> int:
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
    array_types = signature.args[len(sizes) :]
    places = [(_FRAME_ARGUMENTS, i) for i in range(argument_count)]
    places += [(_FRAME_RESULTS, i) for i in range(len(array_types) - argument_count)]
    arrays = [
        _as_array(context, builder, _read(builder, frame, *place), array_type)
        for place, array_type in zip(places, array_types, strict=True)
    ]
    values = [*map(_WORD, sizes), *arrays]
    status, _ = context.call_conv.call_function(builder, body, signature.return_type, signature.args, values)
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
    array = cgutils.create_struct_proxy(array_type)(context, builder)
    array.data, array.itemsize, array.nitems = data, size, reduce(builder.mul, shape, _WORD(1))
    array.shape, array.strides = (cgutils.pack_array(builder, words, _WORD) for words in (shape, strides))
    return array._getvalue()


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
