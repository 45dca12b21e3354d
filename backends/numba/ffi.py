"""Calling a Numba kernel from JAX, on XLA's own buffers and with no Python in between.

XLA calls a C function with an `XLA_FFI_CallFrame`, laid out in jaxlib's `xla/ffi/api/c_api.h`. That
handler is assembled here with llvmlite, so no C compiler is needed. Everything that it reads from the
frame is 8 bytes wide, so places are counted in words.
"""

import ctypes
import mmap
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import jax
import llvmlite.binding
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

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

_LARGE_BYTES = 2**22
_HUGE_PAGE = 2**21

_WORD, _INT, _BYTE = ir.IntType(64), ir.IntType(32), ir.IntType(8)
_HANDLER = ir.FunctionType(_WORD, [_WORD])


@dataclass(frozen=True)
class Target:
    """A kernel for one set of array types, in a form that can be pickled beside a compiled program."""

    name: str  # by which XLA knows it; the same in every process
    kernel: Reference
    sizes: tuple[int, ...]
    buffers: tuple[tuple[str, int], ...]  # the dtype and rank of each argument, then of each result
    argument_count: int
    guarded: bool  # runs only if a flag, which follows the arguments, is set

    def register(self) -> None:
        """XLA can neither compile nor load a program before its targets are registered."""
        with global_compiler_lock:
            if self.name not in _registered:
                address = _assemble_guard(self) if self.guarded else _assemble_handler(self)
                capsule = jax.ffi.pycapsule(ctypes.cast(address, ctypes.CFUNCTYPE(None)))
                jax.ffi.register_ffi_target(self.name, capsule, platform="cpu")
                _registered[self.name] = self


_registered: dict[str, Target] = {}  # mirrors XLA's own registry, which is one per process


def call(
    kernel: Any, results: Sequence[Any], *arguments: Any, sizes: tuple[int, ...] = (), only_if: Any = None
) -> Sequence[jax.Array]:
    """Runs `kernel(*sizes, *arguments, *results)`, a `jit.kernel`, and gives the results.

    A result is a `jax.ShapeDtypeStruct`, and begins with arbitrary contents, or an array, and begins as
    its copy. Scratch space is a result that the caller ignores. The kernel must leave its arguments
    alone. `sizes` are compiled in as constants. With `only_if`, an array of one boolean, the kernel is
    neither run nor compiled unless that is true. The call has no derivative, and `vmap` makes a loop of it.
    """
    given = {i: result for i, result in enumerate(results) if not isinstance(result, jax.ShapeDtypeStruct)}
    shapes = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    buffers = tuple((b.dtype.str, len(b.shape)) for b in (*map(jax.typeof, arguments), *shapes))
    form = sizes, buffers, len(arguments), only_if is not None
    name = f"hmmc_{kernel.__name__}_{content_key(identity(kernel.py_func), str(form))}"
    Target(name, Reference.to(kernel), *form).register()
    operands = arguments if only_if is None else (*arguments, only_if)
    aliases = dict(enumerate(given, start=len(operands)))
    run = jax.ffi.ffi_call(name, shapes, vmap_method="sequential", input_output_aliases=aliases)
    return run(*operands, *given.values())


def targets_in(program: str) -> list[Target]:
    """What a process must register before it loads a saved program, given that program's lowered text."""
    with global_compiler_lock:
        return [target for name, target in _registered.items() if name in program]


@cache
@global_compiler_lock
def _assemble_handler(target: Target) -> int:
    """Compiles or loads the kernel, and gives the address of a handler that runs it."""
    compiled = specialised(target.kernel.resolve(), target.sizes, target.buffers)
    context, types = compiled.target_context, compiled.signature.args
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    llvmlite.binding.add_symbol(f"{target.name}_body", address)

    def emit(builder: Any, frame: Any) -> None:
        arguments, results = range(target.argument_count), range(len(target.buffers) - target.argument_count)
        buffers = [_read(builder, frame, _FRAME_ARGUMENTS, i) for i in arguments]
        buffers += [_read(builder, frame, _FRAME_RESULTS, i) for i in results]
        pairs = zip(buffers, types[len(target.sizes) :], strict=True)
        arrays = [_as_array(context, builder, buffer, array_type) for buffer, array_type in pairs]
        for result in arrays[target.argument_count :] if hasattr(mmap, "MADV_HUGEPAGE") else ():
            _ask_for_huge_pages(builder, result)
        returned, convention = compiled.signature.return_type, context.call_conv
        body = ir.Function(
            builder.module, convention.get_function_type(returned, types), f"{target.name}_body"
        )
        values = [*map(_WORD, target.sizes), *(array._getvalue() for array in arrays)]
        status, _ = convention.call_function(builder, body, returned, types, values)
        _fail_if(builder, frame, status.is_error, f"{target.name} raised an exception or ran out of memory")

    return _assemble(target.name, emit)


def _assemble_guard(target: Target) -> int:
    def emit(builder: Any, frame: Any) -> None:
        flag = _read(builder, frame, _FRAME_ARGUMENTS, target.argument_count, _BUFFER_DATA)
        with builder.if_then(builder.trunc(builder.load(_place(builder, flag, 0, _BYTE)), ir.IntType(1))):
            finder = ctypes.cast(_handler_finder(target), ctypes.c_void_p).value
            handler = _call(builder, _WORD(finder), frame)
            failed = builder.icmp_unsigned("==", handler, _WORD(0))
            _fail_if(builder, frame, failed, f"{target.name} could not be compiled")
            builder.ret(_call(builder, handler, frame))

    return _assemble(f"{target.name}_guard", emit)


@cache  # which also keeps the callback alive
def _handler_finder(target: Target) -> Any:
    def find(_frame: int) -> int:
        try:
            return _assemble_handler(target)
        except BaseException:  # it cannot pass through XLA's frames, so the guard reports a failure
            traceback.print_exc()
            return 0

    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(find)


def _assemble(name: str, emit: Callable[[Any, Any], None]) -> int:
    """The address of a handler whose work is what `emit(builder, frame)` writes."""
    library = cpu_target.target_context.codegen().create_library(name)
    module = library.create_ir_module(name)
    handler = ir.Function(module, _HANDLER, name)
    builder = ir.IRBuilder(handler.append_basic_block())
    _answer_metadata_query(builder, *handler.args)
    emit(builder, *handler.args)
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
    return array


def _ask_for_huge_pages(builder: Any, array: Any) -> None:
    """As NumPy does. XLA maps large buffers afresh for each call, and small pages would triple its time."""
    size = builder.mul(array.nitems, array.itemsize)
    with builder.if_then(builder.icmp_signed(">=", size, _WORD(_LARGE_BYTES))):
        madvise = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_INT, [_WORD, _WORD, _INT]), "madvise"
        )
        # The advice must cover a huge page whole, and XLA's buffers begin and end inside them.
        page = builder.and_(builder.ptrtoint(array.data, _WORD), _WORD(-_HUGE_PAGE))
        builder.call(madvise, [page, builder.add(size, _WORD(2 * _HUGE_PAGE)), _INT(mmap.MADV_HUGEPAGE)])


def _fail_if(builder: Any, frame: Any, failed: Any, message: str) -> None:
    """Returns what `XLA_FFI_Error_Create` makes of a size, an extension, the message and a code."""
    with builder.if_then(failed):
        text = cpu_target.target_context.insert_const_string(builder.module, message)
        fields = [_WORD(32), _WORD(0), builder.ptrtoint(text, _WORD), _WORD(_INTERNAL_ERROR)]
        request = builder.ptrtoint(builder.alloca(_WORD, len(fields)), _WORD)
        for word, field in enumerate(fields):
            builder.store(field, _place(builder, request, word, _WORD))
        builder.ret(_call(builder, _read(builder, frame, _FRAME_API, _API_CREATE_ERROR), request))


def _call(builder: Any, address: Any, argument: Any) -> Any:
    return builder.call(builder.inttoptr(address, _HANDLER.as_pointer()), [argument])


def _read(builder: Any, address: Any, *words: int) -> Any:
    """Follows a chain of pointers, each that many words into the last one's target."""
    for word in words:
        address = builder.load(_place(builder, address, word, _WORD))
    return address


def _place(builder: Any, address: Any, word: int, content: Any) -> Any:
    return builder.inttoptr(builder.add(address, _WORD(8 * word)), content.as_pointer())
