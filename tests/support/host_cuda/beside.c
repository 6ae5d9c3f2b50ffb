// Built as libcupti, and as libcublas, for the stand-in libcuda.c of this folder.
#include <dlfcn.h>

static void *of_the_driver(const char *name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

int cuptiSubscribe(void **handle, void *callback)
{
    void **subscriber = of_the_driver("subscriber");
    if (*subscriber)
        return 39;
    *subscriber = callback;
    return 0;
}

int cuptiUnsubscribe() { *(void **)of_the_driver("subscriber") = 0; return 0; }
int cuptiEnableCallback() { return 0; }

int launch(unsigned *configuration, void *kernel, void *args)
{
    int (*launcher)(unsigned *, void *, void *, void *) = of_the_driver("cuLaunchKernelEx");
    volatile int result = launcher(configuration, kernel, args, 0);  // no tail call, to stay on the stack
    return result;
}
