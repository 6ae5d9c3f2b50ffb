// Allocate from fenced blocks: an idle one of the right shape, or else a new one.
#include "cuda_fence.h"

#include <string.h>

enum { LARGEST_ROUNDED = 256 << 20 };

static struct Shape shape_of(const struct Pool *pool, const struct Request *request)
{
    word size = request->size, granules = round_up(size, pool->granule) / pool->granule;
    if (request->stream && size <= LARGEST_ROUNDED && granules > 16) // so that sizes share blocks
        granules = round_up(granules, (word)1 << (60 - __builtin_clzl(granules)));
    word bytes = granules * pool->granule, align = fence.align ? fence.align : request->align;
    if (size <= LARGEST_CELL && (int64_t)(bytes - size) > pool->budget) {
        word needed = size + FRAMEWORK_ALIGNMENT + CANARY_BYTES;
        return (struct Shape){(word)2 << (63 - __builtin_clzl(needed)), FRAMEWORK_ALIGNMENT, true};
    }
    align = request->align == FRAMEWORK_ALIGNMENT ? request->align : align;
    return (struct Shape){bytes, fence.edge == GUARD_END ? (bytes - size) / align * align : 0,
                          false};
}

static struct Block *create(struct Pool *pool, struct Queue *queue, struct Shape shape,
                            word capture)
{
    int mode = enter_pool(pool);
    struct Block *block =
        create_block(pool, shape.is_a_cell ? round_up(shape.bytes, pool->granule) : shape.bytes);
    leave_pool(mode);
    if (!block || !shape.is_a_cell)
        return block;
    if (!divide_into_cells(block, shape.bytes))
        return NULL;
    for (word n = 1; n < block->bytes / shape.bytes; n++) {
        block->cells[n].state = capture ? BLOCK_IN_A_GRAPH : BLOCK_IDLE;
        enqueue_block(queue, &block->cells[n]);
    }
    return block->cells;
}

static bool describe(struct Block *block, struct Shape shape, word size, struct Place place)
{
    struct Allocation *buffer = block->tracked.allocation;
    if (block->state == BLOCK_IN_A_GRAPH && buffer) { // it is the graph's one buffer for both
        if (buffer->allocated.line != place.line)
            buffer->allocated = (struct Place){0};
        buffer->number = ++record->allocation_count;
        return true;
    }
    recycle_fenced_allocation(buffer);
    buffer = block->tracked.allocation = add_fenced_allocation();
    if (!buffer)
        return false;
    const struct Block *whole = block->slab ? block->slab : block;
    *buffer = (struct Allocation){
        .address = block->start + shape.offset,
        .size = size,
        .kind = MEMORY_DEVICE,
        .number = __atomic_add_fetch(&record->allocation_count, 1, __ATOMIC_RELAXED),
        .allocated_after = LOAD(record->launches),
        .handle = whole->handle,
        .allocated = place,
        .guard = block->slab ? GUARD_CANARY : fence.edge,
        .mapped = whole->bytes,
        .offset = block->start + shape.offset - whole->start,
    };
    block->pool->budget -= waste_of(block);
    return true;
}

// Libraries allocate for themselves too, and cannot ask the pool to give way.
static bool is_crowded(const struct Pool *pool, word bytes)
{
    return pool->idle > 6 * pool->reserve ||
           (pool->idle && free_device_bytes() < bytes + pool->reserve);
}

static struct Block *take(struct Pool *pool, struct Queue *queue, struct Shape shape, word capture)
{
    struct Block *block = reuse_block(pool, queue);
    if (!block && !is_crowded(pool, shape.bytes))
        block = create(pool, queue, shape, capture);
    if (!block) {
        unlock_fence();
        release_idle(pool);
        lock_fence();
        block = create(pool, queue, shape, capture);
    }
    return block;
}

// A buffer that is ready at once may be reached through a table, so its canaries are too.
static void arm_now(const struct Pool *pool, struct Canaries *canaries)
{
    int mode = enter_pool(pool);
    run_canaries(canaries, pool, pool->stream, 0);
    (void)CU(cuStreamSynchronize, pool->stream);
    leave_pool(mode);
}

// Return CUDA_NOT_SUPPORTED where the driver is to allocate it.
int allocate_fenced(struct Request request, word *address)
{
    struct Pool *pool = request.size && request.size >> 48 == 0 ? current_pool() : NULL;
    if (!pool)
        return CUDA_NOT_SUPPORTED;
    struct Place place = current_place();
    struct Canaries canaries = {0};
    bool is_captured = request.stream && LOAD(captures_under_way) && is_capturing(request.stream);
    lock_fence();
    word capture = is_captured ? capture_count : 0;
    struct Timeline *home = request.stream ? timeline_of(request.stream) : NULL;
    struct Shape shape = shape_of(pool, &request);
    struct Queue *queue = queue_for(pool, shape, home, capture, request.size);
    struct Block *block = queue ? take(pool, queue, shape, capture) : NULL;
    if (!block || !describe(block, shape, request.size, place)) {
        unlock_fence();
        note_fence("out-of-memory", 0);
        return CUDA_OUT_OF_MEMORY;
    }
    block->state = BLOCK_LIVE;
    block->capture = capture;
    memset(block->armed, 0, sizeof block->armed);
    block->is_unchecked = false;
    block->inner_pointer = block->tracked.use_count = 0;
    block->tracked.home = request.is_of_a_framework ? home : NULL;
    pool->live += request.is_of_a_framework ? request.size : 0;
    pool->peak = pool->live > pool->peak ? pool->live : pool->peak;
    record->fence.allocations++;
    record->fence.with_canaries += shape.is_a_cell;
    for (int side = 0; !home && side < SIDES; side++)
        add_canary(&canaries, block, side, CANARY_WRITE, NULL);
    *address = block->tracked.allocation->address;
    unlock_fence();
    if (canaries.count)
        arm_now(pool, &canaries);
    return 0;
}
