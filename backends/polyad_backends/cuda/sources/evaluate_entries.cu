// A CP model's value at each entry. LANES threads, a power of two, share an entry.
extern "C" __global__ void evaluate_entries(
    long long entry_count, OPERAND_PARAMETERS, REAL* __restrict__ out
) {
    const long long thread = get_thread_index();
    const long long entry = min(thread / LANES, entry_count - 1);
    REAL sum = 0;
    #pragma unroll
    for (int column = thread % LANES; column < RANK; column += LANES) sum += ENTRY_PRODUCT;
    sum = sum_lanes<LANES>(sum);
    if (thread % LANES == 0 && thread / LANES < entry_count) out[entry] = sum;
}
