// What a trial of opencl_trials.c has shown: a crash, a changed canary, or rounds that differ.
#include "opencl_fence.h"

#include <string.h>

enum { LARGEST_SUSPECT = 64 << 20 };

static struct Allocation as_it_ran(const struct Given *given, unsigned round)
{
    const struct Guarded *copy = &given->copies[round];
    struct Allocation buffer = given->buffer.described;
    buffer.guard = copy->guard;
    buffer.handle = copy->address;
    buffer.mapped = copy->reserved_bytes;
    buffer.offset = copy->address - copy->reserved;
    return buffer;
}

void report_trial(const struct Trial *trial, struct Evidence evidence, unsigned round, word key)
{
    evidence.buffers = keep(trial->count * sizeof(struct Allocation));
    struct Allocation *buffers = at(evidence.buffers);
    for (unsigned n = 0; evidence.buffers && n < trial->count; n++) {
        buffers[n] = as_it_ran(&trial->given[n], round);
        if (!key || trial->pending.bytes <= LARGEST_SUSPECT)
            buffers[n].contents = save_contents(trial->given[n].contents, buffers[n].size);
    }
    keep_launch(&evidence, &trial->launch);
    publish(&evidence, key);
}

void note_crash_in_a_trial(word address)
{
    for (const struct Pending *each = oldest_pending(); each; each = each->next) {
        const struct Trial *trial = (const struct Trial *)each;
        for (unsigned n = 0; n < trial->count * trial->rounds; n++) {
            unsigned round = n / trial->count;
            const struct Guarded *copy = &trial->given[n % trial->count].copies[round];
            if (address - copy->reserved < copy->reserved_bytes) {
                report_trial(trial, (struct Evidence){SAW_CRASH, .address = address}, round, 0);
                return;
            }
        }
    }
    // A wild address tells nothing. The launches of a queue run in order, so it is the oldest.
    for (const struct Pending *each = oldest_pending(); each; each = each->next) {
        const struct Trial *trial = (const struct Trial *)each;
        if (!trial->pending.is_void && trial->entry->number == trial->launch.number &&
            !has_finished(trial->entry)) {
            report_trial(trial, (struct Evidence){SAW_CRASH, .address = address}, 0, 0);
            return;
        }
    }
}

// The two rounds have other bytes in the gap that alignment leaves, so a read there can show.
static bool rounds_differ(const struct Trial *trial)
{
    bool has_a_gap = false, differs = false;
    for (unsigned n = 0; trial->rounds == 2 && n < trial->count; n++)
        has_a_gap |= trial->given[n].copies[0].after != 0;
    for (unsigned n = 0; has_a_gap && !differs && n < trial->count; n++) {
        const struct Guarded *copies = trial->given[n].copies;
        differs = memcmp(pointer(copies[0].address), pointer(copies[1].address), copies->size) != 0;
    }
    return differs;
}

void judge_trial(struct Pending *pending, bool has_failed)
{
    const struct Trial *trial = (struct Trial *)pending;
    if (has_failed) {
        if (is_news(SAW_ERROR))
            report_trial(trial, (struct Evidence){.kind = SAW_ERROR}, 0, SAW_ERROR);
        return;
    }
    for (unsigned n = 0; n < trial->count * trial->rounds; n++) {
        unsigned round = n / trial->count;
        const struct Given *given = &trial->given[n % trial->count];
        struct Evidence evidence = {SAW_CANARY, .buffer = as_it_ran(given, round)};
        if (find_changed_canary(&given->copies[round], &evidence.offset)) {
            report_trial(trial, evidence, round, 0);
            stop_process("a kernel has written outside a buffer");
        }
    }
    if (is_news(trial->launch.kernel) && rounds_differ(trial))
        report_trial(trial, (struct Evidence){.kind = SAW_DIFFERENCE}, 0, trial->launch.kernel);
}
