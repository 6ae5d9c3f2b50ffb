// What the fence's CUDA files share. As in fence.h, the caller holds the lock unless it is said.
#pragma once
#include "cuda_driver.h"
#include "fence.h"

enum { CUDA_INVALID_VALUE = 1, CUDA_OUT_OF_MEMORY = 2 };
enum { FRAMEWORK_ALIGNMENT = 512 }; // PyTorch and CuPy round their buffers up to this
enum { LARGEST_CELL = 1 << 20 };
enum { AT_START, AT_END, SIDES };

// One context's fenced memory.
struct Pool {
    word context;
    int ordinal;
    word granule; // 0 if the device cannot map memory
    bool can_export, can_rdma;
    word stream; // our own
    word canary_kernel, markers;
    int64_t budget; // bytes that may yet be spent on fencing small buffers
    word reserve;   // bytes that are left to the libraries
    word idle, live, peak;
    struct Pool *next;
};

enum BlockState {
    BLOCK_LIVE,
    BLOCK_IDLE,
    BLOCK_IN_A_GRAPH, // it was freed, and a graph may still use it
    BLOCK_LEAVING,    // idle, in no queue, and soon to be retired
    BLOCK_RETIRED,    // only its addresses are left, so any access faults
};

// Memory between two ranges of unmapped addresses, or a cell of such memory; and its buffer.
struct Block {
    struct Tracked tracked;
    struct Pool *pool;
    enum BlockState state;
    word start, bytes, handle, reach;
    struct Block *slab;  // of a cell
    struct Block *cells; // of a slab
    struct Queue *queue;
    struct Block *next;
    word reuse_from;                   // by the count of allocations
    word *events, event_count;         // after which other streams no longer use it
    word capture;                      // the number of the one in which it was allocated
    word armed[SIDES][TIMELINES / 64]; // the timelines in whose order its canaries are written
    bool is_unchecked;                 // other work than the user's kernels has been given it
    word stamp;                        // of the last launch that was given it
    word inner_pointer;
};

// cuda_blocks.c
extern word lowest_block, highest_block;
struct Block *create_block(struct Pool *pool, word bytes);
bool divide_into_cells(struct Block *slab, word cell_bytes);
void retire_block(struct Block *block);
struct Block *block_at(word address);
struct Block *live_block_at(word address);
struct Block *nth_block(word n, word *cells);
void open_blocks_to(int device);
int map_memory(word start, word bytes, word handle, int device);

// cuda_pools.c. These need no lock.
struct Pool *current_pool(void);
struct Pool *first_pool(void);
int enter_pool(const struct Pool *pool);
void leave_pool(int capture_mode);
word free_device_bytes(void);
int wait_for_pool(const struct Pool *pool);
void check_before_the_end(word context);
void end_pool_of(word context);

// cuda_idle_blocks.c
struct Shape {
    word bytes, offset;
    bool is_a_cell;
};
struct Queue *queue_for(const struct Pool *pool, struct Shape shape, const struct Timeline *home,
                        word capture, word size);
void enqueue_block(struct Queue *queue, struct Block *block);
struct Block *reuse_block(const struct Pool *pool, const struct Queue *queue);
int64_t waste_of(const struct Block *block);
void retire_now(struct Block *block);
bool release_idle(struct Pool *pool); // no lock

// cuda_allocator.c and cuda_frees.c. These need no lock.
struct Request {
    word size, align;
    word stream; // in whose order it is handed out; 0 if it is ready at once
    bool is_of_a_framework;
};
int allocate_fenced(struct Request request, word *address);
bool free_fenced(word address, word stream, int *result);

// cuda_canaries.c
struct Canaries {
    struct Canary *each;
    word count, room;
};
enum CanaryStep { CANARY_WRITE, CANARY_COMPARE, CANARY_COMPARE_BEYOND_PADDING };
bool is_armed(const struct Block *block, int side, const struct Timeline *timeline);
void add_canary(struct Canaries *list, struct Block *block, int side, enum CanaryStep step,
                const struct Timeline *timeline);
void load_canary_kernel(struct Pool *pool);
void run_canaries(struct Canaries *list, const struct Pool *pool, word stream, word launch);

// cuda_order.c
extern word captures_under_way, capture_count;
struct Timeline *timeline_of(word stream);
bool graphs_may_run(void);
void before_stream_ends(word stream); // no lock
void order_graph_launch(struct Timeline *timeline);

// cuda_fenced_launches.c. These need no lock.
struct FencedLaunch {
    struct Pool *pool;
    struct Canaries after;
};
void note_foreign_memory(word address, word size);
struct FencedLaunch before_fenced_launch(struct Launch *launch);
void after_fenced_launch(struct FencedLaunch *fenced, const struct Launch *launch, bool has_run);

// cuda_snapshots.c. It needs no lock.
ref take_snapshot(struct Pool *pool, word stream, struct Allocation *buffers, word count);

// cuda_sharing.c
int export_memory(word handle);

// frameworks.c. It needs no lock.
word take_framework_stream(void);
