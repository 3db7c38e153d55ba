/* cuBLAS, replaced whole: the real one needs the driver's undocumented tables. Its routines compute nothing. */
#include <stdlib.h>

#include "simulator.h"

enum { SUCCESS = 0, ALLOC_FAILED = 3, STATUS_NOT_SUPPORTED = 15 };

int refuse(const char *call, const void *caller)
{
    sim_limit(call, caller);
    return STATUS_NOT_SUPPORTED;
}

struct handle {
    void *stream;
    int device, math_mode, pointer_mode;
};

#define STORE(place, value) ((place) = (value), SUCCESS)

int cublasSetStream_v2(struct handle *handle, void *stream) { return STORE(handle->stream, stream); }
int cublasGetStream_v2(struct handle *handle, void **stream) { return STORE(*stream, handle->stream); }
int cublasSetMathMode(struct handle *handle, int mode) { return STORE(handle->math_mode, mode); }
int cublasGetMathMode(struct handle *handle, int *mode) { return STORE(*mode, handle->math_mode); }
int cublasSetPointerMode_v2(struct handle *handle, int mode) { return STORE(handle->pointer_mode, mode); }
int cublasGetPointerMode_v2(struct handle *handle, int *mode) { return STORE(*mode, handle->pointer_mode); }
const char *cublasGetStatusString(int status) { return status ? "the simulator lacks this call" : "success"; }

int cublasCreate_v2(struct handle **handle)
{
    if (sim_charge(sim_device(), sim_cublas_bytes()))
        return ALLOC_FAILED;
    *handle = calloc(1, sizeof **handle);
    return STORE((*handle)->device, sim_device());
}

int cublasDestroy_v2(struct handle *handle)
{
    if (handle)
        sim_charge(handle->device, -sim_cublas_bytes());
    free(handle);
    return SUCCESS;
}
