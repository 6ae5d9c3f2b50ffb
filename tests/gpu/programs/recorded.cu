// Programs for the recorder. Build with `nvcc -arch=native -lineinfo -lcuda`.
//
//   recorded CASE          one fault or hang; `// CASE fault` marks the kernel's line
//   recorded sound [PART]  legal calls, whose output must be the same under the recorder
//   recorded many N        the cost of N empty launches
//
// Each guilty kernel runs between `prepare` and `finish`, with no wait between the launches.
#include <cooperative_groups.h>
#include <cuda.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

constexpr int THREADS = 256, BAD_THREAD = 200;
constexpr long FAR = 1L << 36;  // floats, so 256 GiB
constexpr long MIB = 1L << 20, GIB = 1L << 30;
constexpr long MILLISECOND = 1000000, SECOND = 1000 * MILLISECOND;  // in nanoseconds
constexpr long CACHE_BLOCK = MIB / sizeof(float);

// ---- Status codes

bool print_every_status = false;  // and go on after a failure, so that one run shows them all
bool failed = false;

const char *error_name(cudaError_t status) { return cudaGetErrorName(status); }

const char *error_name(CUresult status)
{
    const char *name = nullptr;
    cuGetErrorName(status, &name);
    return name ? name : "unknown";
}

template <class Status> void show(Status status, const char *call)
{
    printf("%s: %d %s\n", call, (int)status, error_name(status));
}

template <class Status> void check(Status status, const char *call)
{
    if (print_every_status) {
        show(status, call);
        failed |= status != 0;
    } else if (status != 0) {
        fprintf(stderr, "%s: %d %s\n", call, (int)status, error_name(status));
        exit(1);
    }
}

#define CHECK(...) check(__VA_ARGS__, #__VA_ARGS__)
// For a call that the driver may refuse.
#define SHOW(...) (show(__VA_ARGS__, #__VA_ARGS__), (void)cudaGetLastError())

void synchronize()
{
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
}

// ---- Buffers, streams and graphs

using Nodes = std::vector<cudaGraphNode_t>;

template <class T> T *zeros(size_t count = THREADS)
{
    T *buffer = nullptr;
    CHECK(cudaMalloc(&buffer, count * sizeof(T)));
    CHECK(cudaMemset(buffer, 0, count * sizeof(T)));
    synchronize();  // non-blocking streams do not wait for the memset
    return buffer;
}

template <class T> T *uploaded(const std::vector<T> &values)
{
    T *buffer = zeros<T>(values.size());
    CHECK(cudaMemcpy(buffer, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
    synchronize();
    return buffer;
}

// 0, 1, 2 and so on, except that BAD_THREAD gets `odd_one`.
template <class T> T *indexes_with(T odd_one)
{
    std::vector<T> values(THREADS);
    for (int i = 0; i < THREADS; i++)
        values[i] = i;
    values[BAD_THREAD] = odd_one;
    return uploaded(values);
}

cudaStream_t new_stream()
{
    cudaStream_t stream = nullptr;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

// What is launched on `later` from now on waits for what `earlier` holds now.
void order(cudaStream_t earlier, cudaStream_t later)
{
    cudaEvent_t event = nullptr;
    CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    CHECK(cudaEventRecord(event, earlier));
    CHECK(cudaStreamWaitEvent(later, event));
}

// Loading a kernel at its first launch can wait for running kernels, so load them beforehand.
template <class... Kernel> void load(Kernel... kernels)
{
    cudaFuncAttributes attributes;
    for (const void *kernel : {(const void *)kernels...})
        CHECK(cudaFuncGetAttributes(&attributes, kernel));
}

cudaGraph_t new_graph()
{
    cudaGraph_t graph = nullptr;
    CHECK(cudaGraphCreate(&graph, 0));
    return graph;
}

template <class Work> cudaGraph_t capture(cudaStream_t stream, Work work)
{
    cudaGraph_t graph = nullptr;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    CHECK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

cudaGraphExec_t instantiate(cudaGraph_t graph, unsigned long long flags = 0)
{
    cudaGraphExec_t exec = nullptr;
    CHECK(cudaGraphInstantiate(&exec, graph, flags));
    return exec;
}

cudaKernelNodeParams one_block(void *kernel, void **arguments)
{
    return {kernel, dim3(1), dim3(THREADS), 0, arguments, nullptr};
}

// `common_type_t` converts each argument to the type of the kernel's parameter.
template <class... P>
cudaGraphNode_t add_kernel(cudaGraph_t graph, Nodes after, void (*kernel)(P...),
                           std::common_type_t<P>... values)
{
    void *arguments[] = {&values...};
    const cudaKernelNodeParams parameters = one_block((void *)kernel, arguments);
    cudaGraphNode_t node = nullptr;
    CHECK(cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), &parameters));
    return node;
}

template <class... P>
cudaError_t set_kernel(cudaGraphExec_t exec, cudaGraphNode_t node, void (*kernel)(P...),
                       std::common_type_t<P>... values)
{
    void *arguments[] = {&values...};
    const cudaKernelNodeParams parameters = one_block((void *)kernel, arguments);
    return cudaGraphExecKernelNodeSetParams(exec, node, &parameters);
}

cudaMemsetParams filling(void *words, unsigned value) { return {words, 0, value, 4, THREADS, 1}; }

cudaGraphNode_t add_memset(cudaGraph_t graph, Nodes after, void *words, unsigned value)
{
    const cudaMemsetParams parameters = filling(words, value);
    cudaGraphNode_t node = nullptr;
    CHECK(cudaGraphAddMemsetNode(&node, graph, after.data(), after.size(), &parameters));
    return node;
}

template <class T> cudaGraphNode_t add_memcpy(cudaGraph_t graph, Nodes after, T *to, T *from)
{
    cudaGraphNode_t node = nullptr;
    CHECK(cudaGraphAddMemcpyNode1D(&node, graph, after.data(), after.size(), to, from,
                                   THREADS * sizeof(T), cudaMemcpyDeviceToDevice));
    return node;
}

cudaGraphNode_t add_child(cudaGraph_t graph, Nodes after, cudaGraph_t child)
{
    cudaGraphNode_t node = nullptr;
    CHECK(cudaGraphAddChildGraphNode(&node, graph, after.data(), after.size(), child));
    return node;
}

CUcontext new_context()
{
    CUdevice device = 0;
    CUcontext context = nullptr;
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuCtxCreate(&context, nullptr, 0, device));
    return context;
}

// ---- The sound kernels of the faulty cases

__device__ long now()
{
    long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

__device__ void pause_for(long nanoseconds)
{
    for (const long start = now(); now() - start < nanoseconds;) {}
}

// Slow, so that the host has made the later launches by the time of the fault.
__global__ void prepare(float *x)
{
    pause_for(50 * MILLISECOND);
    x[threadIdx.x] = threadIdx.x;
}

__global__ void finish(float *x) { x[threadIdx.x] += 1; }

__global__ void bystander(float *x, long nanoseconds)
{
    pause_for(nanoseconds);
    x[threadIdx.x] = 2;
}

__global__ void follower(float *x) { x[threadIdx.x] *= 2; }

// ---- The guilty kernels

namespace ops {
template <class T> __global__ void shift(const T *x, T *out, long by)
{
    const int i = threadIdx.x;
    out[i] = x[i + by];  // far fault // updated fault // recaptured fault // unchecked fault
}
}

__global__ void gather(const float *x, const long *indexes, float *out)
{
    const long j = indexes[threadIdx.x];
    out[threadIdx.x] = x[j];  // index fault // streams fault // mapped fault
}

__global__ void scatter(const float *x, const long *indexes, float *out)
{
    const long j = indexes[threadIdx.x];
    const float value = x[threadIdx.x];
    out[j] = value;  // captured fault // branches fault // child fault // pooled fault
}

// Only a block in the middle faults, so not on the SM on which the next kernel starts.
__global__ void scatter_wide(const long *good, const long *bad, float *out)
{
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    const long j = (blockIdx.x == gridDim.x / 2 ? bad : good)[threadIdx.x];
    out[j] = 1;  // wide fault // widegraph fault // overlapped fault
}

__global__ void finish_overlapped(float *x)
{
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
    x[threadIdx.x] += 1;
}

__global__ void pick_from_rows(float *const *rows, const long *columns, float *out)
{
    const float *row = rows[blockIdx.x];
    const long column = columns[threadIdx.x];
    out[blockIdx.x * THREADS + threadIdx.x] = row[column];  // table fault
}

__global__ void read_cache(const float *cache, const int *block_table, float *out)
{
    const float *block = cache + block_table[blockIdx.x] * CACHE_BLOCK;
    out[blockIdx.x * THREADS + threadIdx.x] = block[threadIdx.x];  // cache fault
}

__global__ void take_and_clear(const float *x, volatile long *indexes, float *out)
{
    const long j = indexes[threadIdx.x];
    indexes[threadIdx.x] = 0;
    __threadfence_system();
    __syncthreads();
    out[threadIdx.x] = x[j];  // overwritten fault
}

__global__ void copy_row(const float *x, float *out)
{
    out[threadIdx.x] = x[threadIdx.x];  // freed fault
}

__global__ void check_range(const long *indexes, long limit)
{
    assert(indexes[threadIdx.x] < limit);  // assert fault
}

__global__ void too_wide(float *x) { x[threadIdx.x % THREADS] = 1; }

__global__ void wait_for_flag(const volatile int *flag)
{
    for (const long start = now(); *flag == 0 && now() - start < 40 * SECOND;) {}  // spin fault
}

// ---- The faulty cases

namespace faulty {
float *x, *out;
long *good, *bad;  // indexes into `x`
cudaStream_t stream;

void set_up()
{
    x = zeros<float>();
    out = zeros<float>();
    good = indexes_with<long>(0);
    bad = indexes_with(FAR);
    stream = new_stream();
    load(prepare, finish, bystander, follower, ops::shift<float>, gather, scatter, pick_from_rows,
         read_cache, take_and_clear, copy_row, check_range, too_wide, wait_for_flag, scatter_wide,
         finish_overlapped);
}

template <class Work> void between_sound_kernels(Work work)
{
    prepare<<<1, THREADS, 0, stream>>>(x);
    work();
    finish<<<1, THREADS, 0, stream>>>(out);
}

void shift_by(long by)
{
    between_sound_kernels([&] { ops::shift<<<1, THREADS, 0, stream>>>(x, out, by); });
}

void launch_graph(cudaGraphExec_t exec)
{
    CHECK(cudaGraphLaunch(exec, stream));
    follower<<<1, THREADS, 0, stream>>>(out);
}

void far()
{
    shift_by(0);
    shift_by(FAR);
}

void index()
{
    for (long *indexes : {good, bad})
        between_sound_kernels([&] { gather<<<1, THREADS, 0, stream>>>(x, indexes, out); });
}

void table()
{
    const int count = 4;
    std::vector<float *> rows;
    for (int row = 0; row < count; row++)
        rows.push_back(zeros<float>(MIB));  // too large to share a block of the driver's
    float **pointers = uploaded(rows);
    float *picked = zeros<float>(count * THREADS);
    between_sound_kernels(
        [&] { pick_from_rows<<<count, THREADS, 0, stream>>>(pointers, bad, picked); });
}

void streams()
{
    const cudaStream_t busy = new_stream(), waiting = new_stream();
    float *unrelated = zeros<float>();
    bystander<<<1, THREADS, 0, busy>>>(unrelated, 2 * SECOND);
    between_sound_kernels([&] {
        gather<<<1, THREADS, 0, stream>>>(x, bad, out);
        order(stream, waiting);
    });
    follower<<<1, THREADS, 0, waiting>>>(x);
}

void captured()
{
    const cudaGraphExec_t exec = instantiate(capture(stream, [] {
        between_sound_kernels([] { scatter<<<1, THREADS, 0, stream>>>(x, good, out); });
    }));
    launch_graph(exec);
    launch_graph(exec);
    CHECK(cudaMemcpyAsync(good, bad, THREADS * sizeof(long), cudaMemcpyDeviceToDevice, stream));
    launch_graph(exec);
    launch_graph(exec);
}

void wide()
{
    between_sound_kernels([] { scatter_wide<<<100, THREADS, 0, stream>>>(good, bad, out); });
}

void widegraph() { launch_graph(instantiate(capture(stream, wide))); }

void overlapped()
{
    cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t configuration = {1, THREADS, 0, stream, &overlap, 1};
    launch_graph(instantiate(capture(stream, [&] {
        between_sound_kernels([&] {
            scatter_wide<<<100, THREADS, 0, stream>>>(good, bad, out);
            CHECK(cudaLaunchKernelEx(&configuration, finish_overlapped, out));
        });
    })));
}

void branches()
{
    const cudaGraph_t graph = new_graph();
    float *unrelated = zeros<float>();
    const auto cleared = add_memset(graph, {}, out, 0);
    const auto top = add_kernel(graph, {cleared}, prepare, x);
    const auto copied = add_memcpy(graph, {top}, good, bad);
    const auto left = add_kernel(graph, {copied}, scatter, x, good, out);
    const auto right = add_kernel(graph, {top}, bystander, unrelated, 0);
    add_kernel(graph, {left, right}, finish, out);
    launch_graph(instantiate(graph));
}

void updated()
{
    const cudaGraph_t graph = new_graph();
    const auto first = add_kernel(graph, {}, prepare, x);
    const auto middle = add_kernel(graph, {first}, ops::shift<float>, x, out, 0);
    add_kernel(graph, {middle}, finish, out);
    const cudaGraphExec_t exec = instantiate(graph);
    launch_graph(exec);
    CHECK(set_kernel(exec, middle, ops::shift<float>, x, out, FAR));
    launch_graph(exec);
}

void recaptured()
{
    const cudaGraph_t first = capture(stream, [] { shift_by(0); });
    const cudaGraphExec_t exec = instantiate(first);
    launch_graph(exec);
    CHECK(cudaGraphDestroy(first));
    const cudaGraph_t second = capture(stream, [] { shift_by(FAR); });
    cudaGraphExecUpdateResultInfo info;
    CHECK(cudaGraphExecUpdate(exec, second, &info));
    launch_graph(exec);
}

void child()
{
    const cudaGraph_t inner = new_graph(), outer = new_graph();
    const auto before = add_kernel(inner, {}, bystander, out, 0);
    const auto guilty = add_kernel(inner, {before}, scatter, x, bad, out);
    add_kernel(inner, {guilty}, follower, out);
    const auto first = add_kernel(outer, {}, prepare, x);
    add_kernel(outer, {add_child(outer, {first}, inner)}, finish, out);
    launch_graph(instantiate(outer));
}

void pooled()
{
    launch_graph(instantiate(capture(stream, [] {
        long *indexes = nullptr;
        float *scratch = nullptr;
        const size_t bytes = THREADS * sizeof(long);
        CHECK(cudaMallocAsync(&indexes, bytes, stream));
        CHECK(cudaMallocAsync(&scratch, MIB, stream));
        CHECK(cudaMemcpyAsync(indexes, bad, bytes, cudaMemcpyDeviceToDevice, stream));
        between_sound_kernels([&] { scatter<<<1, THREADS, 0, stream>>>(x, indexes, scratch); });
        CHECK(cudaFreeAsync(scratch, stream));
        CHECK(cudaFreeAsync(indexes, stream));
    })));
}

void cache()
{
    const long bytes = 40 * GIB;
    float *blocks = nullptr;
    CHECK(cudaMalloc(&blocks, bytes));
    CHECK(cudaMemset(blocks, 1, bytes));  // zeros would make a small capture too easy
    std::vector<int> numbers(THREADS);
    for (int i = 0; i < THREADS; i++)
        numbers[i] = i * (bytes / MIB / THREADS);
    numbers[BAD_THREAD] = FAR / CACHE_BLOCK;
    int *block_table = uploaded(numbers);
    float *rows = zeros<float>(THREADS * THREADS);
    between_sound_kernels(
        [&] { read_cache<<<THREADS, THREADS, 0, stream>>>(blocks, block_table, rows); });
}

void mapped()
{
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    size_t granule = 0;
    CHECK(cuMemGetAllocationGranularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    const size_t bytes = 3 * granule;
    CUdeviceptr base = 0;
    CHECK(cuMemAddressReserve(&base, 2 * bytes, 0, 0, 0));
    for (size_t offset = 0; offset < bytes; offset += granule) {
        CUmemGenericAllocationHandle handle;
        CHECK(cuMemCreate(&handle, granule, &properties, 0));
        CHECK(cuMemMap(base + offset, granule, 0, handle, 0));
    }
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK(cuMemSetAccess(base, bytes, &access, 1));
    CHECK(cuMemsetD8(base, 1, bytes));
    // The indexes start in the second handle, and the bad one lies in the third.
    long *indexes = (long *)(base + 2 * granule) - THREADS / 2;
    CHECK(cuMemcpyDtoD((CUdeviceptr)indexes, (CUdeviceptr)bad, THREADS * sizeof(long)));
    synchronize();
    between_sound_kernels([&] { gather<<<1, THREADS, 0, stream>>>((float *)base, indexes, out); });
}

void overwritten()
{
    between_sound_kernels([] { take_and_clear<<<1, THREADS, 0, stream>>>(x, bad, out); });
}

void freed()
{
    const long count = 64 * MIB / sizeof(float);
    float *buffer = zeros<float>(count);
    const auto copy = [&] { copy_row<<<1, THREADS, 0, stream>>>(buffer + count / 2, out); };
    between_sound_kernels(copy);
    synchronize();
    CHECK(cudaFree(buffer));
    between_sound_kernels(copy);
}

void assertion()
{
    between_sound_kernels([] { check_range<<<1, THREADS, 0, stream>>>(bad, THREADS); });
}

void refused()
{
    between_sound_kernels([] { too_wide<<<1, 2048, 0, stream>>>(x); });
}

void spin()
{
    int *flag = zeros<int>(1);
    between_sound_kernels([&] { wait_for_flag<<<1, 1, 0, stream>>>(flag); });
}

void destroyed()
{
    const CUcontext context = new_context();
    CUstream stale = nullptr;
    CHECK(cuStreamCreate(&stale, CU_STREAM_NON_BLOCKING));
    follower<<<1, THREADS, 0, stale>>>(zeros<float>());
    synchronize();
    CHECK(cuCtxDestroy(context));  // the primary context is current again
    between_sound_kernels([&] { CHECK(cuStreamQuery(stale)); });
}

void unchecked()
{
    shift_by(FAR);
    cudaDeviceSynchronize();
    puts("done");
    exit(0);
}

const std::map<std::string, void (*)()> CASES = {
    {"far", far},           {"index", index},           {"table", table},
    {"streams", streams},   {"captured", captured},     {"branches", branches},
    {"updated", updated},   {"recaptured", recaptured}, {"child", child},
    {"pooled", pooled},     {"cache", cache},           {"mapped", mapped},
    {"freed", freed},       {"assert", assertion},      {"overwritten", overwritten},
    {"refused", refused},   {"spin", spin},             {"destroyed", destroyed},
    {"unchecked", unchecked}, {"wide", wide},           {"widegraph", widegraph},
    {"overlapped", overlapped},
};
}

// ---- The kernels of `sound`. A launch that is lost, repeated or out of order changes the result.

__global__ void mix(unsigned *x, unsigned key)
{
    x[threadIdx.x] = 31 * x[threadIdx.x] + key + threadIdx.x;
}

__global__ void merge(unsigned *x, const unsigned *other)
{
    x[threadIdx.x] = 7 * x[threadIdx.x] + other[threadIdx.x];
}

__global__ void mix_overlapped(unsigned *x, unsigned key)
{
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
    cudaGridDependencySynchronize();
    pause_for(MILLISECOND);  // a successor that does not wait for this kernel overtakes it
    x[threadIdx.x] = 31 * x[threadIdx.x] + key;
#endif
}

__global__ void reverse_in_grid(unsigned *x)
{
    const auto grid = cooperative_groups::this_grid();
    const unsigned opposite = x[THREADS - 1 - grid.thread_rank()];
    grid.sync();
    x[grid.thread_rank()] = 3 * opposite + blockIdx.x;
}

__global__ void reverse_in_cluster(unsigned *x)
{
#if __CUDA_ARCH__ >= 900
    const auto cluster = cooperative_groups::this_cluster();
    const unsigned opposite = x[THREADS - 1 - cluster.thread_rank()];
    cluster.sync();
    x[cluster.thread_rank()] = 5 * opposite + cluster.num_blocks();
#endif
}

__global__ void count_down(unsigned *left, cudaGraphConditionalHandle again)
{
    if (threadIdx.x == 0)
        cudaGraphSetConditional(again, --*left > 0);
}

__global__ void empty() {}

// ---- The parts of `sound`

namespace sound {
unsigned *x, *y;
cudaStream_t stream;

void set_up()
{
    x = zeros<unsigned>();
    y = zeros<unsigned>();
    stream = new_stream();
}

void print_result(const unsigned *buffer = x, size_t count = THREADS)
{
    std::vector<unsigned> values(count);
    synchronize();
    CHECK(cudaMemcpy(values.data(), buffer, count * sizeof(unsigned), cudaMemcpyDeviceToHost));
    unsigned long hash = 0;
    for (const unsigned value : values)
        hash = 1000003 * hash + value;
    printf("result %016lx\n", hash);
}

void run(cudaGraphExec_t exec)
{
    CHECK(cudaGraphLaunch(exec, stream));
    print_result();
}

void print_shape(cudaGraph_t graph)
{
    constexpr size_t ROOM = 256;
    size_t nodes = 0, roots = 0, edges = ROOM, programmatic = 0;
    cudaGraphNode_t from[ROOM], to[ROOM];
    cudaGraphEdgeData data[ROOM] = {};
    CHECK(cudaGraphGetNodes(graph, nullptr, &nodes));
    CHECK(cudaGraphGetRootNodes(graph, nullptr, &roots));
    CHECK(cudaGraphGetEdges(graph, from, to, data, &edges));
    for (size_t i = 0; i < edges; i++)
        programmatic += data[i].type == cudaGraphDependencyTypeProgrammatic;
    printf("%zu nodes, %zu roots, %zu edges, %zu programmatic\n", nodes, roots, edges,
           programmatic);
}

void update(cudaGraphExec_t exec, cudaGraph_t graph, bool must_succeed = true)
{
    cudaGraphExecUpdateResultInfo info = {};
    if (must_succeed)
        CHECK(cudaGraphExecUpdate(exec, graph, &info));
    else
        SHOW(cudaGraphExecUpdate(exec, graph, &info));
    printf("update result %d\n", (int)info.result);
    print_shape(graph);
    run(exec);
}

template <class Work> void eager_and_captured(Work work)
{
    work();
    print_result();
    const cudaGraph_t graph = capture(stream, work);
    print_shape(graph);
    const cudaGraphExec_t exec = instantiate(graph);
    print_shape(graph);
    run(exec);
    run(exec);
    update(exec, capture(stream, work));
}

// Each thread gets a row of its own. Statuses are printed afterwards, in the threads' order.
template <class Work> void in_threads(int count, Work work)
{
    unsigned *rows = zeros<unsigned>(count * THREADS);
    std::vector<std::vector<int>> statuses(count);
    std::vector<std::thread> threads;
    for (int i = 0; i < count; i++)
        threads.emplace_back([&, i] {
            statuses[i].push_back(cudaSetDevice(0));
            work(rows + i * THREADS, i, statuses[i]);
            statuses[i].push_back(cudaGetLastError());
        });
    for (int i = 0; i < count; i++) {
        threads[i].join();
        printf("thread %d:", i);
        for (const int status : statuses[i]) {
            printf(" %d", status);
            failed |= status != 0;
        }
        puts("");
    }
    print_result(rows, count * THREADS);
}

struct Chain {
    cudaGraph_t graph;
    cudaGraphNode_t first, middle, last;
};

Chain chain(unsigned key)
{
    const cudaGraph_t graph = new_graph();
    const auto first = add_kernel(graph, {}, mix, y, key);
    const auto middle = add_kernel(graph, {first}, mix, x, key + 1);
    return {graph, first, middle, add_kernel(graph, {middle}, merge, x, y)};
}

void launches()
{
    mix<<<1, THREADS>>>(x, 1);
    print_result();
    CUfunction function = nullptr;
    unsigned key = 2;
    void *arguments[] = {&x, &key};
    CHECK(cudaGetFuncBySymbol(&function, (const void *)mix));
    CHECK(cuLaunchKernel(function, 1, 1, 1, THREADS, 1, 1, 0, stream, arguments, nullptr));
    struct { unsigned *x; unsigned key; } packed = {x, 3};
    size_t bytes = sizeof packed.x + sizeof packed.key;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                     CU_LAUNCH_PARAM_END};
    CHECK(cuLaunchKernel(function, 1, 1, 1, THREADS, 1, 1, 0, stream, nullptr, extra));
    print_result();
    eager_and_captured([] {
        mix<<<1, THREADS, 0, stream>>>(y, 4);
        merge<<<1, THREADS, 0, stream>>>(x, y);
    });
}

void many_streams()
{
    const int count = 300;
    unsigned *rows = zeros<unsigned>(count * THREADS);
    for (int round = 0; round < 3; round++) {  // later rounds get the same handles again
        std::vector<cudaStream_t> streams(count);
        int failures = 0;
        for (auto &each : streams)
            failures += cudaStreamCreate(&each) != cudaSuccess;
        for (int i = 0; i < 4 * count; i++)
            mix<<<1, THREADS, 0, streams[i % count]>>>(rows + i % count * THREADS, i);
        for (auto &each : streams)  // some are still busy, which is legal
            failures += cudaStreamDestroy(each) != cudaSuccess;
        printf("%d calls failed\n", failures);
        failed |= failures != 0;
        print_result(rows, count * THREADS);
    }
}

void many_threads()
{
    in_threads(8, [](unsigned *row, int number, std::vector<int> &statuses) {
        cudaStream_t own = nullptr;
        statuses.push_back(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
        for (int i = 0; i < 2000; i++)
            mix<<<1, THREADS, 0, own>>>(row, number + i);
        statuses.push_back(cudaStreamSynchronize(own));
        statuses.push_back(cudaStreamDestroy(own));
    });
    in_threads(8, [](unsigned *row, int number, std::vector<int> &statuses) {
        for (int i = 0; i < 500; i++)
            mix<<<1, THREADS, 0, stream>>>(row, number + i);
        statuses.push_back(cudaStreamSynchronize(stream));
    });
}

void per_thread_stream()
{
    // This is the entry point that `--default-stream per-thread` calls.
    decltype(&cuLaunchKernel) launch = nullptr;
    CUfunction function = nullptr;
    CHECK(cuGetProcAddress("cuLaunchKernel", (void **)&launch, 12000,
                           CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, nullptr));
    CHECK(cudaGetFuncBySymbol(&function, (const void *)mix));
    in_threads(4, [&](unsigned *row, int number, std::vector<int> &statuses) {
        const auto both_ways = [&] {
            void *arguments[] = {&row, &number};
            mix<<<1, THREADS, 0, cudaStreamPerThread>>>(row, 9);
            statuses.push_back(launch(function, 1, 1, 1, THREADS, 1, 1, 0, 0, arguments, nullptr));
        };
        cudaGraph_t graph = nullptr;
        cudaGraphExec_t exec = nullptr;
        both_ways();
        statuses.push_back(
            cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeThreadLocal));
        both_ways();
        statuses.push_back(cudaStreamEndCapture(cudaStreamPerThread, &graph));
        statuses.push_back(cudaGraphInstantiate(&exec, graph));
        statuses.push_back(cudaGraphLaunch(exec, cudaStreamPerThread));
        both_ways();
        statuses.push_back(cudaStreamSynchronize(cudaStreamPerThread));
    });
}

// While a capture in global mode lasts, an allocation or a wait in any thread ruins it.
void launch_during_capture()
{
    const cudaStream_t unused = new_stream();
    load(mix, merge);
    const cudaGraph_t graph = capture(stream, [&] {
        cudaError_t other_thread = cudaSuccess;
        mix<<<1, THREADS, 0, stream>>>(x, 1);
        std::thread([&] {
            mix<<<1, THREADS, 0, unused>>>(y, 2);
            other_thread = cudaGetLastError();
        }).join();
        CHECK(other_thread);
        merge<<<1, THREADS, 0, stream>>>(x, y);
    });
    print_result(y);
    print_shape(graph);
    run(instantiate(graph));
}

void two_instantiations()
{
    const Chain nodes = chain(1);
    print_shape(nodes.graph);
    const cudaGraphExec_t first = instantiate(nodes.graph), second = instantiate(nodes.graph);
    print_shape(nodes.graph);
    CHECK(set_kernel(second, nodes.middle, mix, x, 50));
    run(first);
    run(second);
    CHECK(cudaGraphExecDestroy(first));
    run(second);
    add_kernel(nodes.graph, {nodes.last}, mix, x, 60);
    print_shape(nodes.graph);
    run(second);
    run(instantiate(nodes.graph));
}

void set_kernel_parameters()
{
    const Chain nodes = chain(1);
    const cudaGraphExec_t exec = instantiate(nodes.graph);
    CHECK(set_kernel(exec, nodes.middle, mix, x, 10));
    run(exec);
    CHECK(set_kernel(exec, nodes.middle, merge, x, y));  // another kernel altogether
    run(exec);
    const Chain other = chain(20);
    update(exec, other.graph);
    CHECK(cudaGraphDestroy(other.graph));
    CHECK(set_kernel(exec, nodes.first, mix, y, 30));  // still the first graph's nodes
    run(exec);

    // llama.cpp edits the graph's own node, and then updates with the same graph.
    cudaKernelNodeParams parameters = {};
    unsigned key = 40;
    void *arguments[] = {&x, &key};
    CHECK(cudaGraphKernelNodeGetParams(nodes.middle, &parameters));
    parameters.kernelParams = arguments;
    CHECK(cudaGraphKernelNodeSetParams(nodes.middle, &parameters));
    update(exec, nodes.graph);
}

void update_with_branches()
{
    const cudaStream_t side = new_stream();
    const auto diamond = [&](unsigned key, int length) {
        return capture(stream, [&] {
            mix<<<1, THREADS, 0, stream>>>(x, key);
            order(stream, side);
            for (int i = 0; i < length; i++)
                mix<<<1, THREADS, 0, side>>>(y, key + i);
            mix<<<1, THREADS, 0, stream>>>(x, key + 5);
            order(side, stream);
            merge<<<1, THREADS, 0, stream>>>(x, y);
        });
    };
    const cudaGraph_t graph = diamond(1, 2);
    print_shape(graph);
    const cudaGraphExec_t exec = instantiate(graph);
    run(exec);
    update(exec, graph);
    update(exec, diamond(10, 2));
    CHECK(cudaGraphDestroy(graph));
    update(exec, diamond(20, 2));
    update(exec, diamond(30, 3), false);  // another topology is refused, and changes nothing
    update(exec, diamond(40, 2));
}

void set_copy_parameters()
{
    unsigned *filled = zeros<unsigned>(), *other = indexes_with(77u);
    const cudaGraph_t graph = new_graph();
    const auto fill = add_memset(graph, {}, filled, 5);
    const auto first = add_kernel(graph, {fill}, merge, x, filled);
    const auto copy = add_memcpy(graph, {first}, y, filled);
    add_kernel(graph, {copy}, merge, x, y);
    const cudaGraphExec_t exec = instantiate(graph);
    run(exec);
    const cudaMemsetParams parameters = filling(filled, 6);
    CHECK(cudaGraphExecMemsetNodeSetParams(exec, fill, &parameters));
    run(exec);
    CHECK(cudaGraphExecMemcpyNodeSetParams1D(exec, copy, y, other, THREADS * sizeof(unsigned),
                                             cudaMemcpyDeviceToDevice));
    run(exec);
}

void disabled_nodes()
{
    const Chain nodes = chain(1);
    const cudaGraphExec_t exec = instantiate(nodes.graph);
    for (const unsigned wanted : {0, 1}) {
        unsigned enabled = 2;
        CHECK(cudaGraphNodeSetEnabled(exec, nodes.middle, wanted));
        CHECK(cudaGraphNodeGetEnabled(exec, nodes.middle, &enabled));
        printf("enabled %u\n", enabled);
        run(exec);
        update(exec, chain(10).graph);
    }
}

void child_graphs()
{
    const auto parent = [](unsigned key) {
        const cudaGraph_t graph = new_graph();
        const auto first = add_kernel(graph, {}, mix, x, key);
        const auto middle = add_child(graph, {first}, chain(key).graph);
        return Chain{graph, first, middle, add_kernel(graph, {middle}, mix, x, key + 7)};
    };
    const Chain nodes = parent(1);
    const cudaGraphExec_t exec = instantiate(nodes.graph);
    cudaGraph_t embedded = nullptr;
    CHECK(cudaGraphChildGraphNodeGetGraph(nodes.middle, &embedded));
    print_shape(embedded);
    run(exec);
    cudaGraphNode_t root = nullptr;
    size_t count = 1;
    CHECK(cudaGraphGetRootNodes(embedded, &root, &count));
    SHOW(set_kernel(exec, root, mix, y, 5));
    run(exec);
    const cudaGraph_t replacement = chain(10).graph;
    CHECK(cudaGraphExecChildGraphNodeSetParams(exec, nodes.middle, replacement));
    print_shape(replacement);
    run(exec);
    update(exec, parent(20).graph);
}

void destroyed_graph()
{
    const cudaGraph_t graph = chain(1).graph;
    const cudaGraphExec_t exec = instantiate(graph);
    cudaGraph_t clone = nullptr;
    CHECK(cudaGraphClone(&clone, graph));
    CHECK(cudaGraphDestroy(graph));
    print_shape(clone);
    run(instantiate(clone));
    CHECK(cudaGraphUpload(exec, stream));
    run(exec);
    CHECK(cudaGraphLaunch(exec, stream));
    CHECK(cudaGraphExecDestroy(exec));  // a launch in flight still completes
    print_result();
}

// A graph that allocates can be neither cloned nor instantiated twice.
void allocating_graph()
{
    const cudaGraph_t graph = capture(stream, [] {
        unsigned *scratch = nullptr;
        CHECK(cudaMallocAsync(&scratch, THREADS * sizeof(unsigned), stream));
        CHECK(cudaMemsetAsync(scratch, 1, THREADS * sizeof(unsigned), stream));
        mix<<<1, THREADS, 0, stream>>>(scratch, 1);
        merge<<<1, THREADS, 0, stream>>>(x, scratch);
        CHECK(cudaFreeAsync(scratch, stream));
    });
    const cudaGraphExec_t exec = instantiate(graph, cudaGraphInstantiateFlagAutoFreeOnLaunch);
    print_shape(graph);
    run(exec);
    run(exec);
}

// The legal way to run a graph inside a capture is to add it as a child node.
void graph_inside_capture()
{
    const cudaGraph_t inner = chain(1).graph;
    const cudaGraph_t outer = capture(stream, [&] {
        cudaStreamCaptureStatus status;
        cudaGraph_t growing = nullptr;
        const cudaGraphNode_t *last = nullptr;
        const cudaGraphEdgeData *edges = nullptr;
        size_t count = 0;
        mix<<<1, THREADS, 0, stream>>>(x, 5);
        CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &growing, &last, &edges, &count));
        cudaGraphNode_t node = add_child(growing, Nodes(last, last + count), inner);
        CHECK(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1,
                                                  cudaStreamSetCaptureDependencies));
        mix<<<1, THREADS, 0, stream>>>(x, 6);
    });
    print_shape(outer);
    run(instantiate(outer));
}

// A graph with a conditional node cannot be cloned either.
void graph_inside_loop()
{
    unsigned *left = uploaded(std::vector<unsigned>{5});
    const cudaGraph_t graph = new_graph();
    cudaGraphConditionalHandle again = 0;
    CHECK(cudaGraphConditionalHandleCreate(&again, graph, 1, cudaGraphCondAssignDefault));
    cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
    parameters.conditional.handle = again;
    parameters.conditional.type = cudaGraphCondTypeWhile;
    parameters.conditional.size = 1;
    cudaGraphNode_t first = add_kernel(graph, {}, mix, x, 1), loop = nullptr;
    CHECK(cudaGraphAddNode(&loop, graph, &first, nullptr, 1, &parameters));
    if (!loop)
        return;
    const cudaGraph_t body = parameters.conditional.phGraph_out[0];
    add_kernel(body, {add_kernel(body, {}, mix, x, 2)}, count_down, left, again);
    add_kernel(graph, {loop}, mix, x, 3);
    run(instantiate(graph));
    print_shape(graph);
    print_shape(body);
}

void dependent_launch()
{
    cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t configuration = {1, THREADS, 0, stream, &overlap, 1};
    eager_and_captured([&] {
        mix_overlapped<<<1, THREADS, 0, stream>>>(x, 1);
        for (const unsigned key : {2, 3, 4})
            CHECK(cudaLaunchKernelEx(&configuration, mix_overlapped, x, key));
        mix<<<1, THREADS, 0, stream>>>(x, 5);
    });
}

void cooperative_launch()
{
    eager_and_captured([] {
        void *arguments[] = {&x};
        mix<<<1, THREADS, 0, stream>>>(x, 1);
        CHECK(cudaLaunchCooperativeKernel((void *)reverse_in_grid, 4, THREADS / 4, arguments, 0,
                                          stream));
        mix<<<1, THREADS, 0, stream>>>(x, 2);
    });
}

void cluster_launch()
{
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {4, 1, 1};
    const cudaLaunchConfig_t configuration = {4, THREADS / 4, 0, stream, &cluster, 1};
    eager_and_captured([&] {
        mix<<<1, THREADS, 0, stream>>>(x, 1);
        CHECK(cudaLaunchKernelEx(&configuration, reverse_in_cluster, x));
        mix<<<1, THREADS, 0, stream>>>(x, 2);
    });
}

void contexts()
{
    for (int round = 0; round < 3; round++) {
        const CUcontext context = new_context();
        set_up();
        launches();
        CHECK(cuCtxDestroy(context));
    }
    set_up();  // in the primary context again
    launches();
}

void device_reset()
{
    for (int round = 0; round < 2; round++) {
        launches();
        CHECK(cudaDeviceReset());
        set_up();
    }
    launches();
    set_kernel_parameters();
}

void fork_and_exec()
{
    const std::string program = std::filesystem::read_symlink("/proc/self/exe");
    for (const bool execute : {false, true}) {
        mix<<<1, THREADS, 0, stream>>>(x, 1);
        const pid_t child = fork();
        if (child == 0) {
            if (execute)
                execl(program.c_str(), program.c_str(), "sound", "launches", (char *)nullptr);
            _exit(execute ? 127 : 0);
        }
        int status = -1;
        if (child > 0)
            waitpid(child, &status, 0);
        printf("child status %d\n", status);
        failed |= status != 0;
        mix<<<1, THREADS, 0, stream>>>(x, 2);
        print_result();
    }
}

#define PART(name) {#name, name}
const std::pair<std::string, void (*)()> PARTS[] = {
    PART(launches),              PART(many_streams),          PART(many_threads),
    PART(per_thread_stream),     PART(launch_during_capture), PART(two_instantiations),
    PART(set_kernel_parameters), PART(update_with_branches),  PART(set_copy_parameters),
    PART(disabled_nodes),        PART(child_graphs),          PART(destroyed_graph),
    PART(allocating_graph),      PART(graph_inside_capture),  PART(graph_inside_loop),
    PART(dependent_launch),      PART(cooperative_launch),    PART(cluster_launch),
    PART(contexts),              PART(device_reset),          PART(fork_and_exec),
};

int run_parts(const std::string &only)
{
    print_every_status = true;
    bool found = false;
    for (const auto &[name, part] : PARTS) {
        if (!only.empty() && name != only)
            continue;
        found = true;
        printf("== %s\n", name.c_str());
        set_up();
        part();
    }
    if (!found)
        fprintf(stderr, "no part is called %s\n", only.c_str());
    return found ? failed : 2;
}
}

// ---- `many`

long resident_bytes()
{
    long size = 0, resident = 0;
    std::ifstream("/proc/self/statm") >> size >> resident;
    return resident * sysconf(_SC_PAGESIZE);
}

long disk_bytes()
{
    const char *folder = getenv("GPUDIAG_WATCH");
    if (!folder)
        return 0;
    long bytes = 0;
    struct stat status;
    for (const auto &entry : std::filesystem::recursive_directory_iterator(folder))
        if (stat(entry.path().c_str(), &status) == 0 && S_ISREG(status.st_mode))
            bytes += 512 * status.st_blocks;
    return bytes;
}

void many(long count)
{
    using Clock = std::chrono::steady_clock;
    std::chrono::duration<double, std::micro> spent{};
    empty<<<1, 1>>>();  // the context and the module are not timed
    synchronize();
    long done = 0;
    for (const long goal : {count / 10, count}) {
        const auto start = Clock::now();
        for (; done < goal; done++)
            empty<<<1, 1>>>();
        synchronize();
        spent += Clock::now() - start;
        printf("launches %ld resident_bytes %ld disk_bytes %ld\n", done, resident_bytes(),
               disk_bytes());
    }
    printf("microseconds_per_launch %.3f\n", spent.count() / count);
}

int main(int count, char **arguments)
{
    setvbuf(stdout, nullptr, _IOLBF, 0);  // a crash or a fork must not lose or repeat a line
    const std::string name = count > 1 ? arguments[1] : "", option = count > 2 ? arguments[2] : "";
    if (name == "sound")
        return sound::run_parts(option);
    if (name == "many" && atol(option.c_str()) > 0) {
        many(atol(option.c_str()));
        return 0;
    }
    if (!faulty::CASES.count(name)) {
        fputs("usage: recorded CASE | sound [PART] | many N\n", stderr);
        return 2;
    }
    faulty::set_up();
    faulty::CASES.at(name)();
    synchronize();
    puts("no error");
}
