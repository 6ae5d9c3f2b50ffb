// As much of CUDA's driver API as the recorder uses, and what its CUDA files share.
// Handles are words. A function that the driver lacks is a null pointer.
#pragma once
#include "recorder.h"

enum { NEWEST_CUDA = 13000, CUDA_NOT_SUPPORTED = 801 };
enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };
enum { ATTRIBUTE_COOPERATIVE = 2, ATTRIBUTE_CLUSTER = 4 };

// CUDA_KERNEL_NODE_PARAMS. Before CUDA 12 it ended with `extra`, and always had a function.
struct KernelNode {
    word function;
    unsigned grid[3], block[3], shared;
    void **values, **extra;
    word kernel, context;
};

// CUgraphEdgeData.
struct EdgeData {
    unsigned char from_port, to_port, type, reserved[5];
};

// CUmemAllocationProp.
struct MemoryProperties {
    int type, handle_types, location_type, device;
    word for_windows;
    unsigned char compression, can_rdma, rest[6];
};

#define DRIVER_FUNCTIONS(X) \
    X(cuCtxPushCurrent_v2, word) \
    X(cuCtxPopCurrent_v2, word *) \
    X(cuCtxSynchronize, void) \
    X(cuDeviceCanAccessPeer, int *, int, int) \
    X(cuDeviceGetDefaultMemPool, word *, int) \
    X(cuStreamCreate, word *, unsigned) \
    X(cuStreamQuery, word) \
    X(cuStreamGetFlags, word, unsigned *) \
    X(cuEventCreate, word *, unsigned) \
    X(cuEventRecord, word, word) \
    X(cuEventQuery, word) \
    X(cuEventDestroy_v2, word) \
    X(cuLaunchKernel, word, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
      word, void **, void **) \
    X(cuMemcpyDtoDAsync_v2, word, word, word, word) \
    X(cuMemGetInfo_v2, word *, word *) \
    X(cuMemGetAllocationGranularity, word *, const struct MemoryProperties *, int) \
    X(cuMemCreate, word *, word, const struct MemoryProperties *, word) \
    X(cuMemRelease, word) \
    X(cuMemAddressReserve, word *, word, word, word, word) \
    X(cuMemAddressFree, word, word) \
    X(cuMemMap, word, word, word, word, word) \
    X(cuMemUnmap, word, word) \
    X(cuMemSetAccess, word, word, const int *, word) \
    X(cuMemImportFromShareableHandle, word *, word, int) \
    X(cuPointerGetAttributes, unsigned, int *, void **, word) \
    X(cuCtxGetCurrent, word *) \
    X(cuCtxGetId, word, word *) \
    X(cuCtxGetDevice, int *) \
    X(cuDevicePrimaryCtxGetState, int, unsigned *, int *) \
    X(cuDevicePrimaryCtxRetain, word *, int) \
    X(cuDevicePrimaryCtxRelease_v2, int) \
    X(cuDeviceGetUuid, void *, int) \
    X(cuDeviceGetUuid_v2, void *, int) \
    X(cuDeviceGetAttribute, int *, int, int) \
    X(cuThreadExchangeStreamCaptureMode, int *) \
    X(cuStreamIsCapturing, word, int *) \
    X(cuStreamGetCtx, word, word *) \
    X(cuStreamSynchronize, word) \
    X(cuLaunchHostFunc, word, void (*)(void *), void *) \
    X(cuMemsetD8Async, word, unsigned char, word, word) \
    X(cuStreamWriteValue64_v2, word, word, word, unsigned) \
    X(cuMemHostRegister_v2, void *, word, unsigned) \
    X(cuMemHostGetDevicePointer_v2, word *, void *, unsigned) \
    X(cuMemGetAddressRange_v2, word *, word *, word) \
    X(cuIpcGetMemHandle, void *, word) \
    X(cuMemExportToShareableHandle, int *, word, int, word) \
    X(cuModuleLoadData, word *, const void *) \
    X(cuModuleGetFunction, word *, word, const char *) \
    X(cuFuncGetName, const char **, word) \
    X(cuKernelGetName, const char **, word) \
    X(cuFuncGetModule, word *, word) \
    X(cuFuncGetParamInfo, word, word, word *, word *) \
    X(cuKernelGetParamInfo, word, word, word *, word *) \
    X(cuKernelGetFunction, word *, word) \
    X(cuFuncGetAttribute, int *, int, word) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, word, int, word) \
    X(cuGraphGetNodes, word, word *, word *) \
    X(cuGraphNodeGetType, word, int *) \
    X(cuGraphNodeGetDependencies, word, word *, word *) \
    X(cuGraphNodeGetDependencies_v2, word, word *, struct EdgeData *, word *) \
    X(cuGraphAddDependencies, word, const word *, const word *, word) \
    X(cuGraphAddDependencies_v2, word, const word *, const word *, const struct EdgeData *, word) \
    X(cuGraphRemoveDependencies, word, const word *, const word *, word) \
    X(cuGraphRemoveDependencies_v2, word, const word *, const word *, const struct EdgeData *, \
      word) \
    X(cuGraphAddKernelNode_v2, word *, word, const word *, word, const struct KernelNode *) \
    X(cuGraphDestroyNode, word) \
    X(cuGraphKernelNodeGetParams_v2, word, struct KernelNode *) \
    X(cuGraphKernelNodeGetAttribute, word, int, void *) \
    X(cuGraphChildGraphNodeGetGraph, word, word *)

#define AS_MEMBER(name, ...) int (*name)(__VA_ARGS__);
extern struct Driver {
    DRIVER_FUNCTIONS(AS_MEMBER)
} cu;

// Call a function that the driver may lack, and tell whether it succeeded.
#define CU(name, ...) (cu.name && !cu.name(__VA_ARGS__))

// cuda_driver.c
void load_driver(const void *a_function);
bool is_sticky(int error);
bool is_capturing(word stream);
word stream_of(const struct Call *call, word stream);
enum { CAPTURE_RELAXED = 2 };
void swap_capture_mode(int *mode);

// cuda_changes.c
void change_before(const struct Launch *launch);
void change_after(const struct Launch *launch);
void fill_new_memory(word address, word size, word stream); // no stream: it is ready at once

// cuda_memory.c
struct Allocation *add_unfenced(word address, word size, word kind);
word free_in_the_driver(struct Call *call);

// frameworks.c
bool is_of_a_framework(word address);

// cuda_modules.c
ref module_of(word handle);

// cuda_kernels.c
struct KnownKernel {
    ref name, module, kernel;
    bool is_function; // of a module, and not a kernel of a library
    bool has_parameters;
    word unloads; // for a kernel whose name had to be asked for: how many there had been
    word parameters, argument_bytes;
    word (*layout)[2]; // offset and size
};
struct KnownKernel *known_kernel(word handle, const void *caller);
word argument_bytes(const struct KnownKernel *kernel, const struct KernelNode *node);
void put_arguments(char *to, const struct KnownKernel *kernel, const struct KernelNode *node);
void set_sizes(struct Launch *launch, const struct KernelNode *node);
void forget_asked_kernels(void);

// cuda_contexts.c
struct Context {
    word handle, id;
    int ordinal;
    ref device;
    word markers; // their address on the device; 0 if they cannot be written
    struct Markers *mapping;
    word marker_kernel;
    bool has_no_marker_kernel;
    struct Pool *pool; // of the fence
};
struct Context *current_context(void);

// cuda_markers.c
void forget_streams_of(const struct Context *context);
bool wait_for_markers(word probed_stream, int patience_ms);
Handler on_other_work;
word submit(struct Call *call, struct Launch *launch, word argument_bytes,
            void (*put)(char *, const void *), const void *arguments);

// cuda_graphs.c
extern word executable_count;

// cuda_graph_markers.c
struct Edges {
    word count;
    word *from, *to;
    struct EdgeData *data;
};
struct Topology {
    word graph, count;
    word *nodes;
    uint32_t (*pairs)[2]; // the edges, by the indexes of their nodes
    struct Edges edges, marked_edges;
    word *marker_nodes; // one after each node, and one before all
    word marker_count;
    bool edges_are_removed, marked_edges_are_added;
};
word marker_kernel(struct Context *context);
word *nodes_of(word graph, word *count);
bool read_topology(struct Topology *topology, word graph);
bool add_markers(struct Topology *topology, word function, word flags);
void remove_markers(struct Topology *topology);
bool is_a_marker(const struct Topology *topology, word node);
void free_topology(struct Topology *topology);

// cuda_graph_kernels.c
enum { NODE_KERNEL = 0, NODE_CHILD = 4, NODE_CONDITIONAL = 13 };
ref describe_kernels(const word *nodes, word count, const void *caller);
void describe_kernel(struct Launch *launch, const struct KernelNode *node, const void *caller);
void discard_kernels(ref kernels);
