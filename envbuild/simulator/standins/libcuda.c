/* The driver API. Functions are defined under the names that they are exported by, such as cuMemAlloc_v2. */
#define __CUDA_API_VERSION_INTERNAL /* Declares every revision of a function, and renames none. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

int refuse(const char *call, const void *caller) { return sim_limit(call, caller); }

/* Stores a call's answer, where the caller wants it. */
#define ANSWER(pointer, value) ((pointer) ? (void)(*(pointer) = (value)) : (void)0, CUDA_SUCCESS)
#define ADDRESS(pointer) ((void *)(uintptr_t)(pointer))

/* ---- Errors, versions and entry points */

CUresult cuInit(unsigned flags) { return sim_device_count() ? OK : NO_DEVICE; }
CUresult cuDriverGetVersion(int *version) { return ANSWER(version, DRIVER_CUDA); }
CUresult cuGetErrorString(CUresult error, const char **text) { return ANSWER(text, sim_error_text(error)); }

CUresult cuGetErrorName(CUresult error, const char **name)
{
    *name = sim_driver_error_name(error);
    return *name ? OK : INVALID_VALUE;
}

/* Generated, and ended by an empty entry. The revisions of a function stand oldest first. */
extern const struct entry_point {
    const char *name;
    int version;
    void *function;
} entry_points[];

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    *function = NULL;
    for (const struct entry_point *entry = entry_points; entry->name; entry++) {
        if (strcmp(entry->name, name))
            continue;
        if (entry->version <= version)
            *function = entry->function;
        found = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
    return ANSWER(status, found);
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    cuGetProcAddress_v2(name, function, version, flags, NULL);
    return *function ? OK : NOT_FOUND;
}

/* ---- The devices, each with its primary context */

static CUresult check_device(CUdevice device) { return sim_card_of(device) < 0 ? INVALID_DEVICE : OK; }

CUresult cuDeviceGetCount(int *count) { return ANSWER(count, sim_device_count()); }
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) { return ANSWER(bytes, CARD_MEMORY); }
CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) { return ANSWER(can, 0); }

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return check_device(ordinal);
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    snprintf(name, size, "%s", CARD_NAME);
    return check_device(device);
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device)
{
    snprintf(id, size, CARD_PCI_BUS_ID, BUS_OF(sim_card_of(device)));
    return check_device(device);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    sim_device_uuid(device, uuid);
    return check_device(device);
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return cuDeviceGetUuid_v2(uuid, device); }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    return check_device(device) ? INVALID_DEVICE : sim_card_attribute(attribute, device, value, CALLER);
}

static char contexts[CARD_COUNT];
static _Thread_local CUdevice pushed[16];
static _Thread_local unsigned depth;

static CUcontext context_of(CUdevice device) { return (CUcontext)&contexts[device]; }
static CUdevice device_of(CUcontext context) { return context ? (char *)context - contexts : sim_device(); }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    return check_device(device) ? INVALID_DEVICE : ANSWER(context, context_of(device));
}

CUresult cuCtxGetCurrent(CUcontext *context) { return ANSWER(context, context_of(sim_device())); }
CUresult cuCtxSetCurrent(CUcontext context) { return sim_set_device(device_of(context)); }

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    pushed[depth++ % COUNT(pushed)] = sim_device();
    return cuCtxSetCurrent(context);
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
    cuCtxGetCurrent(context);
    return depth ? sim_set_device(pushed[--depth % COUNT(pushed)]) : OK;
}

CUresult cuCtxGetDevice(CUdevice *device) { return ANSWER(device, sim_device()); }
CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) { return ANSWER(device, device_of(context)); }
CUresult cuCtxGetId(CUcontext context, unsigned long long *id) { return ANSWER(id, device_of(context) + 1); }
CUresult cuCtxGetLimit(size_t *value, CUlimit limit) { return ANSWER(value, 8 << 20); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    *flags = 0;
    *active = sim_in_use(device);
    return check_device(device);
}

/* ---- Memory */

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t size) { return sim_allocate((void **)pointer, size, DEVICE); }
CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) { return sim_allocate(pointer, size, PINNED); }
CUresult cuMemFree_v2(CUdeviceptr pointer) { return sim_free(ADDRESS(pointer)); }
CUresult cuMemFreeHost(void *pointer) { return sim_free(pointer); }

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *device, void *host, unsigned flags)
{
    return ANSWER(device, (uintptr_t)host);
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total)
{
    *available = sim_free_memory(sim_card_of(sim_device()));
    return ANSWER(total, CARD_MEMORY);
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr pointer)
{
    struct block block = sim_block_at(ADDRESS(pointer));
    if (block.kind == PAGEABLE)
        return NOT_FOUND;
    (void)ANSWER(start, (uintptr_t)block.start);
    return ANSWER(size, block.size);
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer)
{
    struct block block = sim_block_at(ADDRESS(pointer));
    if (block.kind == PAGEABLE)
        return INVALID_VALUE;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER((CUcontext *)value, context_of(block.device));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER((unsigned *)value, sim_on_device(block.kind) ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER((CUdeviceptr *)value, pointer);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER((int *)value, block.device);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER((void **)value, block.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER((size_t *)value, block.size);
    default:
        return refuse("cuPointerGetAttribute", CALLER);
    }
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    return sim_copy(ADDRESS(to), ADDRESS(from), size, sim_stream(stream));
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
    return sim_copy(ADDRESS(to), from, size, NULL);
}
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) { return sim_copy(to, ADDRESS(from), size, NULL); }

#if CUDA_VERSION >= 12080
static CUresult copy_all(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count, CUstream stream)
{
    CUresult error = CUDA_SUCCESS;
    for (size_t i = 0; i < count && !error; i++)
        error = cuMemcpyAsync(to[i], from[i], sizes[i], stream);
    return error;
}

CUresult cuMemcpyBatchAsync(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                            CUmemcpyAttributes *attributes, size_t *starts, size_t attribute_count, size_t *failed,
                            CUstream stream)
{
    (void)ANSWER(failed, SIZE_MAX);
    return copy_all(to, from, sizes, count, stream);
}

CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                               CUmemcpyAttributes *attributes, size_t *starts, size_t attribute_count, CUstream stream)
{
    return copy_all(to, from, sizes, count, stream);
}
#endif

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream)
{
    return sim_fill(ADDRESS(to), &value, sizeof value, count, sim_stream(stream));
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream)
{
    return sim_fill(ADDRESS(to), &value, sizeof value, count, sim_stream(stream));
}

/* ---- Virtual memory. Reserved addresses are usable at once, and a handle tells what it took. */

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    return ANSWER(bytes, 2 << 20);
}

CUresult cuMemAddressReserve(CUdeviceptr *pointer, size_t size, size_t alignment, CUdeviceptr wish,
                             unsigned long long flags)
{
    return sim_allocate((void **)pointer, size, RESERVED);
}

CUresult cuMemAddressFree(CUdeviceptr pointer, size_t size) { return sim_free(ADDRESS(pointer)); }

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags)
{
    *handle = size * CARD_COUNT + properties->location.id;
    return sim_charge(properties->location.id, size);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    return sim_charge(handle % CARD_COUNT, -(long long)(handle / CARD_COUNT));
}

/* ---- Streams, events and graphs */

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    return ANSWER(stream, (CUstream)sim_new_stream(flags, priority));
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) { return cuStreamCreateWithPriority(stream, flags, 0); }
CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    return ANSWER(context, context_of(sim_stream(stream)->device));
}

CUresult cuStreamSynchronize(CUstream stream) { return sim_synchronize(sim_stream(stream)); }
CUresult cuEventCreate(CUevent *event, unsigned flags) { return ANSWER(event, (CUevent)sim_new_event()); }

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    return sim_record_event((struct event *)event, sim_stream(stream));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    return sim_wait_for_event(sim_stream(stream), (struct event *)event);
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    return sim_begin_capture(sim_stream(stream));
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    return sim_end_capture(sim_stream(stream), (struct graph **)graph);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags)
{
    return sim_instantiate_graph((struct graph **)executable, (struct graph *)graph);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) { return sim_launch_graph((struct graph *)executable); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return sim_destroy_executable((struct graph *)executable); }

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    return ANSWER(status,
                  sim_capture(sim_stream(stream)) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

/* ---- Modules and libraries */

CUresult cuModuleLoad(CUmodule *module, const char *path)
{
    return sim_load_module_file((struct module **)module, path, CALLER);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    return sim_load_module((struct module **)module, image, CALLER);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values)
{
    return sim_load_module((struct module **)module, image, CALLER);
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit_options, void **jit_values,
                           unsigned jit_count, CUlibraryOption *options, void **values, unsigned count)
{
    return sim_load_module((struct module **)library, image, CALLER);
}

CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *path, CUjit_option *jit_options, void **jit_values,
                               unsigned jit_count, CUlibraryOption *options, void **values, unsigned count)
{
    return sim_load_module_file((struct module **)library, path, CALLER);
}

CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode *mode) { return ANSWER(mode, CU_MODULE_LAZY_LOADING); }
CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library) { return ANSWER(module, (CUmodule)library); }
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) { return ANSWER(function, (CUfunction)kernel); }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    return sim_named_kernel((struct kernel **)function, (struct module *)module, name);
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name)
{
    return sim_named_kernel((struct kernel **)kernel, (struct module *)library, name);
}

CUresult cuLibraryGetKernelCount(unsigned *count, CUlibrary library)
{
    const struct module *module = (struct module *)library;
    if (!module->listed)
        return refuse("cuLibraryGetKernelCount on a fatbin", CALLER);
    return ANSWER(count, module->kernel_count);
}

CUresult cuLibraryEnumerateKernels(CUkernel *kernels, unsigned room, CUlibrary library)
{
    const struct module *module = (struct module *)library;
    if (!module->listed)
        return refuse("cuLibraryEnumerateKernels on a fatbin", CALLER);
    for (struct kernel *kernel = module->kernels; kernel && room; kernel = kernel->next, room--)
        *kernels++ = (CUkernel)kernel;
    return CUDA_SUCCESS;
}

/* ---- Kernels */

CUresult cuFuncGetName(const char **name, CUfunction function)
{
    return ANSWER(name, ((struct kernel *)function)->name);
}
CUresult cuKernelGetName(const char **name, CUkernel kernel) { return cuFuncGetName(name, (CUfunction)kernel); }

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    return sim_kernel_attribute(sim_find_kernel(function), attribute, value);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    return sim_set_kernel_attribute(sim_find_kernel(function), attribute, value);
}

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel kernel, CUdevice device)
{
    return cuFuncGetAttribute(value, attribute, (CUfunction)kernel);
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice device)
{
    return cuFuncSetAttribute((CUfunction)kernel, attribute, value);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared)
{
    return sim_blocks_per_multiprocessor(sim_find_kernel(function), threads, shared, blocks);
}

CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction function, const CUlaunchConfig *config)
{
    unsigned blocks = 1;
    for (unsigned i = 0; i < config->numAttrs; i++) {
        const CUlaunchAttribute *attribute = &config->attrs[i];
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            blocks = attribute->value.clusterDim.x * attribute->value.clusterDim.y * attribute->value.clusterDim.z;
    }
    return blocks ? ANSWER(clusters, CARD_MULTIPROCESSORS / blocks) : INVALID_VALUE;
}

CUresult cuOccupancyMaxPotentialClusterSize(int *blocks, CUfunction function, const CUlaunchConfig *config)
{
    return CARD_ARCH >= 90 ? ANSWER(blocks, 8) : NOT_SUPPORTED; /* The size that all such cards have. */
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **args, void **extra)
{
    struct launch launch = {
        sim_find_kernel(function),   {grid_x, grid_y, grid_z},
        {block_x, block_y, block_z}, shared,
        sim_stream(stream),          args,
    };
    return sim_launch(&launch, INVALID_VALUE);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **args, void **extra)
{
    return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                          config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream, args, extra);
}
