// One-sided Jacobi SVD (Hestenes, 1958) of square matrices with a size of at most CAPACITY.
// A block takes one matrix, and LANES threads rotate one pair of its rows until all are
// orthogonal. The product of the rotations holds the left singular vectors, which are therefore
// orthonormal at any rank. A matrix's output has those vectors as rows, and then a row of
// singular values, in descending order.

constexpr int MAX_SWEEPS = 60;  // Convergence is quadratic, and takes about ten.

__device__ inline void rotate_rows(REAL* first, REAL* second, REAL cosine, REAL sine, int size) {
    REAL x[CAPACITY / LANES], y[CAPACITY / LANES];
    #pragma unroll
    for (int t = 0, i = threadIdx.x % LANES; t < CAPACITY / LANES; ++t, i += LANES)
        if (i < size) x[t] = first[i], y[t] = second[i];
    #pragma unroll
    for (int t = 0, i = threadIdx.x % LANES; t < CAPACITY / LANES; ++t, i += LANES)
        if (i < size) {
            first[i] = cosine * x[t] - sine * y[t];
            second[i] = sine * x[t] + cosine * y[t];
        }
}

extern "C" __global__ void __launch_bounds__(CAPACITY / 2 * LANES) orthogonalize_rows(
    long long matrix_count, int size, const REAL* __restrict__ matrices, REAL* out
) {
    __shared__ REAL rows[CAPACITY][CAPACITY + LANES], values[CAPACITY], lengths[CAPACITY];
    __shared__ int positions[CAPACITY];
    const REAL* matrix = matrices + (long long)blockIdx.x * size * size;
    REAL* vectors = out + (long long)blockIdx.x * (size + 1) * size;
    const REAL scale = find_scale(matrix, size * size, 1);
    for (int i = threadIdx.x; i < size * size; i += blockDim.x) {
        rows[i / size][i % size] = matrix[i] / scale;
        vectors[i] = i / size == i % size;
    }
    __syncthreads();
    // Round-robin ordering: the rounds of a sweep pair every row with every other row once.
    const int round_count = size - 1 + size % 2, pair = threadIdx.x / LANES;
    const REAL squared_tolerance = max(size, 4) * EPSILON * EPSILON;
    bool is_converged = false;
    for (int sweep = 0; sweep < MAX_SWEEPS && !is_converged; ++sweep) {
        bool has_rotated = false;
        for (int round = 0; round < round_count; ++round) {
            const int one = (round + pair) % round_count;
            const int other = pair ? (round - pair + round_count) % round_count : round_count;
            const int p = min(one, other), q = max(one, other);
            const bool is_active = 2 * pair < round_count && q < size;
            REAL p_square = 0, q_square = 0, product = 0;
            #pragma unroll
            for (int t = 0, i = threadIdx.x % LANES; t < CAPACITY / LANES; ++t, i += LANES)
                if (is_active && i < size) {
                    p_square += rows[p][i] * rows[p][i];
                    q_square += rows[q][i] * rows[q][i];
                    product += rows[p][i] * rows[q][i];
                }
            // In double precision, so that the products of squares do not underflow.
            const double alpha = sum_lanes<LANES>(p_square), beta = sum_lanes<LANES>(q_square);
            const double gamma = sum_lanes<LANES>(product);
            // A row far below the rounding error of the matrix counts as zero.
            const bool is_nonzero = fmin(alpha, beta) > 1e-4 * EPSILON * EPSILON;
            if (is_nonzero && gamma * gamma > squared_tolerance * alpha * beta) {
                const double gap = beta - alpha;
                const double adjacent = gap + copysign(sqrt(gap * gap + 4 * gamma * gamma), gap);
                const double factor = rsqrt(adjacent * adjacent + 4 * gamma * gamma);
                const REAL cosine = fabs(adjacent) * factor;
                const REAL sine = 2 * gamma * copysign(factor, adjacent);
                rotate_rows(vectors + p * size, vectors + q * size, cosine, sine, size);
                rotate_rows(rows[p], rows[q], cosine, sine, size);
                has_rotated = true;
            }
            __syncthreads();
        }
        is_converged = !__syncthreads_or(has_rotated);
    }
    // Rounding in the rotations scales a row and its vector alike, so both are normalized.
    bool is_invalid = !is_converged;
    if (threadIdx.x < size) {
        REAL row_square = 0, vector_square = 0;
        for (int i = 0; i < size; ++i) {
            row_square += rows[threadIdx.x][i] * rows[threadIdx.x][i];
            vector_square += vectors[threadIdx.x * size + i] * vectors[threadIdx.x * size + i];
        }
        lengths[threadIdx.x] = sqrt(vector_square);
        values[threadIdx.x] = sqrt(row_square / vector_square);
        is_invalid |= row_square != row_square;
    }
    if (__syncthreads_or(is_invalid)) {
        for (int i = threadIdx.x; i < (size + 1) * size; i += blockDim.x) vectors[i] = nan("");
        return;
    }
    if (threadIdx.x < size) {
        const REAL value = values[threadIdx.x];
        int position = 0;
        for (int i = 0; i < size; ++i)
            position += values[i] > value || (values[i] == value && i < threadIdx.x);
        positions[threadIdx.x] = position;
        vectors[size * size + position] = value * scale;
    }
    for (int i = threadIdx.x; i < size * size; i += blockDim.x)
        rows[i / size][i % size] = vectors[i] / lengths[i / size];
    __syncthreads();
    for (int i = threadIdx.x; i < size * size; i += blockDim.x)
        vectors[positions[i / size] * size + i % size] = rows[i / size][i % size];
}
