// The collectives that each rank starts, by communicator, so that the ranks can be compared.
#include "hooks.h"

#include <string.h>

enum { ID_BYTES = 128, IN_PROGRESS = 7 };

static struct Map communicators; // refs, by handle

static bool succeeded(word result)
{
    return !(int)result || (int)result == IN_PROGRESS;
}

static void add(word handle, word id)
{
    static word used;
    word index = handle ? __atomic_fetch_add(&used, 1, __ATOMIC_RELAXED) : COMMUNICATORS;
    ref kept = index < COMMUNICATORS ? keep_forever(sizeof(struct Communicator)) : 0;
    if (kept) {
        ((struct Communicator *)at(kept))->id = id;
        record->communicators[index] = kept;
    }
    map_put(&communicators, handle, kept);
}

word on_communicator(struct Call *call)
{
#ifdef __x86_64__ // the id lies on the stack, behind the six registers
    word id = hash(&call->args[6], ID_BYTES);
#else // the caller points to a copy, which NCCL is free to overwrite
    word id = hash(pointer(call->args[2]), ID_BYTES);
#endif
    word result = forward(call);
    if (succeeded(result))
        add(output(call, 0), id);
    return result;
}

word on_scalable_communicator(struct Call *call)
{
    word result = forward(call);
    if (succeeded(result))
        add(output(call, 0), hash(pointer(call->args[4]), ID_BYTES));
    return result;
}

word on_all_communicators(struct Call *call)
{
    word result = forward(call), id = now();
    for (int n = 0; succeeded(result) && n < (int)call->args[1]; n++)
        add(((word *)pointer(call->args[0]))[n], id);
    return result;
}

word on_split(struct Call *call)
{
    ref kept = map_get(&communicators, call->args[0]);
    word result = forward(call);
    if (kept && succeeded(result)) {
        struct Communicator *parent = at(kept);
        word identity[] = {parent->id, ++parent->splits, (unsigned)call->args[1]};
        add(output(call, 3), hash(identity, sizeof identity));
    }
    return result;
}

word on_communicator_end(struct Call *call)
{
    map_put(&communicators, call->args[0], 0);
    return forward(call);
}

static word ask(const struct Call *call, const char *name, word handle)
{
    int answer = 0;
    int (*function)(word, int *) = (int (*)(word, int *))find_in_scope(name, call->real);
    return function && !function(handle, &answer) ? (word)answer : 0;
}

word on_collective(struct Call *call)
{
    // Where each has its count, which its type follows, and its communicator.
    static const struct Form {
        const char *name;
        int count, communicator;
    } forms[] = {
        {"ncclAllGather", 2, 4}, {"ncclAlltoAll", 2, 4}, {"ncclBcast", 1, 4},
        {"ncclReduce", 2, 6},    {NULL, 2, 5},
    };
    const struct Form *form = forms;
    while (form->name && strcmp(form->name, call->name) != 0)
        form++;
    word handle = call->args[form->communicator];
    ref kept = map_get(&communicators, handle);
    if (kept) {
        struct Communicator *communicator = at(kept);
        if (!communicator->size) {
            communicator->rank = ask(call, "ncclCommUserRank", handle);
            communicator->size = ask(call, "ncclCommCount", handle);
        }
        communicator->ring[communicator->started % COLLECTIVES] = (struct Collective){
            intern_text(call->name), call->args[form->count], (unsigned)call->args[form->count + 1],
            LOAD(record->launches), python_place()};
        STORE(communicator->started, communicator->started + 1);
    }
    return forward(call);
}
