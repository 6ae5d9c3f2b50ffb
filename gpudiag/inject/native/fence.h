// What the fence's files share, whatever the API. docs/design.md says how they fit together.
// Unless a function says otherwise, its caller holds the fence's lock.
#pragma once
#include "recorder.h"

#define TALLY(field) __atomic_fetch_add(&record->fence.field, 1, __ATOMIC_RELAXED)

// fence.c. These need no lock.
extern bool is_fenced, looks_for_nans; // never both
extern struct FenceOptions fence;
void start_fence(void);
void lock_fence(void);
void unlock_fence(void);
void note_fence(const char *code, ref detail);
void finish_fence_with(void (*finish)(void));

// order.c: which work is ordered before which, by vector clocks.
enum { TIMELINES = 256 };

// A CUDA stream or an OpenCL queue. It is never freed.
struct Timeline {
    word key, stream, context;
    word index; // TIMELINES where there were too many
    bool is_legacy, is_blocking;
    bool is_destroyed, has_memory; // a pool of the fence relies on its order
    word *clock;                   // for each timeline, its last tick that precedes this one's end
};
struct Clock;

struct Timeline *find_timeline(word key);
struct Timeline *add_timeline(word key, struct Timeline described);
void end_timeline(struct Timeline *timeline);
void end_timelines_of(word context);
word tick(struct Timeline *timeline);
void wait_for_timeline(struct Timeline *waiting, const struct Timeline *awaited);
void wait_for_clock(struct Timeline *waiting, const struct Clock *awaited);
void wait_for_everything(void);
struct Clock *read_clock(const struct Timeline *timeline, struct Clock *old);
bool is_before(const struct Timeline *earlier, word its_tick, const struct Timeline *later);

// races.c
struct Use {
    struct Timeline *timeline;
    word tick;
    struct Work work;
    const struct Launch *launch; // of a kernel. Its place in the ring may have been taken since.
    word number;                 // of that launch
    word start, end;             // of a copy, in the buffer
};

struct Tracked {
    struct Allocation *allocation;
    struct Timeline *home; // in whose order a pool hands it out, if one does
    struct Use *uses;      // the last of each kind on each timeline
    word use_count, use_room;
};

struct Use use_by_kernel(struct Timeline *timeline, const struct Launch *kernel,
                         const struct Launch *submitted);
struct Use use_by_call(struct Timeline *timeline, const char *name, word access);
void note_use(struct Tracked *buffer, const struct Use *use);
void note_free_to_a_pool(const struct Tracked *buffer);
void note_free_in_order(const struct Tracked *buffer, const struct Use *freeing);

// evidence.c
void keep_launch(struct Evidence *evidence, const struct Launch *launch);
bool is_news(word key);
void publish(struct Evidence *evidence, word key);
void drop_evidence(struct Evidence *evidence);

// Each API finds the buffer that a word of a kernel's arguments stands for.
struct Tracked *cuda_buffer_at(word address);
struct Tracked *opencl_buffer_at(word handle);

// opencl_verdicts.c. A signal's handler calls it, with no lock.
void note_crash_in_a_trial(word address);
