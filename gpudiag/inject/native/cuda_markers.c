// Markers: after each launch, its stream writes the launch's number to host memory. So the first
// launch beyond a stream's marker is the one that is running, and nobody has to wait.
//
// A launch may also be held back by a copy or by another stream. Then it gets a marker ahead of it
// too, which tells running from waiting.
#include "cuda_fence.h"
#include "hooks.h"

#include <pthread.h>
#include <stdlib.h>

struct Stream {
    pthread_mutex_t lock; // keeps a launch and its markers together
    const struct Context *context;
    word key;        // in `indexes`; 0 once the stream is destroyed
    word last;       // the number of its latest launch
    word other_work; // the process's count at that launch
    bool is_foreign; // it belongs to another context than the current one
};

static struct Stream streams[STREAMS];
static struct Map indexes; // 1 + a stream's index, by its context, handle and thread
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
static word other_work;

static word key_of(const struct Context *context, word handle)
{
    word identity[] = {context->id, handle, handle == PER_THREAD_STREAM ? (word)pthread_self() : 0};
    return hash(identity, sizeof identity);
}

// A marker only ever rises, so a stream that has finished can hand its own to another.
static struct Stream *claim(const struct Context *context, word handle, word key)
{
    static word next;
    word owner = context->handle;
    if (handle > PER_THREAD_STREAM && !CU(cuStreamGetCtx, handle, &owner))
        return NULL;
    for (word tries = 0; tries < STREAMS; tries++) {
        word index = next++ % STREAMS;
        struct Stream *stream = &streams[index];
        if (pthread_mutex_trylock(&stream->lock))
            continue;
        bool is_idle = !stream->last || LOAD(markers->streams[index]) > 2 * stream->last;
        if (is_idle) {
            map_put(&indexes, stream->key, 0);
            map_put(&indexes, key, index + 1);
            stream->context = context;
            stream->key = key;
            stream->is_foreign = owner != context->handle;
        }
        pthread_mutex_unlock(&stream->lock);
        if (is_idle)
            return stream;
    }
    return NULL;
}

static struct Stream *lock_stream(const struct Context *context, word handle)
{
    word key = key_of(context, handle), index = map_get(&indexes, key);
    if (!index) {
        pthread_mutex_lock(&changing);
        index = map_get(&indexes, key);
        const struct Stream *claimed = index ? NULL : claim(context, handle, key);
        index = claimed ? (word)(claimed - streams) + 1 : index;
        pthread_mutex_unlock(&changing);
    }
    if (!index)
        return NULL;
    struct Stream *stream = &streams[index - 1];
    pthread_mutex_lock(&stream->lock);
    if (stream->key == key && !stream->is_foreign)
        return stream;
    pthread_mutex_unlock(&stream->lock);
    return NULL;
}

// An error that is sticky comes from a kernel, and says nothing against markers.
static bool mark(const struct Context *context, const struct Launch *launch, word value)
{
    word address = context->markers + launch->marker * sizeof(word);
    int error = cu.cuStreamWriteValue64_v2(launch->stream, address, value, 0);
    return !error || is_sticky(error);
}

static bool launches_block(void)
{
    const char *value = getenv("CUDA_LAUNCH_BLOCKING");
    return value && value[0] == '1';
}

// Record a launch, and pass it on between its markers. `put` writes its arguments.
word submit(struct Call *call, struct Launch *launch, word argument_bytes,
            void (*put)(char *, const void *), const void *arguments)
{
    static const struct Stream *latest;
    struct Context *context = current_context();
    bool can_mark = context && context->markers && cu.cuStreamWriteValue64_v2;
    struct Stream *stream = can_mark ? lock_stream(context, launch->stream) : NULL;
    launch->device = context ? context->device : 0;
    launch->marker = stream ? (word)(stream - streams) : UNMARKED;
    if (stream) {
        word count = LOAD(other_work);
        launch->may_wait = __atomic_exchange_n(&latest, stream, __ATOMIC_RELAXED) != stream ||
                           count != stream->other_work || launch->graph;
        stream->other_work = count;
    }
    struct Launch *entry = add_launch(launch, argument_bytes);
    if (launch->arguments)
        put(at(launch->arguments), arguments);
    change_before(launch);
    struct FencedLaunch fenced = is_fenced ? before_fenced_launch(entry) : (struct FencedLaunch){0};
    bool is_marked = stream && (!launch->may_wait || mark(context, launch, 2 * launch->number));
    word result = forward(call);
    // A graph's launch can return the fault of its own kernel. Its first marker tells if it ran.
    bool may_have_run = is_sticky((int)result) && (launch->graph ? is_marked : launches_block());
    if (fenced.pool)
        after_fenced_launch(&fenced, launch, !(int)result || may_have_run);
    if ((int)result && !may_have_run) {
        launch->status = entry->status = (word)(int)result;
        STORE(entry->state, NOT_LAUNCHED);
    } else if (is_marked && mark(context, launch, 2 * launch->number + 1)) {
        stream->last = launch->number;
    } else {
        STORE(entry->marker, UNMARKED);
        note_gap(GAP_NO_MARKERS);
        __atomic_fetch_add(&other_work, 1, __ATOMIC_RELAXED);
    }
    if (stream)
        pthread_mutex_unlock(&stream->lock);
    if (!(int)result)
        change_after(launch);
    return result;
}

// Tell whether every marked launch has ended, or the GPU has faulted, within that time.
bool wait_for_markers(word probed_stream, int patience_ms)
{
    for (word n = 0; markers && n < STREAMS; n++) {
        while (LOAD(markers->streams[n]) <= 2 * LOAD(streams[n].last) && streams[n].last) {
            if (is_sticky(cu.cuStreamQuery(probed_stream)))
                return true;
            if (patience_ms-- <= 0)
                return false;
            sleep_ms(1);
        }
    }
    return true;
}

word on_other_work(struct Call *call)
{
    __atomic_fetch_add(&other_work, 1, __ATOMIC_RELAXED);
    return forward(call);
}

// Its handle may be given to a new stream while its last launches still run.
word on_stream_destroy(struct Call *call)
{
    if (is_fenced)
        before_stream_ends(call->args[0]);
    pthread_mutex_lock(&changing);
    for (word n = 0; n < STREAMS; n++) {
        if (streams[n].context && streams[n].key == key_of(streams[n].context, call->args[0])) {
            map_put(&indexes, streams[n].key, 0);
            streams[n].key = 0;
        }
    }
    pthread_mutex_unlock(&changing);
    return forward(call);
}

// What a context had not finished when it ended is not running either.
void forget_streams_of(const struct Context *context)
{
    pthread_mutex_lock(&changing);
    for (word n = 0; n < STREAMS; n++) {
        if (streams[n].context == context) {
            map_put(&indexes, streams[n].key, 0);
            streams[n].key = 0;
            streams[n].context = NULL;
            STORE(markers->streams[n], 2 * streams[n].last + 1);
        }
    }
    pthread_mutex_unlock(&changing);
}
