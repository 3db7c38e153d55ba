/* CuTe DSL's runtime, which has a CUDA runtime inside it that needs the driver's undocumented tables.
 *
 * Compiled kernels reach that through exports such as _cudaLaunchKernelEx, and those lead to the stand-ins
 * here. What does not touch the GPU is left to the real library, on which this one depends.
 */
#include <pthread.h>

#include "simulator.h"

int refuse(const char *call, const void *caller) { return sim_limit(call, caller); }

/* A compiled function calls this first. The two steps are its own, as in the headers that the package exports. */
int cuda_dialect_init_library_once(void **library, int (*create)(void **library),
                                   int (*load)(void **library, int device),
                                   void (*raise)(const char *kind, const char *message))
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int error = OK;
    pthread_mutex_lock(&lock);
    if (!*library) {
        void *made = NULL;
        error = create(&made);
        for (int device = 0; !error && device < sim_device_count(); device++)
            error = load(&made, device);
        *library = error ? NULL : made;
    }
    pthread_mutex_unlock(&lock);
    if (error)
        raise("RuntimeError", sim_error_text(error));
    return error;
}

void cuda_dialect_unload_library_once(void **library) {}
