// Prepended to every kernel. The launcher defines REAL and the sizes that the kernel names.
// Each kernel takes the item count, its integers, its inputs and its output, in that order.
// No kernel uses atomics, so repeated calls are bit-identical.

constexpr REAL EPSILON = sizeof(REAL) == 8 ? 2.220446049250313e-16 : 1.1920929e-7;

__device__ inline long long get_thread_index() {
    return (long long)blockIdx.x * blockDim.x + threadIdx.x;
}

// The sum over each group of LANE_COUNT lanes, a power of two. The whole warp must call it.
template <int LANE_COUNT> __device__ inline REAL sum_lanes(REAL value) {
    for (int offset = LANE_COUNT / 2; offset; offset /= 2)
        value += __shfl_xor_sync(~0u, value, offset);
    return value;
}

// The largest magnitude among `count` strided values, or 1 if all are zero. A warp calls it.
__device__ inline REAL find_scale(const REAL* values, int count, int stride) {
    REAL scale = 0;
    for (int i = threadIdx.x % 32; i < count; i += 32)
        scale = fmax(scale, fabs(values[(long long)i * stride]));
    for (int offset = 16; offset; offset /= 2)
        scale = fmax(scale, __shfl_xor_sync(~0u, scale, offset));
    return scale > 0 ? scale : 1;
}
