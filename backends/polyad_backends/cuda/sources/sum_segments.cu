// Scatter-add of a few unsorted terms. A warp scans all indices for one entry of the output.
extern "C" __global__ void sum_segments(
    long long output_count, int term_count, int width,
    const INDEX* __restrict__ rows, const REAL* __restrict__ terms, REAL* __restrict__ out
) {
    const long long position = get_thread_index() / 32;
    if (position >= output_count) return;
    const int row = position / width, column = position % width, lane = threadIdx.x % 32;
    REAL sum = 0;
    #pragma unroll 8
    for (int term = lane; term < term_count; term += 32)
        if (rows[term] == row) sum += terms[(long long)term * width + column];
    sum = sum_lanes<32>(sum);
    if (lane == 0) out[position] = sum;
}
