"""A row of a factor as one value, held in the machine's vector registers.

numba does not vectorise a short loop of constant length; explicit vectors are 5 to 14 times
faster. The width is a constant of each compiled kernel. Where it is no multiple of a vector, the
last vector overlaps its neighbour, so nothing is read beyond the row.
"""

import functools
import operator
from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

from polyad_backends.kernels import jit


class Row(types.Type):  # type: ignore[misc]
    """The numba type of a fixed number of floats, of `size` bytes each."""

    def __init__(self, size: int, width: int) -> None:
        self.size, self.width = size, width
        self.real = {4: types.float32, 8: types.float64}[size]
        self.lanes = min(jit.VECTOR_BYTES // size, width)
        self.offsets = [min(at, width - self.lanes) for at in range(0, width, self.lanes)]
        super().__init__(name=f"Row({size}, {width})")

    @property
    def vector(self) -> Any:
        """The LLVM type of one vector."""
        return ir.VectorType(ir.DoubleType() if self.size == 8 else ir.FloatType(), self.lanes)

    def pointers(self, builder: Any, address: Any) -> list[Any]:
        """Emit a pointer to each vector of the row at an integer address."""
        first = builder.inttoptr(address, self.vector.element.as_pointer())
        entries = (builder.gep(first, [address.type(offset)]) for offset in self.offsets)
        return [builder.bitcast(entry, self.vector.as_pointer()) for entry in entries]


@register_model(Row)
class _RowModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, row: Row) -> None:
        super().__init__(manager, row, ir.ArrayType(row.vector, len(row.offsets)))


def _joined(builder: Any, vectors: Iterable[Any]) -> Any:
    return cgutils.pack_array(builder, list(vectors))


@intrinsic(prefer_literal=True)
def zeros(_typing: Any, size: Any, width: Any) -> Any:
    """Return a row of zeros, given as constants the bytes of an entry and their number."""
    row = Row(size.literal_value, width.literal_value)
    return row(size, width), lambda context, *_: context.get_value_type(row)(None)


@intrinsic
def load(_typing: Any, like: Any, address: Any) -> Any:
    """Return the row at an address."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        pointers = like.pointers(builder, arguments[1])
        return _joined(builder, (builder.load(each, align=like.size) for each in pointers))

    return like(like, types.intp), emit


@intrinsic
def store(_typing: Any, row: Any, address: Any) -> Any:
    """Write a row to an address."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        for at, pointer in enumerate(row.pointers(builder, arguments[1])):
            builder.store(builder.extract_value(arguments[0], at), pointer, align=row.size)

    return types.void(row, types.intp), emit


@intrinsic
def entries(_typing: Any, like: Any, address: Any) -> Any:
    """Return an integer address as a pointer to numbers in the precision of a row."""
    kind = types.CPointer(like.real)

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[1], context.get_value_type(kind))

    return kind(like, types.intp), emit


@intrinsic
def load_index(_typing: Any, address: Any, position: Any) -> Any:
    """Return an element of an array of 32-bit indices. A negative one comes out large."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = builder.inttoptr(arguments[0], ir.IntType(32).as_pointer())
        return builder.zext(builder.load(builder.gep(first, [arguments[1]])), arguments[0].type)

    return types.intp(types.intp, types.intp), emit


@intrinsic
def prefetch(_typing: Any, like: Any, address: Any) -> Any:
    """Ask for the cache lines of the row at an address, which need not be valid."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        last = like.width * like.size - 1
        for offset in (*range(0, last, 64), last):
            jit.emit_prefetch(builder, builder.add(arguments[1], arguments[1].type(offset)))

    return types.void(like, types.intp), emit


@intrinsic
def total(_typing: Any, row: Any) -> Any:
    """Return the sum of a row's entries."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        *vectors, last = cgutils.unpack_tuple(builder, arguments[0])
        own = [lane >= -row.width % row.lanes for lane in range(row.lanes)]
        last = builder.select(ir.VectorType(ir.IntType(1), row.lanes)(own), last, row.vector(None))
        real, name = row.vector.element, f"llvm.vector.reduce.fadd.v{row.lanes}f{8 * row.size}"
        signature = ir.FunctionType(real, [real, row.vector])
        function = cgutils.get_or_insert_function(builder.module, signature, name)
        vector = functools.reduce(builder.fadd, vectors, last)
        return builder.call(function, [real(-0.0), vector], fastmath=("reassoc", "nsz"))

    return row.real(row), emit


def _fused(instruction: str) -> Any:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


def _define(function: Any, combine: Any) -> None:
    """Define an operator of a row with a row or a number."""

    @intrinsic
    def apply(_typing: Any, row: Any, other: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            firsts = cgutils.unpack_tuple(builder, arguments[0])
            if other == row:
                seconds = cgutils.unpack_tuple(builder, arguments[1])
            else:
                seconds = [jit.emit_splat(builder, arguments[1], row.vector)] * len(firsts)
            return _joined(builder, map(functools.partial(combine, builder), firsts, seconds))

        return row(row, row if other == row else row.real), emit

    @overload(function)
    def _(row, other):  # type: ignore[no-untyped-def]
        return (lambda row, other: apply(row, other)) if isinstance(row, Row) else None


_define(operator.add, _fused("fadd"))
_define(operator.sub, _fused("fsub"))
_define(operator.mul, _fused("fmul"))
_define(max, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a))
