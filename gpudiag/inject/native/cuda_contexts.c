// The program's contexts, from their first use to their end.
#include "cuda_fence.h"
#include "hooks.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static struct Map contexts;
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;

// Each context pins a mapping of its own, since pinned memory goes when its context does.
static void pin_markers(struct Context *context)
{
    enum { DEVICE_MAP = 2 };
    int mode = CAPTURE_RELAXED;
    context->mapping = markers ? map_markers() : NULL;
    swap_capture_mode(&mode);
    if (context->mapping && CU(cuMemHostRegister_v2, context->mapping, sizeof *markers, DEVICE_MAP))
        (void)CU(cuMemHostGetDevicePointer_v2, &context->markers, context->mapping, 0);
    swap_capture_mode(&mode);
}

static void forget_context(word handle)
{
    struct Context *context = pointer(map_put(&contexts, handle, 0));
    if (!context)
        return;
    forget_streams_of(context);
    if (context->mapping)
        munmap(context->mapping, sizeof *markers);
    *context = (struct Context){0}; // a graph may still point to it
}

static struct Context *new_context(word handle, word id)
{
    char uuid[16];
    struct Device device = {0};
    struct Context *context = calloc(1, sizeof *context);
    if (!context)
        return NULL;
    *context = (struct Context){.handle = handle, .id = id};
    if (CU(cuCtxGetDevice, &context->ordinal) && (CU(cuDeviceGetUuid_v2, uuid, context->ordinal) ||
                                                  CU(cuDeviceGetUuid, uuid, context->ordinal)))
        device.uuid = intern(uuid, sizeof uuid);
    context->device = intern(&device, sizeof device);
    pin_markers(context);
    map_put(&contexts, handle, (word)context);
    return context;
}

// A handle is given out again, but an id is not.
struct Context *current_context(void)
{
    word handle = 0, id = 0;
    if (!CU(cuCtxGetCurrent, &handle) || !handle || !CU(cuCtxGetId, handle, &id))
        return NULL;
    struct Context *context = pointer(map_get(&contexts, handle));
    if (context && context->id == id)
        return context;
    pthread_mutex_lock(&changing);
    context = pointer(map_get(&contexts, handle));
    if (!context || context->id != id) {
        forget_context(handle);
        context = new_context(handle, id);
    }
    pthread_mutex_unlock(&changing);
    return context;
}

static word end_context(struct Call *call, word handle, bool (*has_ended)(int))
{
    if (is_fenced && handle && !strstr(call->name, "Release"))
        check_before_the_end(handle);
    word result = forward(call);
    if (!(int)result && (!has_ended || has_ended((int)call->args[0]))) {
        if (is_fenced && handle)
            end_pool_of(handle);
        pthread_mutex_lock(&changing);
        forget_context(handle);
        pthread_mutex_unlock(&changing);
    }
    return result;
}

word on_context_destroy(struct Call *call)
{
    return end_context(call, call->args[0], NULL);
}

static bool is_inactive(int device)
{
    unsigned flags = 0;
    int is_active = 1;
    return CU(cuDevicePrimaryCtxGetState, device, &flags, &is_active) && !is_active;
}

word on_primary_context_end(struct Call *call)
{
    word handle = 0;
    int device = (int)call->args[0];
    if (!is_inactive(device) && CU(cuDevicePrimaryCtxRetain, &handle, device))
        (void)CU(cuDevicePrimaryCtxRelease_v2, device); // only its handle was wanted
    return end_context(call, handle, is_inactive);
}
