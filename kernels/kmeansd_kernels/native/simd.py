"""Explicit SIMD vectors for compiled code.

A vector has any number of lanes, and LLVM splits it over the CPU's registers. Operators work lane by lane, and a
scalar operand is repeated in every lane. Memory is an array or a pointer, indexed as if flat, with no checks.

Each operation is a function that emits LLVM code. Its docstring shows how compiled code calls it.
"""

import operator
import platform
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.target import FEATURES

Vector = Any
Single = Any  # a float32 scalar, which a Python float beside it would widen
Memory = Any
Operation = Callable[..., Any]
INT32 = ir.IntType(32)

LANES = 16 if "+avx512bw" in FEATURES else 8  # of 32 bits; NEON and SSE use a pair of registers
HAS_VNNI = ("+avx512vnni" if LANES == 16 else "+avxvnni") in FEATURES  # integer dot products in one instruction
HAS_HALF_FLOATS = "+f16c" in FEATURES or platform.machine() in ("aarch64", "arm64")


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"{element}x{lanes}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), kind.lanes))


class Call:
    """One use of an operation, while its code is being emitted."""

    def __init__(self, context: Any, builder: Any, call_signature: Any, values: Sequence[Any]) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.types, self.result = call_signature.args, call_signature.return_type
        self.kind = first_vector(*self.types, self.result)

    @property
    def floating(self) -> bool:
        return isinstance(self.kind.element, types.Float)

    def llvm(self, kind: Any) -> Any:
        return self.context.get_value_type(kind)

    def scalar(self, position: int, kind: Any) -> Any:
        return self.context.cast(self.builder, self.values[position], self.types[position], kind)

    def operands(self, first: int = 0) -> list[Any]:
        """Return the arguments from `first` on, each as a vector."""
        return [
            self.values[at] if isinstance(self.types[at], VectorType) else self._repeat(at)
            for at in range(first, len(self.values))
        ]

    def pointer(self, position: int, pointee: Any, skip: Any = None) -> Any:
        """Return the memory at `position`, advanced by the index that follows it."""
        memory, base = self.types[position], self.values[position]
        if isinstance(memory, types.Array):
            base = self.context.make_array(memory)(self.context, self.builder, base).data
        index = self.scalar(position + 1, types.intp)
        element = self.builder.gep(base, [index if skip is None else self.builder.add(index, skip)], inbounds=True)
        return self.builder.bitcast(element, pointee.as_pointer())

    def shuffle(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes)))

    def intrinsic(self, name: str, result: Any, *arguments: Any) -> Any:
        function_type = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, function_type, name), arguments)

    def lanewise(self, name: str, *arguments: Any) -> Any:
        suffix = f"v{self.kind.lanes}f{self.kind.element.bitwidth}"
        return self.intrinsic(f"llvm.{name}.{suffix}", arguments[0].type, *arguments)

    def compare(self, relation: str, first: Any, second: Any) -> Any:
        return (self.builder.fcmp_ordered if self.floating else self.builder.icmp_signed)(relation, first, second)

    def lesser(self, first: Any, second: Any) -> Any:
        return self.builder.select(self.compare("<", first, second), first, second)

    def _repeat(self, position: int) -> Any:
        empty = ir.Constant(self.llvm(self.kind), ir.Undefined)
        first = self.builder.insert_element(empty, self.scalar(position, self.kind.element), INT32(0))
        return self.shuffle(first, empty, [0] * self.kind.lanes)


def first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, VectorType) and kind.element != types.boolean), None)


def register(name: Any, result: Operation, emit: Callable[[Call], Any], *patterns: tuple[Any, ...]) -> None:
    class Template(AbstractTemplate):  # type: ignore[misc]
        key = name
        prefer_literal = True

        def generic(self, arguments: Sequence[Any], _: Any) -> Any:
            kind = result(*arguments)
            return None if kind is None else signature(kind, *arguments)

    def lower(context: Any, *call: Any) -> Any:
        value = emit(Call(context, *call))
        return context.get_dummy_value() if value is None else value

    infer_global(name, types.Function(Template))
    for pattern in patterns:
        lower_builtin(name, *pattern)(lower)


def operation(result: Operation) -> Callable[[Callable[[Call], Any]], Operation]:
    """Make an emitter callable from compiled code. `result` maps the argument types to the result's."""

    def decorate(emit: Callable[[Call], Any]) -> Operation:
        register(emit, result, emit, (types.VarArg(types.Any),))
        return emit

    return decorate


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


@operation(lambda memory, lanes: VectorType(memory.dtype, lanes.literal_value))
def zeros(call: Call) -> Any:
    """zeros(memory, lanes): of the memory's dtype."""
    return ir.Constant(call.llvm(call.kind), None)


@operation(lambda memory, at, lanes: VectorType(memory.dtype, lanes.literal_value))
def load(call: Call) -> Any:
    """load(memory, at, lanes)"""
    return call.builder.load(call.pointer(0, call.llvm(call.kind)), align=1)


@operation(lambda memory, at, vector: types.void if memory.dtype == vector.element else None)
def store(call: Call) -> None:
    """store(memory, at, vector)"""
    call.builder.store(call.values[2], call.pointer(0, call.llvm(call.kind)), align=1)


@operation(lambda memory, indices: VectorType(memory.dtype, indices.lanes))
def gather(call: Call) -> Any:
    """gather(pointer, indices). It loads lane by lane, which on many CPUs beats their gather instruction."""
    builder, gathered = call.builder, ir.Constant(call.llvm(call.result), ir.Undefined)
    for lane in map(INT32, range(call.result.lanes)):
        index = builder.extract_element(call.values[1], lane)
        gathered = builder.insert_element(gathered, builder.load(builder.gep(call.values[0], [index])), lane)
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
    """multiply_add(a, b, c): a * b + c, fused where the CPU can."""
    return call.lanewise("fmuladd", *call.operands())


@operation(first_vector)
def square_root(call: Call) -> Any:
    return call.lanewise("sqrt", *call.operands())


@operation(lambda vector, element: VectorType(element.dtype, vector.lanes))
def convert(call: Call) -> Any:
    """convert(vector, dtype): a float to another width or to the nearest integer, or an integer to a float."""
    value, target = call.values[0], call.llvm(call.result)
    if not call.floating:
        return call.builder.sitofp(value, target)
    if isinstance(call.result.element, types.Float):
        wider = call.result.element.bitwidth > call.kind.element.bitwidth
        return (call.builder.fpext if wider else call.builder.fptrunc)(value, target)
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
    """bits(mask): an integer, with lane 0 in the lowest bit."""
    return call.builder.zext(call.builder.bitcast(call.values[0], ir.IntType(call.types[0].lanes)), ir.IntType(64))


@operation(lambda number: types.int64)
def lowest_bit(call: Call) -> Any:
    return call.builder.cttz(call.scalar(0, types.int64), cgutils.true_bit)


@inline
def first_bits(count: int) -> int:
    return (1 << count) - 1 if count < 64 else -1


@inline
def list_bits(mask: int, first: int, listed: Memory, n_listed: int) -> int:
    """Append `first` plus the position of each set bit, and return the list's new length.

    Testing 64 rows and then listing them beats doing both in one loop, where each load waits for the last store.
    """
    while mask:
        listed[n_listed] = first + lowest_bit(mask)
        n_listed += 1
        mask &= mask - 1
    return n_listed


def _multiply_pairs(call: Call, first: Any, second: Any) -> Any:
    first, second = (call.builder.bitcast(each, ir.VectorType(ir.IntType(16), 2 * LANES)) for each in (first, second))
    if "+avx2" in FEATURES:
        name = "llvm.x86.avx512.pmaddw.d.512" if LANES == 16 else "llvm.x86.avx2.pmadd.wd"
        return call.intrinsic(name, call.llvm(call.result), first, second)
    widened = ir.VectorType(INT32, 2 * LANES)
    return _add_runs(call, call.builder.mul(call.builder.sext(first, widened), call.builder.sext(second, widened)))


def _add_runs(call: Call, products: Any) -> Any:
    """Add up neighbouring lanes until LANES are left."""
    while (count := products.type.count) > LANES:
        products = call.builder.add(*(call.shuffle(products, products, range(odd, count, 2)) for odd in (0, 1)))
    return products


@operation(lambda first, second: VectorType(types.int32, LANES))
def pair_products(call: Call) -> Any:
    """pair_products(first, second): each lane's dot product of two int16s, in one instruction."""
    return _multiply_pairs(call, *call.operands())


@operation(lambda sums, first, second: VectorType(types.int32, LANES))
def add_pair_products(call: Call) -> Any:
    """add_pair_products(sums, first, second): sums + pair_products(first, second), fused where the CPU can."""
    sums, first, second = call.operands()
    if HAS_VNNI:
        return call.intrinsic(f"llvm.x86.avx512.vpdpwssd.{32 * LANES}", sums.type, sums, first, second)
    return call.builder.add(sums, _multiply_pairs(call, first, second))


@operation(lambda sums, unsigned, signed: VectorType(types.int32, LANES))
def add_quad_products(call: Call) -> Any:
    """add_quad_products(sums, unsigned, signed): add each lane's dot product of four uint8s with four int8s.

    It is quick only with VNNI.
    """
    builder, (sums, unsigned, signed) = call.builder, call.operands()
    if HAS_VNNI:
        return call.intrinsic(f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", sums.type, sums, unsigned, signed)
    narrow, widened = ir.VectorType(ir.IntType(8), 4 * LANES), ir.VectorType(INT32, 4 * LANES)
    first = builder.zext(builder.bitcast(unsigned, narrow), widened)
    second = builder.sext(builder.bitcast(signed, narrow), widened)
    return builder.add(sums, _add_runs(call, builder.mul(first, second)))


@operation(lambda vector: VectorType(types.int32, vector.lanes // 2))
def as_pairs(call: Call) -> Any:
    """as_pairs(vector): int32 lanes that fit 16 bits, packed two to a lane."""
    value, lanes = call.values[0], call.kind.lanes
    # Clamping changes nothing, but lets LLVM use the saturating pack instruction.
    for name, limit in (("smin", 32767), ("smax", -32768)):
        value = call.intrinsic(f"llvm.{name}.v{lanes}i32", value.type, value, ir.Constant(value.type, [limit] * lanes))
    return call.builder.bitcast(call.builder.trunc(value, ir.VectorType(ir.IntType(16), lanes)), call.llvm(call.result))


# Operations on eight vectors at once, held one after another in memory.

_INDEX = ir.IntType(64)
# The two shuffles of each round. They are the ones that AVX does in a single instruction.
_INTERLEAVE = (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)
_PAIRS = (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)
_HALVES = (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)


def _load_rows(call: Call, lanes: int) -> list[Any]:
    row = ir.VectorType(call.llvm(call.types[0].dtype), lanes)
    return [call.builder.load(call.pointer(0, row, _INDEX(lanes * index)), align=1) for index in range(8)]


@operation(lambda source, at, target, start, stride: types.void)
def transpose(call: Call) -> None:
    """transpose(source, at, target, start, stride): column j of an 8 × 8 square goes to target[start + j * stride]."""
    rows = _load_rows(call, 8)
    rows = [call.shuffle(rows[at], rows[at + 1], lanes) for at in (0, 2, 4, 6) for lanes in _INTERLEAVE]
    rows = [call.shuffle(rows[at], rows[at + 2], lanes) for at in (0, 1, 4, 5) for lanes in _PAIRS]
    columns = [call.shuffle(rows[at], rows[at + 4], lanes) for lanes in _HALVES for at in range(4)]
    for index, column in enumerate(columns):
        skip = call.builder.mul(call.scalar(4, types.intp), _INDEX(index))
        call.builder.store(column, call.pointer(2, column.type, skip), align=1)


@operation(lambda source, at, lanes: VectorType(source.dtype, 8))
def row_minima(call: Call) -> Any:
    """row_minima(source, at, lanes): the least of each of eight rows of 8 or 16 lanes."""
    rows = _load_rows(call, call.types[2].literal_value)
    if rows[0].type.count == 16:
        rows = [call.lesser(call.shuffle(row, row, range(8)), call.shuffle(row, row, range(8, 16))) for row in rows]
    for shuffles in (_INTERLEAVE, _PAIRS, _HALVES):
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [call.lesser(*(call.shuffle(*pair, lanes) for lanes in shuffles)) for pair in pairs]
    return rows[0]
