"""One tile of a matrix product, summed in vector registers."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from polyad_backends.kernels import jit
from polyad_backends.kernels.jit import VECTOR_BYTES

# (rows, vectors). Each fits, with its operands, in sixteen registers.
SHAPES = ((6, 2), (5, 2), (4, 3), (3, 3), (6, 1))


def _vector_at(builder: Any, address: Any, index: int, vector: Any) -> Any:
    shifted = builder.add(address, address.type(index * VECTOR_BYTES))
    return builder.inttoptr(shifted, vector.as_pointer())


def _emit_tile(builder: Any, real: Any, size: int, shape: tuple[int, int], arguments: Any) -> None:
    a, a_row, a_step, last_row, b, b_step, c, c_row, depth, fresh, ahead, ahead_step = arguments
    rows, vectors = shape
    vector = ir.VectorType(real, VECTOR_BYTES // size)
    integer = a.type

    def moved(address: Any, count: Any, stride: Any) -> Any:
        return builder.add(address, builder.mul(count, stride))

    # Rows past the edge repeat the last one; their sums land in the buffer's margin.
    clamped = [
        builder.select(builder.icmp_signed("<", i, last_row), i, last_row)
        for i in map(integer, range(rows))
    ]
    sources = [builder.inttoptr(moved(a, i, a_row), cgutils.voidptr_t) for i in clamped]
    cells = [(i, j) for i in range(rows) for j in range(vectors)]
    targets = {
        (i, j): _vector_at(builder, moved(c, integer(i), c_row), j, vector) for i, j in cells
    }
    sums = {cell: cgutils.alloca_once(builder, vector) for cell in cells}
    with builder.if_else(builder.icmp_signed("!=", fresh, integer(0))) as (starting, resuming):
        with starting:
            for cell in cells:
                builder.store(vector(None), sums[cell])
        with resuming:
            for cell in cells:
                builder.store(builder.load(targets[cell], align=size), sums[cell])
    with cgutils.for_range(builder, depth) as loop:
        jit.emit_prefetch(builder, moved(ahead, loop.index, ahead_step))
        row = moved(b, loop.index, b_step)
        loaded = [
            builder.load(_vector_at(builder, row, j, vector), align=size) for j in range(vectors)
        ]
        offset = builder.mul(loop.index, a_step)
        for i, source in enumerate(sources):
            entry = builder.bitcast(builder.gep(source, [offset]), real.as_pointer())
            scalar = jit.emit_splat(builder, builder.load(entry), vector)
            for j in range(vectors):
                total = jit.emit_multiply_add(builder, scalar, loaded[j], builder.load(sums[i, j]))
                builder.store(total, sums[i, j])
    for cell in cells:
        builder.store(builder.load(sums[cell]), targets[cell], align=size)


@intrinsic
def tile(_typing: Any, like: Any, shape: Any, addresses: Any) -> Any:
    """Add ``a @ b`` to a tile of ``SHAPES[shape]``, and prefetch a stretch of memory meanwhile.

    Addresses and strides are in bytes, and `like` gives the precision.
    """

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        real = context.get_value_type(like)
        values = cgutils.unpack_tuple(builder, arguments[2])
        for index, candidate in enumerate(SHAPES):
            chosen = builder.icmp_signed("==", arguments[1], arguments[1].type(index))
            with builder.if_then(chosen):
                _emit_tile(builder, real, like.bitwidth // 8, candidate, values)

    return types.void(like, types.intp, types.UniTuple(types.intp, 12)), emit
