"""How an operation that is written in LLVM's terms becomes a function that compiled code can call."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

Operation = Callable[..., Any]
INT32 = ir.IntType(32)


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
        """The arguments from `first` on, each as a vector."""
        return [
            self.values[at] if isinstance(self.types[at], VectorType) else self._repeated(at)
            for at in range(first, len(self.values))
        ]

    def pointer(self, position: int, pointee: Any, skip: Any = None) -> Any:
        """The memory at `position`, advanced by the index that follows it."""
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

    def _repeated(self, position: int) -> Any:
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
