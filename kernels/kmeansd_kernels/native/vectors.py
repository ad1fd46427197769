"""Explicit SIMD vectors for compiled code.

A vector has any number of lanes, and LLVM splits it over the host's registers. Operators work lane by lane, and a
scalar operand is repeated in every lane. Memory is an array or a `stack` pointer, indexed as if flat, with no checks.
"""

import operator
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen

from kmeansd_kernels.native.emit import INT32, Call, Operation, VectorType, first_vector, operation, register

Vector = Any
Single = Any  # a float32 scalar, which a Python float beside it would widen
Memory = Any

_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
LANES = 16 if "+avx512bw" in _FEATURES else 8  # of 32 bits; NEON and SSE use a pair of registers
HAS_HALF_FLOATS = "+f16c" in _FEATURES or platform.machine() in ("aarch64", "arm64")


def _mask_like(*kinds: Any) -> Any:
    vector = first_vector(*kinds)
    return vector and VectorType(types.boolean, vector.lanes)


def _register_operators() -> None:
    mixed = (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)

    def arithmetic(name: str) -> Callable[[Call], Any]:
        return lambda call: getattr(call.builder, "f" * call.floating + name)(*call.operands())

    def comparison(relation: str) -> Callable[[Call], Any]:
        return lambda call: call.compare(relation, *call.operands())

    for name in ("add", "sub", "mul"):
        for key in (getattr(operator, name), getattr(operator, "i" + name)):
            register(key, first_vector, arithmetic(name), *mixed)
    for key, relation in ((operator.lt, "<"), (operator.le, "<="), (operator.eq, "=="), (operator.ne, "!=")):
        register(key, _mask_like, comparison(relation), *mixed)
    register(operator.and_, first_vector, lambda call: call.builder.and_(*call.operands()), *mixed)
    register(operator.or_, first_vector, lambda call: call.builder.or_(*call.operands()), *mixed)
    register(abs, first_vector, lambda call: call.lanewise("fabs", *call.operands()), (VectorType,))


_register_operators()


@operation(lambda value, lanes: VectorType(types.unliteral(value), lanes.literal_value))
def splat(call: Call) -> Any:
    """splat(value, lanes)"""
    return call.operands()[0]


@operation(lambda memory, at, lanes: VectorType(memory.dtype, lanes.literal_value))
def load(call: Call) -> Any:
    """load(memory, at, lanes)"""
    return call.builder.load(call.pointer(0, call.llvm(call.kind)), align=1)


@operation(lambda memory, at, vector: types.void if memory.dtype == vector.element else None)
def store(call: Call) -> None:
    """store(memory, at, vector)"""
    call.builder.store(call.values[2], call.pointer(0, call.llvm(call.kind)), align=1)


@operation(lambda memory, places: VectorType(memory.dtype, places.lanes))
def gather(call: Call) -> Any:
    """gather(pointer, places). It loads lane by lane, which on many CPUs beats their gather instruction."""
    builder, gathered = call.builder, ir.Constant(call.llvm(call.result), ir.Undefined)
    for lane in map(INT32, range(call.result.lanes)):
        place = builder.extract_element(call.values[1], lane)
        gathered = builder.insert_element(gathered, builder.load(builder.gep(call.values[0], [place])), lane)
    return gathered


@operation(lambda element, count: types.CPointer(element.dtype))
def stack(call: Call) -> Any:
    """stack(dtype, count): unset scratch space. LLVM keeps it in registers if every index is a constant."""
    space = cgutils.alloca_once(call.builder, ir.ArrayType(call.llvm(call.result.dtype), call.types[1].literal_value))
    space.align = 64
    return call.builder.bitcast(space, call.llvm(call.result))


@operation(lambda memory, at: types.CPointer(memory.dtype))
def pointer(call: Call) -> Any:
    """pointer(memory, at): indexing it skips the test for negative indices that arrays make."""
    return call.pointer(0, call.llvm(call.result.dtype))


@operation(lambda pointer: types.int64)
def address_of(call: Call) -> Any:
    return call.builder.ptrtoint(call.values[0], ir.IntType(64))


@operation(lambda address, element: types.CPointer(element.dtype))
def pointer_at(call: Call) -> Any:
    """pointer_at(address, dtype)"""
    return call.builder.inttoptr(call.values[0], call.llvm(call.result))


@operation(first_vector)
def where(call: Call) -> Any:
    """where(mask, then, otherwise)"""
    return call.builder.select(call.values[0], *call.operands(1))


@operation(first_vector)
def minimum(call: Call) -> Any:
    return call.lesser(*call.operands())


@operation(first_vector)
def maximum(call: Call) -> Any:
    first, second = call.operands()
    return call.builder.select(call.compare(">", first, second), first, second)


@operation(first_vector)
def multiply_add(call: Call) -> Any:
    """a * b + c, fused where the host can."""
    return call.lanewise("fmuladd", *call.operands())


@operation(first_vector)
def square_root(call: Call) -> Any:
    return call.lanewise("sqrt", *call.operands())


@operation(lambda vector, element: VectorType(element.dtype, vector.lanes))
def convert(call: Call) -> Any:
    """convert(vector, dtype): a float to a narrower one or to the nearest integer, or an integer to a float."""
    value, target = call.values[0], call.llvm(call.result)
    if not call.floating:
        return call.builder.sitofp(value, target)
    if isinstance(call.result.element, types.Float):
        return call.builder.fptrunc(value, target)
    return call.builder.fptosi(call.lanewise("rint", value), target)


@operation(lambda vector, element: VectorType(element.dtype, vector.lanes))
def reinterpret(call: Call) -> Any:
    """reinterpret(vector, dtype): the same bits, in lanes of the same size."""
    return call.builder.bitcast(call.values[0], call.llvm(call.result))


def _reduce(call: Call, combine: Operation) -> Any:
    value = call.values[0]
    while (half := value.type.count // 2) > 0:
        value = combine(call.shuffle(value, value, range(half)), call.shuffle(value, value, range(half, 2 * half)))
    return call.builder.extract_element(value, INT32(0))


@operation(lambda vector: vector.element)
def total(call: Call) -> Any:
    return _reduce(call, call.builder.fadd if call.floating else call.builder.add)


@operation(lambda vector: vector.element)
def least(call: Call) -> Any:
    return _reduce(call, call.lesser)


@operation(lambda mask: types.int64)
def bits(call: Call) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""
    return call.builder.zext(call.builder.bitcast(call.values[0], ir.IntType(call.types[0].lanes)), ir.IntType(64))


@operation(lambda number: types.int64)
def lowest_bit(call: Call) -> Any:
    return call.builder.cttz(call.scalar(0, types.int64), cgutils.true_bit)


@operation(lambda first, second: VectorType(types.int32, LANES))
def pair_products(call: Call) -> Any:
    """Of two vectors of int16 pairs, each pair's dot product: twice the work of a float32 multiply."""
    shorts, result = ir.VectorType(ir.IntType(16), 2 * LANES), call.llvm(call.result)
    first, second = (call.builder.bitcast(value, shorts) for value in call.operands())
    if "+avx2" in _FEATURES:
        name = "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd"
        return call.intrinsic(name, result, first, second)
    widened = ir.VectorType(INT32, 2 * LANES)
    products = call.builder.mul(call.builder.sext(first, widened), call.builder.sext(second, widened))
    return call.builder.add(*(call.shuffle(products, products, range(odd, 2 * LANES, 2)) for odd in (0, 1)))


@operation(lambda vector: VectorType(types.int32, vector.lanes // 2))
def as_pairs(call: Call) -> Any:
    """int32 lanes that fit 16 bits, packed two to a lane."""
    value, lanes = call.values[0], call.kind.lanes
    # Clamping changes nothing, but lets LLVM use the saturating pack instruction.
    for name, limit in (("smin", 32767), ("smax", -32768)):
        value = call.intrinsic(f"llvm.{name}.v{lanes}i32", value.type, value, ir.Constant(value.type, [limit] * lanes))
    return call.builder.bitcast(call.builder.trunc(value, ir.VectorType(ir.IntType(16), lanes)), call.llvm(call.result))
