// The fence on OpenCL. Ahead of each launch, in the same queue, the kernel is tried on guarded
// copies of its buffers: on a CPU once for each edge. The launch itself then runs as the program
// gave it, and nobody waits.
//
// A kernel that would leave a trace, as by printf, runs only once: on the copies, which are then
// copied back. That one is waited for.
#include "opencl_fence.h"

#include <stdlib.h>
#include <string.h>

static void release(struct Pending *pending)
{
    struct Trial *trial = (struct Trial *)pending;
    for (unsigned n = 0; n < trial->count; n++) {
        free_guarded(&trial->given[n].copies[0]);
        free_guarded(&trial->given[n].copies[1]);
        free(trial->given[n].contents);
    }
    free(trial);
}

static struct Given *given_as(struct Trial *trial, const struct OpenclArgument *argument)
{
    for (unsigned n = 0; argument->is_a_buffer && n < trial->count; n++)
        if (trial->given[n].buffer.described.address == handle_in(argument))
            return &trial->given[n];
    return NULL;
}

static void find_buffers(struct Trial *trial, const struct OpenclKernel *kernel)
{
    lock_fence();
    for (unsigned n = 0; n < kernel->count; n++) {
        const struct Buffer *buffer = buffer_of(handle_in(&kernel->arguments[n]));
        if (buffer && kernel->arguments[n].is_a_buffer && !given_as(trial, &kernel->arguments[n])) {
            trial->given[trial->count++].buffer = *buffer;
            trial->pending.bytes += buffer->described.size;
        }
    }
    unlock_fence();
    for (unsigned n = 0; n < trial->count; n++) {
        if (trial->given[n].buffer.described.is_freed) {
            struct Evidence evidence = {SAW_RELEASED, .buffer = trial->given[n].buffer.described};
            report_trial(trial, evidence, 0, 0);
            stop_process("a kernel is given a buffer that has been released");
        }
    }
}

// Sub-buffers of one buffer may overlap, and their copies would not.
static bool has_an_overlap(const struct Trial *trial)
{
    for (unsigned n = 0; n < trial->count * trial->count; n++) {
        const struct Buffer *a = &trial->given[n / trial->count].buffer;
        const struct Buffer *b = &trial->given[n % trial->count].buffer;
        word whole = a->parent ? a->parent : a->described.address;
        if (a != b && b->parent == whole && a->origin < b->origin + b->described.size &&
            b->origin < a->origin + a->described.size)
            return true;
    }
    return false;
}

static bool leaves_a_trace(const struct OpenclKernel *kernel, word handle, word device)
{
    enum { PROGRAM = 0x1194, GLOBAL_VARIABLE_BYTES = 0x1185 };
    const char *signs[] = {"printf", "read_write", "pipe ", "enqueue_kernel"};
    const struct Kernel *described = at(kernel->kernel);
    ref source = described->module ? ((struct Module *)at(described->module))->source : 0;
    word program = 0, variables = 0;
    bool does = !source;
    for (size_t n = 0; n < COUNT(signs); n++)
        does = does || mentions(source, signs[n]);
    for (unsigned n = 0; n < kernel->count; n++)
        does |= !kernel->arguments[n].is_set; // so it is shared virtual memory
    return does ||
           (CL_GET(clGetKernelInfo, program, handle, PROGRAM) &&
            CL_GET(clGetProgramBuildInfo, variables, program, device, GLOBAL_VARIABLE_BYTES) &&
            variables);
}

static bool make_copies(struct Trial *trial, struct Chain *chain, word context, word guard,
                        word align)
{
    for (unsigned n = 0; n < trial->count * trial->rounds; n++) {
        struct Given *given = &trial->given[n % trial->count];
        struct Guarded *copy = &given->copies[n / trial->count];
        const struct Allocation *original = &given->buffer.described;
        *copy = (struct Guarded){.guard = n < trial->count ? guard : GUARD_START,
                                 .size = original->size,
                                 .turn = n + trial->launch.number};
        if (!make_guarded(copy, chain, context, align))
            return false;
        extend(chain, cl.clEnqueueCopyBuffer(chain->queue, original->address, copy->buffer, 0, 0,
                                             copy->size, AFTER(chain)));
        // On a CPU this is cheap, and after a crash nothing else can be read.
        if (n < trial->count && (guard != GUARD_CANARY || fence.snapshots))
            given->contents = malloc(copy->size);
        if (n < trial->count && given->contents)
            extend(chain, cl.clEnqueueReadBuffer(chain->queue, copy->buffer, false, 0, copy->size,
                                                 given->contents, AFTER(chain)));
    }
    return !chain->error;
}

// With a round of -1, the kernel gets its own buffers back.
static void set_buffers(struct Trial *trial, const struct OpenclKernel *kernel, word handle,
                        int round)
{
    for (unsigned n = 0; n < kernel->count; n++) {
        const struct Given *given = given_as(trial, &kernel->arguments[n]);
        if (given)
            cl.clSetKernelArg(handle, n, sizeof(word),
                              round < 0 ? kernel->arguments[n].value
                                        : &given->copies[round].buffer);
    }
}

// Return the event of the first round's kernel, retained; 0 if the driver refuses the launch.
static word run_rounds(struct Trial *trial, const struct Call *call,
                       const struct OpenclKernel *kernel, struct Chain *chain)
{
    word event = 0;
    for (unsigned round = 0; round < trial->rounds && !chain->error; round++) {
        set_buffers(trial, kernel, call->args[KERNEL], (int)round);
        extend(chain, (int)forward_after(call, chain, (word)&chain->next));
        if (!round && !chain->error)
            cl.clRetainEvent(event = chain->last);
        for (unsigned n = 0; n < trial->count && !chain->error; n++)
            read_margins(&trial->given[n].copies[round], chain);
    }
    set_buffers(trial, kernel, call->args[KERNEL], -1);
    return event;
}

// A read-only buffer may lie in memory that cannot be written.
static void copy_back(struct Trial *trial, struct Chain *chain)
{
    enum { FLAGS = 0x1101, READ_ONLY = 4 };
    for (unsigned n = 0; n < trial->count; n++) {
        const struct Given *given = &trial->given[n];
        const struct Guarded *copy = given->copies;
        word flags = 0, original = given->buffer.described.address;
        bool is_unchanged = copy->address && given->contents &&
                            !memcmp(given->contents, pointer(copy->address), copy->size);
        (void)CL_GET(clGetMemObjectInfo, flags, original, FLAGS);
        if (!is_unchanged && (copy->address || !(flags & READ_ONLY)))
            extend(chain, cl.clEnqueueCopyBuffer(chain->queue, copy->buffer, original, 0, 0,
                                                 copy->size, AFTER(chain)));
    }
    cl.clWaitForEvents(1, &chain->last);
}

static const char *why_unwatched(const struct Trial *trial, bool is_run_once)
{
    if (has_an_overlap(trial))
        return "overlap";
    return is_run_once && may_wait_for_the_host() ? "user-event" : NULL;
}

// On a CPU the launch itself would write on the program's heap, which may end it before a canary is
// compared.
static void judge_before_the_launch(word event, int status, void *data)
{
    (void)event, (void)status, (void)data;
    if (record && LOAD(is_fenced))
        check_pending();
}

// While its commands are added, a trial's event is one of ours that is not set. So a crash finds
// the trial among the pending, and no other thread takes it for done.
static word try_and_launch(struct Trial *trial, struct Call *call,
                           const struct OpenclKernel *kernel, word device, bool is_run_once)
{
    enum { CONTEXT = 0x1090 };
    const word *args = call->args;
    const struct Kernel *described = at(kernel->kernel);
    struct Chain chain = {args[QUEUE_ARGUMENT], (unsigned)args[WAIT_COUNT],
                          .awaited = pointer(args[WAIT_LIST])};
    word context = 0, event = 0, result = 0;
    (void)CL_GET(clGetCommandQueueInfo, context, chain.queue, CONTEXT);
    bool on_cpu = trial->launch.device && ((struct Device *)at(trial->launch.device))->is_cpu;
    word guard = on_cpu && has_guard_pages(context, device) ? fence.edge : GUARD_CANARY;
    trial->rounds = guard == GUARD_END && fence.both_edges && !is_run_once ? 2 : 1;
    word unset = trial->pending.done = cl.clCreateUserEvent(context, NULL);
    bool has_copies = unset && make_copies(trial, &chain, context, guard, alignment_for(described));
    add_pending(&trial->pending);
    if (has_copies)
        event = run_rounds(trial, call, kernel, &chain);
    if (event)
        note_start_at(event, trial->entry);
    if (event && is_run_once && !cl.clWaitForEvents(1, &chain.last))
        copy_back(trial, &chain);
    bool is_void = !event || chain.error;
    word rounds = trial->rounds, end = chain.last;
    if (end)
        cl.clRetainEvent(end);
    settle_pending(&trial->pending, end, is_void); // from here on, another thread may free it
    if (!is_void && !is_run_once && on_cpu)
        cl.clSetEventCallback(end, 0, judge_before_the_launch, NULL);
    if (event && is_run_once) {
        *(word *)pointer(args[EVENT]) = event;
    } else {
        result = event ? forward_after(call, &chain, args[EVENT]) : forward(call);
        if (event)
            cl.clReleaseEvent(event);
    }
    if (is_void && !(int)result)
        note_fence("no-room", described->name);
    if (!is_void) {
        TALLY(on_copies);
        __atomic_fetch_add(&record->fence.at_both_edges, rounds == 2, __ATOMIC_RELAXED);
        if (guard == GUARD_CANARY)
            note_fence("canaries-only", 0);
    }
    cl.clFlush(chain.queue);
    if (end)
        cl.clReleaseEvent(end);
    if (unset) {
        cl.clSetUserEventStatus(unset, 0);
        cl.clReleaseEvent(unset);
    }
    if (is_run_once)
        check_pending();
    return result;
}

// `call` has a place for its event.
word enqueue_fenced(struct Call *call, const struct OpenclKernel *kernel, word device,
                    const struct Launch *launch)
{
    make_room();
    struct Trial *trial =
        kernel->kernel ? calloc(1, sizeof *trial + kernel->count * sizeof *trial->given) : NULL;
    if (!trial) {
        note_fence("no-room", 0);
        return forward(call);
    }
    ref name = ((struct Kernel *)at(kernel->kernel))->name;
    trial->pending = (struct Pending){.judge = judge_trial, .release = release};
    trial->launch = *launch;
    trial->entry = launch;
    find_buffers(trial, kernel);
    bool is_run_once = leaves_a_trace(kernel, call->args[KERNEL], device);
    const char *why = trial->count ? why_unwatched(trial, is_run_once) : NULL;
    word result = 0;
    if (trial->count && !why) {
        result = try_and_launch(trial, call, kernel, device, is_run_once);
    } else {
        free(trial);
        result = forward(call);
    }
    if ((int)result)
        return result;
    if (why || !launch->arguments)
        note_fence(why ? why : "foreign-memory", name);
    TALLY(launches);
    order_kernel(call, kernel, launch);
    return result;
}
