// What the kernels of libcuda.c do, for `gpudiag kernel` to compile and to take names from.
#include <stdint.h>

__global__ void add(const float *x, float *y, int32_t n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] = x[i] + 1;
}

extern "C" __global__ void fill(float *y, int first, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[first + i] = 7;
}

extern "C" __global__ void accumulate(float *sums) { sums[threadIdx.x] += 1; }
extern "C" __global__ void unsteady(int *out) { out[threadIdx.x] = clock(); }
