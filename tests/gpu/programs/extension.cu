#include <cooperative_groups.h>

namespace ops {
struct Rows { int count, width; float *data; };

template <class T> __global__ void shift(const T *x, T *out, int n)
{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        out[i] = x[i + 1];
}

__global__ void clear(Rows rows)
{
    if (blockIdx.x <= rows.count)
        rows.data[blockIdx.x * rows.width + threadIdx.x] = 0;
}

__global__ void mark(char *flags, int n) { flags[threadIdx.x < n ? threadIdx.x : n] = 1; }

__global__ void copy(const float *x, float *out) { out[threadIdx.x] = x[threadIdx.x]; }

// These three overrun only where the launch has its attribute, so a replay must have it too.
__global__ void in_cluster(float *x)
{
#if __CUDA_ARCH__ >= 900
    x[cooperative_groups::this_cluster().thread_rank()] = 1;
#endif
}

__global__ void together(float *x)
{
    cooperative_groups::this_grid().sync();
    x[cooperative_groups::this_grid().thread_rank()] = 1;
}

__global__ void staged(float *x, int n)
{
    extern __shared__ float tile[];
    tile[n - 1 - threadIdx.x] = 1;
    __syncthreads();
    x[threadIdx.x] = tile[n - 32 + threadIdx.x];
}
}

static void launch_cluster(float *x, unsigned blocks, bool wide)
{
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {blocks, 1, 1};
    const cudaLaunchConfig_t configuration = {16, 32, 0, 0, &cluster, 1};
    cudaFuncSetAttribute(ops::in_cluster, cudaFuncAttributeNonPortableClusterSizeAllowed, wide);
    cudaLaunchKernelEx(&configuration, ops::in_cluster, x);
}

void launch(int which, void *x, void *out, int n)
{
    if (which == 0)
        ops::shift<<<(n + 255) / 256, 256>>>((float *)x, (float *)out, n);
    else if (which == 1)
        ops::clear<<<n + 1, 32>>>({n, 32, (float *)x});
    else if (which == 2)
        ops::mark<<<1, 128>>>((char *)x, n);
    else if (which == 3)
        ops::copy<<<1, n>>>((float *)x, (float *)out);
    else if (which == 4 || which == 7)
        launch_cluster((float *)x, n, which == 4);
    else if (void *arguments[] = {&x}; which == 5)
        cudaLaunchCooperativeKernel((void *)ops::together, n, 32, arguments);
    else {
        cudaFuncSetAttribute(ops::staged, cudaFuncAttributeMaxDynamicSharedMemorySize, 4 * n);
        ops::staged<<<1, 32, 4 * n>>>((float *)x, n);
    }
}
