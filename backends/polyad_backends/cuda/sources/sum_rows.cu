// Last stage: the sum of each row's slots, taking whole groups where the row covers them.
extern "C" __global__ void sum_rows(
    long long row_count, int width, int run_length, const OFFSET* __restrict__ row_offsets,
    const REAL* __restrict__ partials, const REAL* __restrict__ groups, REAL* __restrict__ out
) {
    const long long thread = get_thread_index();
    const long long row = thread / width, column = thread % width;
    if (row >= row_count) return;
    const int start = row_offsets[row], stop = row_offsets[row + 1];
    long long slot = row + start / run_length;
    const long long slot_stop = stop > start ? row + (stop - 1) / run_length + 1 : slot;
    REAL sum = 0;
    for (; slot < slot_stop && slot % GROUP_SIZE; ++slot) sum += partials[slot * width + column];
    for (; slot + GROUP_SIZE <= slot_stop; slot += GROUP_SIZE)
        sum += groups[slot / GROUP_SIZE * width + column];
    for (; slot < slot_stop; ++slot) sum += partials[slot * width + column];
    out[thread] = sum;
}
