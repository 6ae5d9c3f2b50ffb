// Shared by the kernels that test the hardware. It compiles as OpenCL C and as CUDA.
#ifndef LANES
#define LANES 256  // threads in a block; a lower power of two where the device allows fewer
#endif

#ifdef __CUDACC__
#define FUNCTION static __device__ __forceinline__
#define RARE_FUNCTION static __device__ __noinline__
#define as_uint __float_as_uint
#define as_float __uint_as_float
#define as_ulong(x) ((ulong)__double_as_longlong(x))
#define as_double(x) __longlong_as_double((long long)(x))
#define mul_hi __umulhi
#define popcount __popc
#define clz __clz
#define atomic_sub atomicSub
#define atomic_xor atomicXor
#define atomic_max atomicMax
#define native_sin __sinf
#define native_cos __cosf
#define native_exp __expf
#define native_log2 __log2f
#define native_rsqrt rsqrtf
#define native_divide __fdividef
#else
#define FUNCTION static inline
#define RARE_FUNCTION static
#endif

#define LANE ((uint)get_local_id(0))
#define BLOCK ((uint)get_group_id(0))

// Both hashes are one to one, so a wrong input always gives a wrong output.
FUNCTION uint stir(uint x)
{
    x *= 0x9e3779b1u;
    return x ^ (x >> 15);
}

FUNCTION uint scramble(uint x) { return stir(stir(x ^ (x >> 16))); }

#define UNKNOWN_SM 0xffffffffu  // the API has no way to name an SM
#define PREEMPTED 0xfffffffeu   // the block resumed on another SM

FUNCTION uint this_sm(void)
{
    uint sm = UNKNOWN_SM;
#if defined(__CUDACC__) || defined(__NV_CL_C_VERSION)
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
#endif
    return sm;
}

// A kernel of these parameters does the same work in every block, between ARRIVE and LEAVE.
#define UNIT_PARAMETERS \
    __global const uint *inputs, __global uint *answers, __global uint *sms, uint rounds, uint laps

#define ARRIVE \
    const uint first_sm = this_sm(); \
    barrier(CLK_LOCAL_MEM_FENCE)

#define LEAVE(answer) \
    answers[BLOCK * LANES + LANE] = (answer); \
    barrier(CLK_LOCAL_MEM_FENCE); \
    if (LANE == 0) \
        sms[BLOCK] = this_sm() == first_sm ? first_sm : PREEMPTED
