// First stage of the sparse MTTKRP and of the Gram matrices by row. Entries are sorted by row.
// A thread sums one LEFT_TILE x RIGHT_TILE tile over a run of RUN_LENGTH entries. The sum for
// (run, row) goes to slot run + row, which is unique because both increase along the entries.

template <int N> struct __align__(N * sizeof(REAL) > 16 ? 16 : N * sizeof(REAL)) Pack {
    REAL v[N];
};

template <int N, int RANK>
__device__ inline void multiply_by_row(
    Pack<N>& product, const REAL* factor, long long row, int column
) {
    const Pack<N> pack = *reinterpret_cast<const Pack<N>*>(factor + row * RANK + column);
    for (int i = 0; i < N; ++i) product.v[i] *= pack.v[i];
}

extern "C" __global__ void sum_runs(
    long long run_count, int entry_count, int row_count, const OFFSET* __restrict__ row_offsets,
    const REAL* __restrict__ values, OPERAND_PARAMETERS, REAL* __restrict__ partials
) {
    constexpr int RIGHT_TILES = RIGHT_RANK / RIGHT_TILE;
    constexpr int TILES = LEFT_RANK / LEFT_TILE * RIGHT_TILES;
    const long long thread = get_thread_index(), run = thread / TILES;
    if (run >= run_count) return;
    const int left_column = thread % TILES / RIGHT_TILES * LEFT_TILE;
    const int right_column = thread % RIGHT_TILES * RIGHT_TILE;
    const int run_stop = min((long long)entry_count, (run + 1) * RUN_LENGTH);
    for (int entry = run * RUN_LENGTH, row = 0; entry < run_stop; ++row) {
        if (row_offsets[row + 1] <= entry)
            for (int upper = row_count; upper - row > 1;) {
                const int middle = row + (upper - row) / 2;
                if (row_offsets[middle] <= entry) row = middle; else upper = middle;
            }
        const int row_stop = min(run_stop, (int)row_offsets[row + 1]);
        REAL sum[LEFT_TILE][RIGHT_TILE] = {};
        #pragma unroll 4
        for (; entry < row_stop; ++entry) {
            Pack<LEFT_TILE> left;
            Pack<RIGHT_TILE> right;
            for (int i = 0; i < LEFT_TILE; ++i) left.v[i] = values[entry];
            for (int j = 0; j < RIGHT_TILE; ++j) right.v[j] = 1;
            MULTIPLY_OPERANDS
            for (int i = 0; i < LEFT_TILE; ++i)
                for (int j = 0; j < RIGHT_TILE; ++j) sum[i][j] += left.v[i] * right.v[j];
        }
        REAL* slot = partials + (run + row) * (LEFT_RANK * RIGHT_RANK);
        for (int i = 0; i < LEFT_TILE; ++i)
            for (int j = 0; j < RIGHT_TILE; ++j)
                slot[(left_column + i) * RIGHT_RANK + right_column + j] = sum[i][j];
    }
}
