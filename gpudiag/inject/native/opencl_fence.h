// What the fence's OpenCL files share.
#pragma once
#include "fence.h"
#include "opencl.h"

// A copy of a buffer for one trial: against a fence on a CPU, and between canaries anywhere.
struct Guarded {
    word buffer; // what the kernel is given
    word guard, size;
    word before, after; // the canaries' bytes
    word turn;          // makes them differ from another argument's
    word address;       // on a CPU; there it lies in `reserved`
    word reserved, reserved_bytes;
    word whole;             // elsewhere: the buffer that it is a part of
    unsigned char *margins; // and both canaries, as they are written and then read back
};

// Commands that run one after the other, whatever the queue, and after the program's own events.
struct Chain {
    word queue;
    unsigned count;
    const word *awaited;
    word last, next; // events
    int error;
};
#define AFTER(chain) (chain)->count, (chain)->awaited, &(chain)->next
void extend(struct Chain *chain, int error);

// opencl_alignment.c
size_t needed_alignment(char *source, const char *options, const char *kernel);

// opencl_guarded.c
bool has_guard_pages(word context, word device);
word alignment_for(const struct Kernel *kernel);
bool make_guarded(struct Guarded *copy, struct Chain *chain, word context, word align);
void read_margins(struct Guarded *copy, struct Chain *chain);
bool find_changed_canary(const struct Guarded *copy, word *offset);
void free_guarded(struct Guarded *copy);

// opencl_buffers.c. The caller holds the fence's lock, but for the last two.
struct Buffer {
    struct Tracked tracked;
    struct Allocation described;
    word references;
    word parent, origin; // of a sub-buffer
};
struct Buffer *buffer_of(word handle);
void track_buffer(word handle, word size, word parent);
bool is_a_live_buffer(word handle);

// opencl_order.c. These need no lock.
bool may_wait_for_the_host(void);
void order_kernel(const struct Call *call, const struct OpenclKernel *kernel,
                  const struct Launch *launch);

// opencl_pending.c. These need no lock.
struct Pending {
    void (*judge)(struct Pending *work, bool has_failed);
    void (*release)(struct Pending *work);
    word done; // the event after its last command
    word bytes;
    bool is_void;
    struct Pending *next;
};
void make_room(void);
void add_pending(struct Pending *work);
void settle_pending(struct Pending *work, word done, bool is_void);
void check_pending(void);
const struct Pending *oldest_pending(void);
word forward_after(const struct Call *call, const struct Chain *chain, word event);
ref save_contents(const void *data, word size);
__attribute__((noreturn)) void stop_process(const char *reason);

// opencl_verdicts.c. These need no lock.
struct Given {
    struct Buffer buffer;
    struct Guarded copies[2];
    void *contents; // before the launch
};
struct Trial {
    struct Pending pending;
    struct Launch launch;
    const struct Launch *entry; // in the ring
    unsigned rounds, count;
    struct Given given[];
};
void report_trial(const struct Trial *trial, struct Evidence evidence, unsigned round, word key);
void judge_trial(struct Pending *pending, bool has_failed);

// opencl_trials.c and opencl_nans.c. These need no lock.
word enqueue_fenced(struct Call *call, const struct OpenclKernel *kernel, word device,
                    const struct Launch *launch);
void note_unwritten(word buffer, bool is_unwritten);
word enqueue_scanned(struct Call *call, const struct OpenclKernel *kernel, word device,
                     const struct Launch *launch);
