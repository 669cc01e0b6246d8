// Householder QR with LAPACK's signs. A block takes one matrix, and a warp one column at a time.
// A matrix's output lists the column_count columns of R and then the basis_count columns of Q,
// each of length row_count. Row i of a column always belongs to lane i % 32.

// Apply I - weight * v * v^T to `column`, where v is `head` at `pivot` and `tail` below it.
__device__ inline void reflect_column(
    REAL* column, const REAL* tail, REAL head, REAL weight, int pivot, int row_count
) {
    const int first_row = pivot + (threadIdx.x - pivot) % 32;
    REAL product = 0;
    #pragma unroll 4
    for (int i = first_row; i < row_count; i += 32)
        product += (i == pivot ? head : tail[i]) * column[i];
    product = weight * sum_lanes<32>(product);
    #pragma unroll 4
    for (int i = first_row; i < row_count; i += 32)
        column[i] -= product * (i == pivot ? head : tail[i]);
}

extern "C" __global__ void __launch_bounds__(1024) factorize_qr(
    long long matrix_count, int row_count, int column_count, int basis_count,
    const REAL* __restrict__ matrices, REAL* out
) {
    __shared__ REAL scales[MAX_COLUMNS], heads[MAX_COLUMNS], weights[MAX_COLUMNS];
    __shared__ REAL diagonal[MAX_COLUMNS];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warp_count = blockDim.x / 32;
    const int pivot_count = min(row_count, column_count);
    const REAL* matrix = matrices + (long long)blockIdx.x * row_count * column_count;
    REAL* columns = out + (long long)blockIdx.x * row_count * (column_count + basis_count);
    // Each column is scaled to a largest magnitude of 1, so that its squares cannot overflow.
    for (int j = warp; j < column_count; j += warp_count) {
        const REAL scale = find_scale(matrix + j, row_count, column_count);
        if (lane == 0) scales[j] = scale;
        for (int i = lane; i < row_count; i += 32)
            columns[j * row_count + i] = matrix[i * column_count + j] / scale;
    }
    __syncthreads();
    for (int pivot = 0; pivot < pivot_count; ++pivot) {
        const REAL* tail = columns + pivot * row_count;
        REAL tail_square = 0;
        #pragma unroll 4
        for (int i = pivot + 1 + lane; i < row_count; i += 32) tail_square += tail[i] * tail[i];
        tail_square = sum_lanes<32>(tail_square);
        // A tail below EPSILON^2 is dropped, since its square could be subnormal.
        const bool is_reduced = tail_square < EPSILON * EPSILON * EPSILON * EPSILON;
        const REAL top = tail[pivot];
        const REAL reflected = is_reduced ? top : -copysign(sqrt(top * top + tail_square), top);
        const REAL head = top - reflected;
        const REAL weight = is_reduced ? 0 : -1 / (reflected * head);
        if (threadIdx.x == 0) {
            heads[pivot] = head;
            weights[pivot] = weight;
            diagonal[pivot] = reflected;
        }
        for (int j = pivot + 1 + warp; j < column_count; j += warp_count)
            reflect_column(columns + j * row_count, tail, head, weight, pivot, row_count);
        __syncthreads();
    }
    for (int j = warp; j < basis_count; j += warp_count) {
        REAL* column = columns + (column_count + j) * row_count;
        for (int i = lane; i < row_count; i += 32) column[i] = i == j;
        for (int pivot = min(j, pivot_count - 1); pivot >= 0; --pivot) {
            const REAL* tail = columns + pivot * row_count;
            reflect_column(column, tail, heads[pivot], weights[pivot], pivot, row_count);
        }
    }
    __syncthreads();
    for (int j = warp; j < column_count; j += warp_count)
        for (int i = lane; i < basis_count; i += 32) {
            REAL& entry = columns[j * row_count + i];
            entry = i > j ? 0 : scales[j] * (i == j ? diagonal[j] : entry);
        }
}
