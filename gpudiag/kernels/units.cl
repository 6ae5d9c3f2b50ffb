// A kernel for each kind of arithmetic. checks/workloads/answers.py works out the same on the host.
// Every floating-point result is exactly representable, so rounding and FMA make no difference.
#include "hardware.h"

// Three words for each round, which depend on no earlier result, so the host can do all at once.
#define DRAW \
    const uint x = scramble(inputs[LANE] + round * 0x85ebca6bu), y = scramble(x + 1), \
               z = scramble(y + 2)

#define EACH_ROUND for (uint round = 0; round < rounds; round++)

__kernel void integer(UNIT_PARAMETERS)
{
    ARRIVE;
    uint sum = 0;
    EACH_ROUND {
        DRAW;
        uint r = (mul_hi(x, y) ^ (x << (z & 31)) ^ (y >> (x & 31))) + x * z + min(y, z);
        r += x / (y >> (z & 31) | 1) + 37 * (uint)popcount(x) + 4099 * (uint)clz(z >> (y & 31) | 1);
#ifdef PLANTED  // by the selftest: an SM, or else a block; a lane; a round; and the bits to flip
        __global const uint *plant = inputs + LANES;
        if ((first_sm == UNKNOWN_SM ? BLOCK : first_sm) == plant[0] && LANE == plant[1] && round == plant[2])
            r ^= plant[3];
#endif
        sum += stir(r ^ x);
    }
    LEAVE(sum);
}

// The factors share 23 bits between them, in every proportion.
__kernel void fp32(UNIT_PARAMETERS)
{
    ARRIVE;
    uint sum = 0;
    EACH_ROUND {
        DRAW;
        const uint bits = 4 + (z & 15);
        const float scale = as_float((95 + (y & 63)) << 23), sign = x & 1 ? -1.0f : 1.0f;
        const float a = (float)(x >> (32 - bits) | 1), b = (float)(y >> (9 + bits) | 1);
        const float r = (a * scale) * (b * sign) + (float)(z >> 9) * scale;
        sum += stir(as_uint(r - (float)(x >> 10) * scale) ^ x);
    }
    LEAVE(sum);
}

#if defined(__CUDACC__) || defined(cl_khr_fp64)
#ifndef __CUDACC__
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
__kernel void fp64(UNIT_PARAMETERS)
{
    ARRIVE;
    uint sum = 0;
    EACH_ROUND {
        DRAW;
        const uint bits = 10 + (z & 31);
        const ulong p = (ulong)x << 32 | y, q = (ulong)y << 32 | z, s = (ulong)z << 32 | x;
        const double scale = as_double((ulong)(767 + (y & 511)) << 52), sign = x & 1 ? -1.0 : 1.0;
        const double a = (double)(p >> (64 - bits) | 1), b = (double)(q >> (12 + bits) | 1);
        const double r = (a * scale) * (b * sign) + (double)(s >> 12) * scale;
        const ulong result = as_ulong(r - (double)(p >> 13) * scale);
        sum += stir(stir((uint)(result >> 32) ^ x) + (uint)result);
    }
    LEAVE(sum);
}
#endif

// These are approximations that no specification fixes, so blocks are compared with each other.
__kernel void special(UNIT_PARAMETERS)
{
    ARRIVE;
    uint sum = 0;
    EACH_ROUND {
        DRAW;
        const float a = as_float(0x3f000000u + (x >> 8)), b = as_float(0x30000000u + (y >> 3));
        uint r = stir(z ^ as_uint(native_sin(a)));
        r = stir(r ^ as_uint(native_cos(a)));
        r = stir(r ^ as_uint(native_exp(a)));
        r = stir(r ^ as_uint(native_log2(b)));
        r = stir(r ^ as_uint(native_rsqrt(b)));
        sum += stir(r ^ as_uint(native_divide(a, b)));
    }
    LEAVE(sum);
}

// A cell gets only one kind of operation, so the order of the threads makes no difference.
#define UPDATE(cells, cell, value) \
    switch ((cell) & 3) { \
    case 0: atomic_add(&cells[cell], value); break; \
    case 1: atomic_sub(&cells[cell], value); break; \
    case 2: atomic_xor(&cells[cell], value); break; \
    default: atomic_max(&cells[cell], value); \
    }

__kernel void atomics(UNIT_PARAMETERS)
{
    __local uint near_cells[LANES];
    __global uint *far_cells = answers + BLOCK * LANES;
    ARRIVE;
    near_cells[LANE] = 0, far_cells[LANE] = 0;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    EACH_ROUND {
        DRAW;
        UPDATE(near_cells, x % LANES, y)
        UPDATE(far_cells, x / LANES % LANES, z)
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    const uint answer = stir(near_cells[LANE]) + atomic_add(&far_cells[LANE], 0u);
    LEAVE(answer);
}

#ifdef __CUDACC__
__kernel void shuffle(UNIT_PARAMETERS)
{
    ARRIVE;
    uint sum = 0;
    EACH_ROUND {
        DRAW;
        uint r = stir(__shfl_sync(~0u, x, y & 31));
        r = stir(r ^ __shfl_xor_sync(~0u, y, round & 31));
        r = stir(r ^ __shfl_up_sync(~0u, z, round & 31));
        r = stir(r ^ __shfl_down_sync(~0u, x, round & 31));
        sum += stir(r ^ __ballot_sync(~0u, z & 1));
    }
    LEAVE(sum);
}
#endif

// Nothing but FMAs: an outer product of 4 by 8, and then another, added up `rounds` times a lap.
__kernel void products(UNIT_PARAMETERS)
{
    ARRIVE;
    float a[4], b[16], total[4][8];
#pragma unroll
    for (int i = 0; i < 4; i++)
        a[i] = as_float(inputs[i * LANES + LANE]);
#pragma unroll
    for (int j = 0; j < 16; j++)
        b[j] = as_float(inputs[(4 + j) * LANES + LANE]);
    uint digest = 0;
    for (uint lap = 0; lap < laps; lap++) {
#pragma unroll
        for (int n = 0; n < 32; n++)
            total[n / 8][n % 8] = (float)lap;
#pragma unroll 4
        EACH_ROUND {
#pragma unroll
            for (int n = 0; n < 64; n++)
                total[n % 4][n / 4 % 8] = fma(a[n % 4], b[n / 4], total[n % 4][n / 4 % 8]);
        }
#pragma unroll
        for (int n = 0; n < 32; n++)
            digest = stir(digest ^ as_uint(total[n / 8][n % 8]));
    }
    LEAVE(digest);
}
