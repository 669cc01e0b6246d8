// The sum of squares of each chunk of CHUNK_SIZE values. A warp takes one chunk.
extern "C" __global__ void sum_squares(
    long long chunk_count, int last_chunk_size, const REAL* __restrict__ values,
    REAL* __restrict__ out
) {
    const long long chunk = get_thread_index() / 32;
    if (chunk >= chunk_count) return;
    const int size = chunk == chunk_count - 1 ? last_chunk_size : CHUNK_SIZE;
    const REAL* first = values + chunk * CHUNK_SIZE;
    REAL sum = 0;
    #pragma unroll 8
    for (int i = threadIdx.x % 32; i < size; i += 32) sum += first[i] * first[i];
    sum = sum_lanes<32>(sum);
    if (threadIdx.x % 32 == 0) out[chunk] = sum;
}
