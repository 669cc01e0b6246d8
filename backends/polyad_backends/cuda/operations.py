"""One function for each operation that has a kernel: its macros, geometry and output shape."""

import math
from collections.abc import Sequence

from polyad.backend import Array, Picks, backend_of
from polyad_backends.cuda.launcher import Launcher
from polyad_backends.cuda.runtime import Kernel, Launch

WARP_SIZE = 32
BLOCK_SIZE = 128

# The limits below follow from the registers and shared memory of one block.
MAX_INVERSE_SIZE = 128
MAX_HALS_RANK = 256
MAX_JACOBI_SIZE = 64
MAX_QR_COLUMNS = 128

_RUN_LENGTH = 128  # Within 10% of the best of 32, 128 and 512 at ranks 16 to 64.
_MAX_PARTIAL_ENTRIES = 2**27  # Longer runs keep the partial sums of high ranks below this.
_GROUP_SIZE = 64
_SQUARES_CHUNK_SIZE = 4096
_JACOBI_LANES = 8


def _specialize(name: str, like: Array, **macros: int | str) -> Kernel:
    real_type = {4: "float", 8: "double"}[like.dtype.itemsize]
    return Kernel(name, (("REAL", real_type), *macros.items()))


def _get_index_type(indices: Array) -> str:
    return "long long" if indices.dtype.itemsize == 8 else "int"


def _declare_operands(columns: Sequence[Array]) -> str:
    return ",".join(
        f"const {_get_index_type(column)}* __restrict__ index{k},const REAL* __restrict__ factor{k}"
        for k, column in enumerate(columns)
    )


def _interleave(picks: Picks) -> list[Array]:
    return [array for pair in zip(*picks, strict=True) for array in pair]


def _choose_tile(rank: int, limit: int) -> int:
    return max(size for size in (1, 2, 4) if rank % size == 0 and size <= limit)


def sum_outer_products(
    launcher: Launcher, row_offsets: Array, values: Array, left: Picks, right: Picks
) -> Array:
    """Return `Backend.row_outers`. Without `left` factors, the middle axis has length one."""
    entry_count = values.shape[0]
    row_count = row_offsets.shape[0] - 1
    left_rank = left.factors[0].shape[1] if left.factors else 1
    right_rank = right.factors[0].shape[1]
    tile_limit = 4 if left.factors else 16 // values.dtype.itemsize
    left_tile = _choose_tile(left_rank, tile_limit)
    right_tile = _choose_tile(right_rank, tile_limit)
    width = left_rank * right_rank
    run_length = _RUN_LENGTH
    while entry_count // run_length * width > _MAX_PARTIAL_ENTRIES:
        run_length *= 2
    run_count = -(-entry_count // run_length)
    group_count = -(-(run_count + row_count) // _GROUP_SIZE)
    offset_type = _get_index_type(row_offsets)
    sides = ["left"] * len(left.factors) + ["right"] * len(right.factors)
    kernel = _specialize(
        "sum_runs",
        values,
        OFFSET=offset_type,
        LEFT_RANK=left_rank,
        RIGHT_RANK=right_rank,
        LEFT_TILE=left_tile,
        RIGHT_TILE=right_tile,
        RUN_LENGTH=run_length,
        OPERAND_PARAMETERS=_declare_operands([*left.columns, *right.columns]),
        MULTIPLY_OPERANDS="".join(
            f"multiply_by_row<{side.upper()}_TILE,{side.upper()}_RANK>"
            f"({side},factor{k},index{k}[entry],{side}_column);"
            for k, side in enumerate(sides)
        ),
    )
    tile_count = width // (left_tile * right_tile)
    partials = launcher.launch(
        Launch(kernel, run_count, tile_count, BLOCK_SIZE, (entry_count, row_count)),
        [row_offsets, values, *_interleave(left), *_interleave(right)],
        (group_count * _GROUP_SIZE, width),
    )
    kernel = _specialize("sum_groups", values, GROUP_SIZE=_GROUP_SIZE)
    groups = launcher.launch(
        Launch(kernel, group_count, width, BLOCK_SIZE, (width,)), [partials], (group_count, width)
    )
    kernel = _specialize("sum_rows", values, OFFSET=offset_type, GROUP_SIZE=_GROUP_SIZE)
    return launcher.launch(
        Launch(kernel, row_count, width, BLOCK_SIZE, (width, run_length)),
        [row_offsets, partials, groups],
        (row_count, left_rank, right_rank),
    )


def compute_mttkrp(launcher: Launcher, row_offsets: Array, values: Array, picks: Picks) -> Array:
    """Return `Backend.row_sums`."""
    return sum_outer_products(launcher, row_offsets, values, Picks((), ()), picks)[:, 0, :]


def evaluate_entries(
    launcher: Launcher, columns: Sequence[Array], factors: Sequence[Array]
) -> Array:
    """Return `Backend.entry_values`."""
    entry_count = columns[0].shape[0]
    rank = factors[0].shape[1]
    lane_count = min(2 ** max((rank - 1).bit_length() - 2, 0), 16)
    terms = (f"factor{k}[(long long)index{k}[entry]*RANK+column]" for k in range(len(factors)))
    kernel = _specialize(
        "evaluate_entries",
        factors[0],
        RANK=rank,
        LANES=lane_count,
        OPERAND_PARAMETERS=_declare_operands(columns),
        ENTRY_PRODUCT="*".join(terms),
    )
    launch = Launch(kernel, entry_count, lane_count, 2 * BLOCK_SIZE)
    return launcher.launch(launch, _interleave(Picks(columns, factors)), (entry_count,))


def sum_few_segments(launcher: Launcher, terms: Array, rows: Array, *, size: int) -> Array:
    """Return `Backend.segment_sum`, at a cost of `size` times the size of `terms`."""
    term_count, width = terms.shape
    kernel = _specialize("sum_segments", terms, INDEX=_get_index_type(rows))
    launch = Launch(kernel, size * width, WARP_SIZE, BLOCK_SIZE, (term_count, width))
    return launcher.launch(launch, [rows, terms], (size, width))


def sum_sorted_segments(launcher: Launcher, terms: Array, rows: Array, *, size: int) -> Array:
    """Return `Backend.segment_sum`, as an MTTKRP of the terms sorted by row."""
    backend = backend_of(terms)
    xp = backend.xp
    order = xp.argsort(rows, stable=True)
    all_rows = xp.arange(size + 1, dtype=rows.dtype, device=backend.device(rows))
    row_offsets = xp.searchsorted(xp.take(rows, order), all_rows)
    return compute_mttkrp(launcher, row_offsets, xp.ones_like(terms[:, 0]), Picks([order], [terms]))


def sum_squares(launcher: Launcher, array: Array) -> Array:
    """Return `Backend.sum_squares`."""
    chunk_count, last_index = divmod(math.prod(array.shape) - 1, _SQUARES_CHUNK_SIZE)
    kernel = _specialize("sum_squares", array, CHUNK_SIZE=_SQUARES_CHUNK_SIZE)
    launch = Launch(kernel, chunk_count + 1, WARP_SIZE, BLOCK_SIZE, (last_index + 1,))
    return backend_of(array).xp.sum(launcher.launch(launch, [array], (chunk_count + 1,)))


def update_hals(
    launcher: Launcher, gram: Array, step_sizes: Array, rhs: Array, block: Array, *, pass_count: int
) -> Array:
    """Return `Backend.clipped_sweeps`."""
    row_count = math.prod(block.shape[:-1])
    rows_per_gram = row_count // math.prod(gram.shape[:-2])
    kernel = _specialize("update_hals", block, RANK=block.shape[-1])
    integers = (pass_count, rows_per_gram)
    launch = Launch(kernel, row_count, WARP_SIZE, BLOCK_SIZE, integers, is_batchable=True)
    return launcher.launch(launch, [gram, step_sizes, rhs, block], tuple(block.shape))


def _launch_by_matrix(
    launcher: Launcher,
    kernel: Kernel,
    matrices: Array,
    *,
    block_size: int,
    integers: tuple[int, ...],
    matrix_shape: tuple[int, int],
) -> Array:
    """Run one block for each matrix, which writes an output of `matrix_shape`."""
    batch_shape = matrices.shape[:-2]
    count = math.prod(batch_shape)
    launch = Launch(kernel, count, block_size, block_size, integers, is_batchable=True)
    return launcher.launch(launch, [matrices], (*batch_shape, *matrix_shape))


def invert_matrices(launcher: Launcher, matrices: Array) -> Array:
    """Return `Backend.inverse`."""
    size = matrices.shape[-1]
    # Smaller blocks keep more matrices of a large batch resident at once.
    is_large_batch = math.prod(matrices.shape[:-2]) > 256 and size <= 32
    side = min(size, 8 if is_large_batch else 16)
    kernel = _specialize("invert_matrices", matrices, RANK=size, SIDE=side)
    return _launch_by_matrix(
        launcher, kernel, matrices, block_size=side * side, integers=(), matrix_shape=(size, size)
    )


def compute_qr(
    launcher: Launcher, matrices: Array, *, complete: bool = False
) -> tuple[Array, Array]:
    """Return `Backend.compute_qr`."""
    row_count, column_count = matrices.shape[-2:]
    basis_count = row_count if complete else min(row_count, column_count)
    columns = _launch_by_matrix(
        launcher,
        _specialize("factorize_qr", matrices, MAX_COLUMNS=MAX_QR_COLUMNS),
        matrices,
        block_size=WARP_SIZE * min(max(column_count, basis_count), 32),
        integers=(row_count, column_count, basis_count),
        matrix_shape=(column_count + basis_count, row_count),
    )
    return columns[..., column_count:, :].mT, columns[..., :column_count, :basis_count].mT


def _orthogonalize_rows(launcher: Launcher, matrices: Array) -> tuple[Array, Array]:
    """Return the left singular vectors and descending singular values of square matrices."""
    size = matrices.shape[-1]
    capacity = max(1 << (size - 1).bit_length(), _JACOBI_LANES)
    output = _launch_by_matrix(
        launcher,
        _specialize("orthogonalize_rows", matrices, CAPACITY=capacity, LANES=_JACOBI_LANES),
        matrices,
        block_size=capacity // 2 * _JACOBI_LANES,
        integers=(size,),
        matrix_shape=(size + 1, size),
    )
    return output[..., :size, :].mT, output[..., size, :]


def compute_eigh(launcher: Launcher, grams: Array) -> tuple[Array, Array]:
    """Return `Backend.compute_eigh`. A semidefinite matrix's SVD is its eigendecomposition."""
    vectors, values = _orthogonalize_rows(launcher, grams)
    return values, vectors


def compute_svd(launcher: Launcher, matrices: Array) -> tuple[Array, Array, Array]:
    """Return `Backend.compute_svd`, by Jacobi rotations of the triangular factor."""
    if matrices.shape[-2] < matrices.shape[-1]:
        left, values, right = compute_svd(launcher, matrices.mT)
        return right.mT, values, left.mT
    backend = backend_of(matrices)
    xp = backend.xp
    basis, square = None, matrices
    if matrices.shape[-2] > matrices.shape[-1]:
        basis, square = backend.compute_qr(matrices)
    left, values = _orthogonalize_rows(launcher, square)
    # Autocast and TF32 would lower the precision of these products.
    with backend.settings(matrices):
        scaled_right = square.mT @ left
        left = left if basis is None else basis @ left
    # Unlike a division by the singular values, QR gives orthonormal right vectors at any rank.
    right, triangle = compute_qr(launcher, scaled_right)
    right = xp.where(xp.linalg.diagonal(triangle)[..., None, :] < 0, -right, right)
    return left, values, right.mT
