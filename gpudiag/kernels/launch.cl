// Kernels that prove what a launch did.
#ifdef __CUDACC__
#define LIMITED_TO(threads) __launch_bounds__(threads)
#else
#define LIMITED_TO(threads) __attribute__((reqd_work_group_size(threads, 1, 1)))
#endif

#define THREAD \
    (((ulong)get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) \
     + get_global_id(0))

// Threads take turns over the 2^bits slots, and round r adds 2r + 1. A slot that n threads
// should reach then holds n squared, and a missing or repeated thread changes it.
#define COUNT_THREAD(slots, bits) \
    atomic_add(&slots[THREAD & ((1u << bits) - 1)], 2 * (uint)(THREAD >> bits) + 1)

__kernel void count_threads(__global uint *slots, uint bits)
{
    COUNT_THREAD(slots, bits);
}

__kernel void LIMITED_TO(64) count_threads_limited(__global uint *slots, uint bits)
{
    COUNT_THREAD(slots, bits);
}

// Passes `words` through shared memory, back to front, so that other threads read them.
#ifdef __CUDACC__
extern __shared__ uint tile[];
__kernel void mirror(const uint *source, uint *target, uint words)
#else
__kernel void mirror(__global const uint *source, __global uint *target, uint words,
                     __local uint *tile)
#endif
{
    for (uint i = get_local_id(0); i < words; i += get_local_size(0))
        tile[i] = source[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = get_local_id(0); i < words; i += get_local_size(0))
        target[i] = tile[words - 1 - i];
}

__kernel void take_ticket(__global uint *counter, __global uint *tickets)
{
    tickets[get_global_id(0)] = atomic_add(counter, 1u);
}
