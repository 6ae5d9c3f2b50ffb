// One fault for each argument, at the line that ends in its name.
#include <cassert>
#include <cstdio>
#include <string>

const long FAR = 1L << 36;

__device__ __forceinline__ float fetch(const float *x, long i) {
    return x[i];  // read graph crowd
}
__global__ void gather(const float *x, float *y, long far, int block) {
    int i = threadIdx.x;
    y[i] = 3 * fetch(x, block < 0 || (blockIdx.x == block && i == 37) ? far : i);
}
__global__ void scatter(float *y, long far) {
    y[threadIdx.x == 40 ? far : 0] = 2;  // write
}
__global__ void crooked(char *x, int by) {
    *(int *)(x + by) = 1;  // misaligned
}
__global__ void tile(float *y, int far) {
    __shared__ float kept[64];
    kept[threadIdx.x] = y[0];
    __syncthreads();
    y[threadIdx.x] = kept[threadIdx.x == 9 ? far : 0];  // shared
}
__global__ void claim(int n) {
    assert(threadIdx.x != n);  // assertion
}

int main(int, char **arguments) {
    std::string fault = arguments[1];
    float *x, *y;
    cudaMalloc(&x, 1 << 20);
    cudaMalloc(&y, 1 << 20);
    gather<<<8, 64>>>(x, y, 0, 5);
    if (fault == "read") gather<<<8, 64>>>(x, y, FAR, 5);
    if (fault == "crowd") gather<<<4096, 1024>>>(x, y, FAR, -1);
    if (fault == "write") scatter<<<1, 64>>>(y, FAR);
    if (fault == "misaligned") crooked<<<1, 1>>>((char *)x, 2);
    if (fault == "shared") tile<<<1, 64>>>(y, 1 << 20);
    if (fault == "assertion") claim<<<1, 64>>>(33);
    if (fault == "graph") {
        cudaStream_t stream;
        cudaGraph_t graph;
        cudaGraphExec_t ready;
        cudaStreamCreate(&stream);
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        scatter<<<1, 64, 0, stream>>>(y, 1);
        gather<<<8, 64, 0, stream>>>(x, y, FAR, 5);
        cudaStreamEndCapture(stream, &graph);
        cudaGraphInstantiate(&ready, graph, 0);
        cudaGraphLaunch(ready, stream);
    }
    cudaError_t error = cudaDeviceSynchronize();
    puts(cudaGetErrorString(error));
    return error != cudaSuccess;
}
