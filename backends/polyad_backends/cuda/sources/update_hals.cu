// Non-negative HALS passes. A warp holds one factor row and its residual in registers.
// Each run of rows_per_gram consecutive rows shares a Gram matrix and its step sizes.
extern "C" __global__ void update_hals(
    long long row_count, int pass_count, int rows_per_gram, const REAL* __restrict__ grams,
    const REAL* __restrict__ step_sizes, const REAL* __restrict__ rhs,
    const REAL* __restrict__ factor, REAL* __restrict__ out
) {
    constexpr int TILE = (RANK + 31) / 32;
    const long long row = get_thread_index() / 32;
    const int lane = threadIdx.x % 32;
    if (row >= row_count) return;
    const long long gram_index = row / rows_per_gram;
    const REAL* gram = grams + gram_index * RANK * RANK;
    REAL value[TILE] = {}, residual[TILE] = {}, step_size[TILE] = {};
    #pragma unroll
    for (int t = 0; t < TILE; ++t) {
        const int column = 32 * t + lane;
        if (column >= RANK) continue;
        value[t] = factor[row * RANK + column];
        step_size[t] = step_sizes[gram_index * RANK + column];
        residual[t] = rhs[row * RANK + column];
        for (int k = 0; k < RANK; ++k)
            residual[t] -= factor[row * RANK + k] * gram[k * RANK + column];
    }
    for (int pass = 0; pass < pass_count; ++pass)
        #pragma unroll
        for (int t = 0; t < TILE; ++t)
            #pragma unroll 4
            for (int owner = 0; owner < min(32, RANK - 32 * t); ++owner) {
                const REAL unclipped = value[t] + residual[t] * step_size[t];
                const REAL updated = unclipped < 0 ? 0 : unclipped;  // Unlike max, this keeps NaN.
                const REAL change = __shfl_sync(~0u, updated - value[t], owner);
                if (lane == owner) value[t] = updated;
                #pragma unroll
                for (int u = 0; u < TILE; ++u)
                    if (32 * u + lane < RANK)
                        residual[u] -= change * gram[(32 * t + owner) * RANK + 32 * u + lane];
            }
    #pragma unroll
    for (int t = 0; t < TILE; ++t)
        if (32 * t + lane < RANK) out[row * RANK + 32 * t + lane] = value[t];
}
