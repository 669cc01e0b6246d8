// Second stage: sums of GROUP_SIZE consecutive slots, which shorten the loop of sum_rows for long
// rows. A group that spans rows includes unwritten slots, and is never read.
extern "C" __global__ void sum_groups(
    long long group_count, int width, const REAL* __restrict__ partials, REAL* __restrict__ groups
) {
    const long long thread = get_thread_index();
    if (thread >= group_count * width) return;
    const REAL* first = partials + thread / width * GROUP_SIZE * width + thread % width;
    REAL sum = 0;
    #pragma unroll 8
    for (int slot = 0; slot < GROUP_SIZE; ++slot) sum += first[(long long)slot * width];
    groups[thread] = sum;
}
