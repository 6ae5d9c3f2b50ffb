// Free a fenced block.
//
// A plain free waits for the device, as the driver's does. A free in a stream's order does not: its
// block waits in a queue of that stream's, where any new work comes after the old. Either way some
// allocations go by before a block is used again, so that a stale pointer is still known as one.
#include "cuda_fence.h"

#include <stdlib.h>

enum { QUARANTINE = 64 };        // allocations
enum { RETIRED_AT_ONCE = 1000 }; // frees. To map memory again costs a hundred times the rest.
enum { LARGEST_KEPT = 8 << 20 };

static word frees;

static void mark_freed(struct Block *block, struct Place place)
{
    block->tracked.allocation->freed = place;
    block->pool->live -= block->tracked.home ? block->tracked.allocation->size : 0;
    block->state = BLOCK_LEAVING;
}

static void put_back(struct Block *block, const struct Timeline *timeline, bool is_unused)
{
    struct Allocation *buffer = block->tracked.allocation;
    struct Shape shape = {block->bytes, 0, block->slab != NULL};
    struct Queue *queue = queue_for(block->pool, shape, timeline, 0, 0);
    buffer->freed_after = LOAD(record->launches);
    STORE(buffer->is_freed, true);
    block->pool->budget += waste_of(block);
    block->state = BLOCK_IDLE;
    block->reuse_from = record->allocation_count + QUARANTINE;
    bool is_due = ++frees <= RETIRED_AT_ONCE || (!timeline && block->bytes > LARGEST_KEPT);
    if (is_unused && is_due && !block->slab)
        retire_block(block);
    else if (queue)
        enqueue_block(queue, block);
}

static void add_last_canaries(struct Canaries *list, struct Block *block,
                              const struct Timeline *timeline)
{
    for (int side = 0; side < SIDES; side++)
        if (is_armed(block, side, timeline))
            add_canary(list, block, side, CANARY_COMPARE_BEYOND_PADDING, timeline);
}

static int free_after_a_wait(struct Block *block)
{
    struct Pool *pool = block->pool;
    struct Canaries canaries = {0};
    add_last_canaries(&canaries, block, NULL);
    unlock_fence();
    int error = wait_for_pool(pool), mode = enter_pool(pool);
    run_canaries(&canaries, pool, pool->stream, 0);
    error = error ? error : cu.cuStreamSynchronize(pool->stream);
    lock_fence();
    wait_for_everything();
    if (!error)
        put_back(block, NULL, true);
    leave_pool(mode);
    return error;
}

static bool is_on_others(const struct Use *use, const struct Timeline *timeline)
{
    return use->timeline != timeline && !use->timeline->is_destroyed &&
           (use->work.access == ACCESS_RECORDED || !is_before(use->timeline, use->tick, timeline));
}

// Work on other streams must end before the block is used again, be that the program's race or not.
static void await_other_streams(struct Block *block, const struct Timeline *timeline)
{
    enum { NO_TIMING = 2 };
    for (word n = 0; n < block->tracked.use_count; n++) {
        const struct Use *use = &block->tracked.uses[n];
        word event = 0;
        void *more = is_on_others(use, timeline)
                         ? realloc(block->events, (block->event_count + 1) * sizeof event)
                         : NULL;
        block->events = more ? more : block->events;
        if (more && CU(cuEventCreate, &event, NO_TIMING)) {
            block->events[block->event_count++] = event;
            (void)CU(cuEventRecord, event, use->timeline->stream);
        }
    }
}

// Within its capture a block serves the same stream again, as in the frameworks' own pools.
static void free_in_a_graph(struct Block *block, const struct Timeline *timeline)
{
    bool can_serve = timeline && captures_under_way && block->capture == capture_count;
    for (word n = 0; can_serve && n < block->tracked.use_count; n++)
        can_serve = !is_on_others(&block->tracked.uses[n], timeline);
    struct Shape shape = {block->bytes, 0, block->slab != NULL};
    word size = block->tracked.allocation->size;
    struct Queue *queue =
        can_serve ? queue_for(block->pool, shape, timeline, block->capture, size) : NULL;
    block->state = BLOCK_IN_A_GRAPH;
    block->reuse_from = 0;
    if (queue)
        enqueue_block(queue, block);
}

static void free_in_order(struct Block *block, struct Timeline *timeline)
{
    struct Canaries canaries = {0};
    bool is_early = frees < RETIRED_AT_ONCE, has_others = false;
    timeline->has_memory = true;
    if (block->is_unchecked)
        add_last_canaries(&canaries, block, timeline);
    for (word n = 0; n < block->tracked.use_count; n++)
        has_others |= block->tracked.uses[n].timeline != timeline;
    if (!is_early && !has_others && !canaries.count) { // as for most tensors
        put_back(block, timeline, false);
        return;
    }
    int mode = enter_pool(block->pool);
    await_other_streams(block, timeline);
    unlock_fence(); // a launch waits while the driver's queue is full
    run_canaries(&canaries, block->pool, timeline->stream, 0);
    bool is_unused = is_early && !has_others && CU(cuStreamQuery, timeline->stream);
    lock_fence();
    put_back(block, timeline, is_unused);
    leave_pool(mode);
}

// `stream` is that of cuMemFreeAsync, or else 0. Tell whether the address is the fence's.
bool free_fenced(word address, word stream, int *result)
{
    struct Place place = current_place();
    lock_fence();
    struct Block *block = block_at(address);
    *result = block && block->state == BLOCK_LIVE && block->tracked.allocation->address == address
                  ? 0
                  : CUDA_INVALID_VALUE;
    if (!*result) {
        struct Timeline *timeline = stream ? timeline_of(stream) : block->tracked.home;
        mark_freed(block, place);
        if (timeline && timeline->is_destroyed)
            timeline = NULL;
        if (stream) {
            struct Use freeing = use_by_call(timeline, "cuMemFreeAsync", ACCESS_FREED);
            note_free_in_order(&block->tracked, &freeing);
        } else if (timeline) {
            note_free_to_a_pool(&block->tracked);
        }
        if (block->capture || captures_under_way)
            free_in_a_graph(block, timeline);
        else if (timeline && (stream || timeline->stream != PER_THREAD_STREAM))
            free_in_order(block, timeline);
        else
            *result = free_after_a_wait(block);
    }
    unlock_fence();
    return block != NULL;
}
