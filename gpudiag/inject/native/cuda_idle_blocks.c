// Freed blocks wait in queues, by shape and stream, until they are used again or given back.
#include "cuda_fence.h"

#include <stdlib.h>

struct Queue {
    struct Block *first, *last;
};

// In a graph, a block's canaries must stay where they are, so there it serves only one size.
struct Queue *queue_for(const struct Pool *pool, struct Shape shape, const struct Timeline *home,
                        word capture, word size)
{
    static struct Map queues;
    word identity[] = {(word)pool, capture ? size : shape.bytes, shape.is_a_cell, (word)home,
                       capture};
    word key = hash(identity, sizeof identity);
    struct Queue *queue = pointer(map_get(&queues, key));
    if (queue)
        return queue;
    queue = calloc(1, sizeof *queue);
    if (queue)
        map_put(&queues, key, (word)queue);
    return queue;
}

static word idle_bytes(const struct Block *block)
{
    return block->slab || block->state != BLOCK_IDLE ? 0 : block->bytes;
}

void enqueue_block(struct Queue *queue, struct Block *block)
{
    *(queue->first ? &queue->last->next : &queue->first) = block;
    queue->last = block;
    block->queue = queue;
    block->next = NULL;
    block->pool->idle += idle_bytes(block);
}

static void dequeue(struct Block *block)
{
    struct Queue *queue = block->queue;
    struct Block **link = &queue->first, *before = NULL;
    for (; *link != block; link = &(*link)->next)
        before = *link;
    *link = block->next;
    queue->last = block->next ? queue->last : before;
    block->queue = NULL;
    block->pool->idle -= idle_bytes(block);
}

static bool other_streams_are_done(struct Block *block)
{
    int mode = CAPTURE_RELAXED;
    if (!block->event_count)
        return true;
    swap_capture_mode(&mode);
    while (block->event_count && CU(cuEventQuery, block->events[block->event_count - 1]))
        (void)CU(cuEventDestroy_v2, block->events[--block->event_count]);
    swap_capture_mode(&mode);
    return !block->event_count;
}

struct Block *reuse_block(const struct Pool *pool, const struct Queue *queue)
{
    struct Block *block = queue->first;
    bool is_urgent = block && (block->slab || pool->idle > 3 * pool->reserve);
    if (!block || (block->reuse_from > record->allocation_count && !is_urgent) ||
        !other_streams_are_done(block))
        return NULL;
    dequeue(block);
    return block;
}

static void retire_after_a_wait(struct Pool *pool, struct Block *leaving)
{
    unlock_fence();
    bool is_idle = !wait_for_pool(pool);
    int mode = enter_pool(pool);
    lock_fence();
    for (struct Block *next = NULL; leaving && is_idle; leaving = next) {
        next = leaving->next;
        other_streams_are_done(leaving);
        retire_block(leaving);
    }
    leave_pool(mode);
}

static bool can_leave(const struct Block *block)
{
    return !block->slab &&
           (block->state == BLOCK_IDLE || (block->state == BLOCK_IN_A_GRAPH && !graphs_may_run()));
}

int64_t waste_of(const struct Block *block)
{
    word size = block->tracked.allocation->size;
    return block->slab || size > LARGEST_CELL ? 0 : (int64_t)(block->bytes - size);
}

static void take_out(struct Block *block, struct Block *next)
{
    if (block->queue)
        dequeue(block);
    if (block->state == BLOCK_IN_A_GRAPH)
        block->pool->budget += waste_of(block);
    block->state = BLOCK_LEAVING;
    block->next = next;
}

// Tell whether any memory was given back. A wait for the device would spoil a capture.
bool release_idle(struct Pool *pool)
{
    struct Block *leaving = NULL, *block = NULL;
    lock_fence();
    for (word n = 0, cells = 0; (block = nth_block(n, &cells)); n++) {
        if (!captures_under_way && block->pool == pool && block->tracked.allocation &&
            can_leave(block)) {
            take_out(block, leaving);
            leaving = block;
        }
    }
    if (leaving)
        retire_after_a_wait(pool, leaving);
    unlock_fence();
    return leaving != NULL;
}

// For a freed block whose address a kernel is about to get. The caller holds the lock.
void retire_now(struct Block *block)
{
    take_out(block, NULL);
    retire_after_a_wait(block->pool, block);
}
