// Tests of memory. A piece is a whole number of blocks' work, so no index needs a guard.
// A thread takes one 16-byte vector. With two or four in blocks of 256, an H200 is 5% slower.
#include "hardware.h"
#include "error_log.h"

enum { NOTHING, CONSTANT, ADDRESS, WALKING, RANDOM, MODULO };

// The 16 bytes that belong at vector `v` of the tested memory. checks/workloads/patterns.py has
// the same for the host.
FUNCTION uint4 pattern(uint kind, uint mask, uint key, ulong v)
{
    const uint low = (uint)v, high = (uint)(v >> 32);
    uint4 p;
    p.x = p.y = p.z = p.w = 0;
    if (kind == ADDRESS) {
        p.x = low << 4;
        p.z = p.x + 8;
        p.y = p.w = (uint)(v >> 28);
    } else if (kind == WALKING) {
        const uint bit = low * 4 + key;
        p.x = 1u << (bit & 31);
        p.y = 1u << ((bit + 1) & 31);
        p.z = 1u << ((bit + 2) & 31);
        p.w = 1u << ((bit + 3) & 31);
    } else if (kind == RANDOM) {
        p.x = scramble(low + high * 0x85ebca6bu + key);
        p.y = stir(p.x + 1);
        p.z = stir(p.y + 2);
        p.w = stir(p.z + 3);
    } else if (kind == MODULO) {  // word `key` of every 20 is the inverse of the others
        const uint lane = key - (uint)(v % 5) * 4;
        p.x = lane == 0 ? ~0u : 0;
        p.y = lane == 1 ? ~0u : 0;
        p.z = lane == 2 ? ~0u : 0;
        p.w = lane == 3 ? ~0u : 0;
    }
    p.x ^= mask, p.y ^= mask, p.z ^= mask, p.w ^= mask;
    return p;
}

#define VECTOR_IN(block) ((block) * LANES + LANE)

// Verifies the old pattern and writes the new. Blocks start in order, which gives the direction.
__kernel void sweep(__global uint4 *piece, ulong start, uint descending, __global uint *log,
                    uint old_kind, uint old_mask, uint old_key,
                    uint new_kind, uint new_mask, uint new_key)
{
    const uint i = VECTOR_IN(descending ? (uint)get_num_groups(0) - 1 - BLOCK : BLOCK);
    const ulong v = start + i;
    if (old_kind != NOTHING) {
        const uint4 f = piece[i], e = pattern(old_kind, old_mask, old_key, v);
        if ((f.x ^ e.x) | (f.y ^ e.y) | (f.z ^ e.z) | (f.w ^ e.w)) {
            note(log, 4 * v, e.x, f.x);
            note(log, 4 * v + 1, e.y, f.y);
            note(log, 4 * v + 2, e.z, f.z);
            note(log, 4 * v + 3, e.w, f.w);
        }
    }
    if (new_kind != NOTHING)
        piece[i] = pattern(new_kind, new_mask, new_key, v);
}

// Writes `mask` to every word but word `key` of each 20, which it must not disturb.
__kernel void disturb(__global uint4 *piece, ulong start, uint mask, uint key)
{
    const uint i = VECTOR_IN(BLOCK), spared = key - (uint)((start + i) % 5) * 4;
    if (spared >= 4) {
        piece[i] = pattern(CONSTANT, mask, 0, 0);
    } else {
        for (uint lane = 1; lane < 4; lane++)
            ((__global uint *)(piece + i))[(spared + lane) & 3] = mask;
    }
}

// Exchanges the halves of a piece. The grid covers the first.
__kernel void exchange(__global uint4 *piece)
{
    __global uint4 *a = piece + VECTOR_IN(BLOCK), *b = a + get_num_groups(0) * LANES;
    const uint4 from_a = *a, from_b = *b;
    *a = from_b, *b = from_a;
}

// Reads, to push other lines out of the cache. The store keeps the load from being optimised away.
__kernel void touch(__global const uint4 *piece, uint first_block, __global uint *log)
{
    const uint4 v = piece[VECTOR_IN(first_block + BLOCK)];
    if (v.x + v.y + v.z + v.w == 0x5eed5eedu)
        log[1] = v.x;
}

// Reads one word into `was`, then ANDs it with `keep` and XORs it with `flip`.
__kernel void patch(__global uint *piece, uint index, uint keep, uint flip, __global uint *was)
{
    *was = piece[index];
    if (~keep | flip)
        piece[index] = (*was & keep) ^ flip;
}

FUNCTION uint shared_pattern(uint round, uint i, uint seed)
{
    const uint kind = (round >> 1) & 3, inverse = round & 1 ? ~0u : 0;
    const uint walking = 1u << ((i + (round >> 3)) & 31), random = scramble(i + seed + (round >> 1));
    return inverse ^ (kind == 0 ? i : kind == 1 ? 0 : kind == 2 ? walking : random);
}

// Marches through `laps` words of shared memory. Each is read by another thread than wrote it,
// and a thread's answer is how many were wrong.
#ifdef __CUDACC__
extern __shared__ uint tile[];
__kernel void march_shared(UNIT_PARAMETERS, uint *log)
#else
__kernel void march_shared(UNIT_PARAMETERS, __global uint *log, __local uint *tile)
#endif
{
    ARRIVE;
    const uint seed = inputs[0], first = inputs[1];
    uint wrong = 0;
    for (uint round = first; round < first + rounds; round++) {
        for (uint i = LANE; i < laps; i += LANES)
            tile[i] = shared_pattern(round, i, seed);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint n = LANE; n < laps; n += LANES) {
            const uint i = laps - 1 - n, expected = shared_pattern(round, i, seed), found = tile[i];
            if (found != expected) {
                wrong++;
                note(log, (ulong)BLOCK << 32 | i, expected, found);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    LEAVE(wrong);
}
