// A stand-in for libnccl.so.2. Ranks do not talk, and buffers are left alone: a collective only
// launches its kernel. With FAKE_NCCL_STUCK_AT=N, this process's Nth collective spins, from 1 on.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "api.h"

enum { CUDA_FAILED = 1, INVALID_ARGUMENT = 4, SPLIT_NO_COLOR = -1 };
typedef struct { char bytes[128]; } UniqueId;
typedef struct { int count, rank; word module; } Communicator;

static void *find_in_driver(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *function;
    typeof(cuGetProcAddress_v2) *get = dlsym(driver, "cuGetProcAddress_v2");
    get(name, &function, 12000, 0, 0);
    return function;
}

#define DRIVER(name) ((typeof(name) *)find_in_driver(#name))

int ncclGetUniqueId(UniqueId *id)
{
    static word made;
    word contents[] = {getpid(), time(0), ++made};
    *id = (UniqueId){0};
    memcpy(id, contents, sizeof contents);
    return 0;
}

int ncclCommInitRank(Communicator **communicator, int count, UniqueId id, int rank)
{
    static const char ptx[] = ".version 8.0\n.target sm_90\n.address_size 64\n";
    word module;
    *(volatile char *)id.bytes = rank;  // a function may change its copy of an argument
    if (rank < 0 || rank >= count)
        return INVALID_ARGUMENT;
    if (DRIVER(cuModuleLoadData)(&module, ptx))
        return CUDA_FAILED;
    *communicator = malloc(sizeof **communicator);
    **communicator = (Communicator){count, rank, module};
    return 0;
}

// No rank knows the others' colors, so the new communicator has its parent's size and rank.
int ncclCommSplit(Communicator *parent, int color, int key, Communicator **communicator,
                  void *config)
{
    *communicator = 0;
    if (color == SPLIT_NO_COLOR)
        return 0;
    return ncclCommInitRank(communicator, parent->count, (UniqueId){0}, parent->rank);
}

int ncclCommCount(Communicator *communicator, int *count)
{
    *count = communicator->count;
    return 0;
}
int ncclCommUserRank(Communicator *communicator, int *rank)
{
    *rank = communicator->rank;
    return 0;
}
int ncclCommDestroy(Communicator *communicator) { free(communicator); return 0; }

static int launch(const char *name, Communicator *communicator, word stream)
{
    static const int never_set = 0, already_set = 1;
    static _Atomic int collectives;
    const char *stuck_at = getenv("FAKE_NCCL_STUCK_AT");
    const int *flag = stuck_at && ++collectives == atoi(stuck_at) ? &never_set : &already_set;

    word size = sizeof flag;
    void *extra[] = {EXTRA_BUFFER, &flag, EXTRA_BUFFER_SIZE, &size, 0};
    LaunchConfig config = {{1, 1, 1}, {96, 1, 1}, .stream = stream};
    Function *function;
    if (DRIVER(cuModuleGetFunction)(&function, communicator->module, name))
        return CUDA_FAILED;
    return DRIVER(cuLaunchKernelEx)(&config, function, 0, extra) ? CUDA_FAILED : 0;
}

int ncclAllReduce(const void *from, void *to, word count, int type, int operation,
                  Communicator *communicator, word stream)
{
    return launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL", communicator, stream);
}

int ncclBroadcast(const void *from, void *to, word count, int type, int root,
                  Communicator *communicator, word stream)
{
    return launch("ncclDevKernel_Broadcast_RING_LL", communicator, stream);
}
