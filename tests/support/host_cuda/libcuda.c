// A stand-in for libcuda.so.1 whose GPU is this process: virtual memory is mmap, kernels are C
// functions, and a SIGSEGV in one becomes the sticky error 700. It calls CUPTI's subscriber too.
// A kernel is found by its name, whatever the module holds; kernels.cu has the same in CUDA.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define GRANULE (2ul << 20)
#define API(...) (__VA_ARGS__) { if (sticky) return sticky;
#define NOTHING(name) int name() { return sticky; }
typedef unsigned long word;
static int sticky, memory_file = -1;
static word memory_top = GRANULE, memory_used, capturing;
static sigjmp_buf escape;

typedef struct { int count; float *data; } View;
#define ARG(type, n) (*(type *)args[n])
static void add(void **args, int i) { if (i < ARG(int, 2)) ARG(float *, 1)[i] = ARG(float *, 0)[i] + 1; }
static void fill(void **args, int i) { if (i < ARG(int, 2)) ARG(float *, 0)[ARG(int, 1) + i] = 7; }
static void gather(void **args, int i) { ARG(float *, 2)[i] = ARG(float *, 0)[ARG(int *, 1)[i]]; }
static void in_view(void **args, int i) { if (i < ARG(View, 0).count) ARG(View, 0).data[i] = 1; }
static void in_table(void **args, int i) { ARG(float **, 0)[0][i] = 1; }
static void accumulate(void **args, int i) { ARG(float *, 0)[i] += 1; }
static void unsteady(void **args, int i) { static int launches; ARG(int *, 0)[i] = launches++; }
typedef struct { const char *name; void (*run)(void **, int); int sizes[4]; } Kernel;
static Kernel kernels[] = {
    {"_Z3addPKfPfi", add, {8, 8, 4}}, {"fill", fill, {8, 4, 4}}, {"gather", gather, {8, 8, 8}},
    {"in_view", in_view, {16}}, {"in_table", in_table, {8}}, {"accumulate", accumulate, {8}},
    {"unsteady", unsteady, {8}}, {0}};

void (*subscriber)(void *, int, int, void *);
static void tell(int number, int site, void *parameters, int *result, const char *symbol)
{
    word data[9] = {site, 0, (word)parameters, (word)result, (word)symbol};
    if (subscriber)
        subscriber(0, 1, number, data);
}

static void on_segv(int number) { siglongjmp(escape, 1); }

int cuLaunchKernel(Kernel *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, word stream, void **args, void **extra)
{
    struct { Kernel *f; unsigned sizes[7]; word stream; void **args, **extra; } parameters =
        {kernel, {gx, gy, gz, bx, by, bz, shared}, stream, args, extra};
    int result = 0;
    tell(307, 0, &parameters, &result, kernel->name);
    result = sticky ? sticky : bx * by * bz > 1024 || !gx;
    struct sigaction ours = {.sa_handler = on_segv}, theirs;
    sigaction(SIGSEGV, &ours, &theirs);
    if (sigsetjmp(escape, 1))
        sticky = 700;
    else if (!result && !(stream && stream == capturing))
        for (unsigned i = 0; i < gx * bx; i++)
            kernel->run(args, i);
    sigaction(SIGSEGV, &theirs, 0);
    tell(307, 1, &parameters, &result, kernel->name);
    return result;
}

int cuLaunchKernelEx(unsigned *c, Kernel *kernel, void **args, void **extra)
{
    return cuLaunchKernel(kernel, c[0], c[1], c[2], c[3], c[4], c[5], c[6], 0, args, extra);
}

int cuModuleLoadData(word *module, void *image)
{
    word parameters[8] = {(word)module, (word)image};
    int result = 0;
    *module = 1;
    tell(19, 1, parameters, &result, 0);
    return 0;
}

int cuModuleGetFunction(Kernel **kernel, word module, const char *name)
{
    for (*kernel = kernels; (*kernel)->name && strcmp((*kernel)->name, name); ++*kernel) {}
    return (*kernel)->name ? 0 : 500;
}

int cuFuncGetModule API(word *module, Kernel *kernel) *module = 1; return 0; }
int cuFuncGetAttribute API(int *value, int which, Kernel *kernel)
    *value = which == 0 ? 1024 : which == 8 ? 48 << 10 : 0;  // threads, and dynamic shared memory
    return 0;
}
int cuFuncGetParamInfo API(Kernel *kernel, word n, word *offset, word *size)
    *offset = 8 * n;
    return !(*size = kernel->sizes[n]);
}

int cuDeviceGetAttribute(int *value, int which, int device)
{
    *value = which <= 4 ? 1024 : which <= 7 ? 65535 : which == 97 ? 1 << 16
           : which == 8 ? 48 << 10 : which == 75 ? 9  // shared memory, and compute capability 9.0
           : which == 102 && !getenv("FAKE_NO_MAPPING");
    return 0;
}

int cuMemGetAllocationGranularity API(word *granule) *granule = GRANULE; return 0; }
int cuMemGetInfo_v2 API(word *free, word *total) *free = (*total = 2ul << 30) - memory_used; return 0; }

// A handle is where the memory lies in one file, and how many granules it has.
int cuMemCreate API(word *handle, word bytes)
    if (memory_used + bytes > 2ul << 30)
        return 2;
    if (memory_file < 0)
        memory_file = memfd_create("gpu", 0);
    *handle = memory_top + bytes / GRANULE;
    memory_used += bytes;
    return !!ftruncate(memory_file, memory_top += bytes);
}

int cuMemRelease API(word handle) memory_used -= handle % GRANULE * GRANULE; return 0; }

int cuMemAddressReserve API(word *address, word bytes)
    word at = (word)mmap(0, bytes + GRANULE, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *address = (at + GRANULE) / GRANULE * GRANULE;
    return at == -1ul ? 2 : 0;
}

int cuMemAddressFree API(void *address, word bytes) return !!munmap(address, bytes); }
int cuMemMap API(void *address, word bytes, word offset, word handle)
    return address != mmap(address, bytes, 0, MAP_SHARED | MAP_FIXED, memory_file, handle / GRANULE * GRANULE);
}
// The third int of a CUmemAccessDesc is 1 to read, and 3 to write too, as mprotect has it.
int cuMemSetAccess API(void *address, word bytes, int *access) return !!mprotect(address, bytes, access[2]); }
int cuMemUnmap API(void *address, word bytes)
    return address != mmap(address, bytes, 0, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

static word plain[4096][2], plain_count;
int cuMemAlloc_v2 API(void **address, word bytes)
    if (bytes > 2ul << 30)
        return 2;
    *address = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    plain[plain_count][0] = (word)*address, plain[plain_count++][1] = bytes;
    return 0;
}

int cuMemGetAddressRange_v2 API(word *start, word *bytes, word address)
    for (word n = 0; n < plain_count; n++)
        if (address - (*start = plain[n][0]) < (*bytes = plain[n][1]))
            return 0;
    return 1;
}

int cuPointerGetAttribute(void *value, int which, word address)
{
    word start, bytes;
    return cuMemGetAddressRange_v2(&start, &bytes, address);
}

#define COPY(name) int name API(void *to, void *from, word bytes) memcpy(to, from, bytes); return 0; }
#define SET(name) int name API(void *to, unsigned char byte, word bytes) memset(to, byte, bytes); return 0; }
COPY(cuMemcpyHtoD_v2) COPY(cuMemcpyDtoH_v2) COPY(cuMemcpyDtoHAsync_v2)
SET(cuMemsetD8_v2) SET(cuMemsetD8Async)
NOTHING(cuCtxSynchronize) NOTHING(cuMemHostRegister_v2) NOTHING(cuFuncSetAttribute)
NOTHING(cuStreamCreate) NOTHING(cuMemFree_v2)
int busy;
int cuStreamQuery() { return sticky ? sticky : busy ? 600 : 0; }
int cuStreamSynchronize(word stream) { return stream && stream == capturing ? abort(), 0 : sticky; }
int cuStreamBeginCapture(word stream) { capturing = stream; return 0; }
int cuStreamIsCapturing(word stream, int *status) { *status = stream && stream == capturing; return 0; }

int cuInit() { return 0; }
int cuGetExportTable() { return 801; }  // NVRTC asks for the driver's cache
int cuCtxPushCurrent_v2() { return 0; }
static word current;
int cuCtxSetCurrent(word context) { current = context; return 0; }
int cuCtxGetCurrent(word *context) { *context = current; return 0; }
int cuDevicePrimaryCtxGetState() { return 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetName(char *name) { strcpy(name, "Stand-in GPU"); return 0; }
int cuDeviceTotalMem_v2(word *bytes) { *bytes = 2ul << 30; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device) { return *device = 0; }
int cuCtxGetDevice(int *device) { return *device = 0; }
int cuDeviceGetUuid(char *uuid) { memset(uuid, 0xa0, 16); return 0; }
int cuDevicePrimaryCtxRetain(word *context) { *context = 1; return 0; }

int cuGetErrorName(int code, const char **name)
{
    *name = code == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS" : code == 1 ? "CUDA_ERROR_INVALID_VALUE"
          : code == 2 ? "CUDA_ERROR_OUT_OF_MEMORY" : 0;
    return !*name;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, word flags, int *status)
{
    char second[128];
    void *self = dlopen("libcuda.so.1", RTLD_NOW);
    snprintf(second, sizeof second, "%s_v2", name);
    if (!(*function = dlsym(self, second)))
        *function = dlsym(self, name);
    if (status)
        *status = !*function;
    return 0;
}
