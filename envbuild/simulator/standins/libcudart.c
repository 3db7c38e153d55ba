/* The CUDA runtime, 12 and 13. It is compiled against the headers of the library that it replaces. */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "simulator.h"

static _Thread_local cudaError_t last_error;

static cudaError_t result(int error)
{
    if (error)
        last_error = error;
    return error;
}

int refuse(const char *call, const void *caller) { return result(sim_limit(call, caller)); }

/* Stores a call's answer, where the caller wants it. */
#define ANSWER(pointer, value) ((pointer) ? (void)(*(pointer) = (value)) : (void)0, cudaSuccess)

/* ---- Errors and versions */

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error) { return sim_runtime_error_name(error); }
const char *cudaGetErrorString(cudaError_t error) { return sim_error_text(error); }
cudaError_t cudaDriverGetVersion(int *version) { return ANSWER(version, DRIVER_CUDA); }
cudaError_t cudaRuntimeGetVersion(int *version) { return ANSWER(version, CUDART_VERSION); }

/* ---- The device */

static cudaError_t open_device(int device)
{
    if (DRIVER_CUDA / 1000 < CUDART_VERSION / 1000) {
        sim_trace("fault\tlibcudart.so.%d\t\t%s\tthe driver has CUDA %d", CUDART_VERSION / 1000,
                  sim_error_text(cudaErrorInsufficientDriver), DRIVER_CUDA / 1000);
        return result(cudaErrorInsufficientDriver);
    }
    return result(sim_card_of(0) < 0 ? NO_DEVICE : sim_card_of(device) < 0 ? INVALID_DEVICE : OK);
}

cudaError_t cudaGetDeviceCount(int *count)
{
    cudaError_t error = open_device(0);
    *count = error ? 0 : sim_device_count();
    return error;
}

cudaError_t cudaGetDevice(int *device)
{
    *device = sim_device();
    return open_device(0);
}

cudaError_t cudaSetDevice(int device)
{
    cudaError_t error = open_device(device);
    return error ? error : result(sim_set_device(device));
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    cudaError_t error = open_device(device);
    return error ? error : result(sim_card_attribute(attribute, device, value, CALLER));
}

static int card(enum cudaDeviceAttr attribute)
{
    int value = 0;
    sim_card_attribute(attribute, 0, &value, CALLER);
    return value;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    *properties = (struct cudaDeviceProp){
        .name = CARD_NAME,
        .totalGlobalMem = CARD_MEMORY,
        .major = card(cudaDevAttrComputeCapabilityMajor),
        .minor = card(cudaDevAttrComputeCapabilityMinor),
        .multiProcessorCount = card(cudaDevAttrMultiProcessorCount),
        .l2CacheSize = card(cudaDevAttrL2CacheSize),
        .sharedMemPerBlock = card(cudaDevAttrMaxSharedMemoryPerBlock),
        .sharedMemPerBlockOptin = card(cudaDevAttrMaxSharedMemoryPerBlockOptin),
        .sharedMemPerMultiprocessor = card(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
        .reservedSharedMemPerBlock = card(cudaDevAttrReservedSharedMemoryPerBlock),
        .regsPerBlock = card(cudaDevAttrMaxRegistersPerBlock),
        .regsPerMultiprocessor = card(cudaDevAttrMaxRegistersPerMultiprocessor),
        .warpSize = card(cudaDevAttrWarpSize),
        .memPitch = card(cudaDevAttrMaxPitch),
        .maxThreadsPerBlock = card(cudaDevAttrMaxThreadsPerBlock),
        .maxThreadsPerMultiProcessor = card(cudaDevAttrMaxThreadsPerMultiProcessor),
        .maxBlocksPerMultiProcessor = card(cudaDevAttrMaxBlocksPerMultiprocessor),
        .maxThreadsDim = {card(cudaDevAttrMaxBlockDimX), card(cudaDevAttrMaxBlockDimY), card(cudaDevAttrMaxBlockDimZ)},
        .maxGridSize = {card(cudaDevAttrMaxGridDimX), card(cudaDevAttrMaxGridDimY), card(cudaDevAttrMaxGridDimZ)},
        .totalConstMem = card(cudaDevAttrTotalConstantMemory),
        .textureAlignment = card(cudaDevAttrTextureAlignment),
        .texturePitchAlignment = card(cudaDevAttrTexturePitchAlignment),
        .memoryBusWidth = card(cudaDevAttrGlobalMemoryBusWidth),
        .pciBusID = BUS_OF(sim_card_of(device)),
        .canMapHostMemory = card(cudaDevAttrCanMapHostMemory),
        .concurrentKernels = card(cudaDevAttrConcurrentKernels),
        .unifiedAddressing = card(cudaDevAttrUnifiedAddressing),
        .streamPrioritiesSupported = card(cudaDevAttrStreamPrioritiesSupported),
        .managedMemory = card(cudaDevAttrManagedMemory),
        .cooperativeLaunch = card(cudaDevAttrCooperativeLaunch),
        .hostRegisterSupported = card(cudaDevAttrHostRegisterSupported),
        .canUseHostPointerForRegisteredMem = card(cudaDevAttrCanUseHostPointerForRegisteredMem),
        .memoryPoolsSupported = card(cudaDevAttrMemoryPoolsSupported),
        .clusterLaunch = card(cudaDevAttrClusterLaunch),
#if CUDART_VERSION < 13000
        .clockRate = card(cudaDevAttrClockRate),
        .memoryClockRate = card(cudaDevAttrMemoryClockRate),
#endif
    };
    sim_device_uuid(device, &properties->uuid);
    return open_device(device);
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int size, int device)
{
    snprintf(id, size, CARD_PCI_BUS_ID, BUS_OF(sim_card_of(device)));
    return open_device(device);
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) { return ANSWER(can, 0); }

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    (void)ANSWER(least, 0);
    return ANSWER(greatest, -5);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult *status)
{
    int (*look_up)(const char *, void **, int, uint64_t, void *);
    *(void **)&look_up = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    return result(look_up(name, function, version, flags, status));
}

#undef cudaGetDriverEntryPoint
cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *status)
{
    unsigned version = CUDART_VERSION < DRIVER_CUDA ? CUDART_VERSION : DRIVER_CUDA;
    return cudaGetDriverEntryPointByVersion(name, function, version, flags, status);
}

/* ---- Memory */

static cudaError_t allocate(void **pointer, size_t size, enum memory_kind kind)
{
    cudaError_t error = open_device(0);
    return error ? error : result(sim_allocate(pointer, size, kind));
}

cudaError_t cudaMalloc(void **pointer, size_t size) { return allocate(pointer, size, DEVICE); }
cudaError_t cudaMallocHost(void **pointer, size_t size) { return allocate(pointer, size, PINNED); }
cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned flags) { return allocate(pointer, size, PINNED); }
cudaError_t cudaMallocAsync(void **pointer, size_t size, cudaStream_t stream)
{
    return allocate(pointer, size, POOLED);
}

cudaError_t cudaMallocFromPoolAsync(void **pointer, size_t size, cudaMemPool_t pool, cudaStream_t stream)
{
    return allocate(pointer, size, POOLED);
}

cudaError_t cudaFree(void *pointer) { return result(sim_free(pointer)); }
cudaError_t cudaFreeHost(void *pointer) { return result(sim_free(pointer)); }
cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream) { return result(sim_free(pointer)); }
cudaError_t cudaHostRegister(void *pointer, size_t size, unsigned flags) { return result(sim_register(pointer, size)); }
cudaError_t cudaHostUnregister(void *pointer) { return result(sim_free(pointer)); }
cudaError_t cudaHostGetDevicePointer(void **device, void *host, unsigned flags) { return ANSWER(device, host); }

static char the_pool;
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) { return ANSWER(pool, (void *)&the_pool); }
cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *pool, int device) { return ANSWER(pool, (void *)&the_pool); }

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const struct cudaMemPoolProps *properties)
{
    return ANSWER(pool, (void *)&the_pool);
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    *available = sim_free_memory(sim_card_of(sim_device()));
    *total = CARD_MEMORY;
    return open_device(0);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer)
{
    struct block block = sim_block_at(pointer);
    void *address = (void *)pointer;
    if (block.kind == PAGEABLE)
        *attributes = (struct cudaPointerAttributes){.device = cudaInvalidDeviceId, .hostPointer = address};
    else if (sim_on_device(block.kind))
        *attributes = (struct cudaPointerAttributes){
            .type = cudaMemoryTypeDevice, .device = block.device, .devicePointer = address};
    else
        *attributes = (struct cudaPointerAttributes){
            .type = cudaMemoryTypeHost, .device = block.device, .devicePointer = address, .hostPointer = address};
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream)
{
    return result(sim_copy(to, from, size, sim_stream(stream)));
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
    return cudaMemcpyAsync(to, from, size, kind, NULL);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                                cudaStream_t stream)
{
    return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
}

cudaError_t cudaMemcpyPeer(void *to, int to_device, const void *from, int from_device, size_t size)
{
    return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, NULL);
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t rows,
                              enum cudaMemcpyKind kind, cudaStream_t stream)
{
    return result(sim_copy_rows(to, to_pitch, from, from_pitch, width, rows, sim_stream(stream)));
}

cudaError_t cudaMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t rows,
                         enum cudaMemcpyKind kind)
{
    return cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, rows, kind, NULL);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream)
{
    return result(sim_fill(to, &(char){value}, 1, size, sim_stream(stream)));
}

cudaError_t cudaMemset(void *to, int value, size_t size) { return cudaMemsetAsync(to, value, size, NULL); }

cudaError_t cudaMemset2DAsync(void *to, size_t pitch, int value, size_t width, size_t rows, cudaStream_t stream)
{
    cudaError_t error = cudaSuccess;
    for (size_t row = 0; row < rows && !error; row++)
        error = cudaMemsetAsync((char *)to + row * pitch, value, width, stream);
    return error;
}

/* ---- Streams, events and graphs */

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
{
    return ANSWER(stream, (cudaStream_t)sim_new_stream(flags, priority));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cudaStreamCreateWithPriority(stream, 0, 0); }
cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned *flags)
{
    return ANSWER(flags, sim_stream(stream)->flags);
}
cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *id) { return ANSWER(id, sim_stream(stream)->id); }
cudaError_t cudaStreamGetDevice(cudaStream_t stream, int *device) { return ANSWER(device, sim_stream(stream)->device); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return result(sim_synchronize(sim_stream(stream))); }

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority)
{
    return ANSWER(priority, sim_stream(stream)->priority);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data)
{
    if (!sim_captured(sim_stream(stream)))
        function(data);
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return ANSWER(event, (cudaEvent_t)sim_new_event()); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) { return cudaEventCreate(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    return result(sim_record_event((struct event *)event, sim_stream(stream)));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags)
{
    return cudaEventRecord(event, flags & cudaEventRecordExternal ? NULL : stream);
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    return ANSWER(milliseconds, ELAPSED_MILLISECONDS);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    return result(sim_wait_for_event(sim_stream(stream), (struct event *)event));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    return result(sim_begin_capture(sim_stream(stream)));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    return result(sim_end_capture(sim_stream(stream), (struct graph **)graph));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status)
{
    return ANSWER(status,
                  sim_capture(sim_stream(stream)) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **dependencies,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData **edges,
#endif
                                     size_t *dependency_count)
{
    struct graph *capture = sim_capture(sim_stream(stream));
    (void)ANSWER(id, capture ? capture->id : 0);
    (void)ANSWER(graph, (cudaGraph_t)capture);
    (void)ANSWER(dependencies, NULL);
    (void)ANSWER(dependency_count, 0);
    return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count)
{
    if (nodes)
        return refuse("cudaGraphGetNodes", CALLER);
    return ANSWER(count, ((struct graph *)graph)->nodes);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags)
{
    return result(sim_instantiate_graph((struct graph **)executable, (struct graph *)graph));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable)
{
    return result(sim_destroy_executable((struct graph *)executable));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags)
{
    return cudaGraphInstantiateWithFlags(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream)
{
    return result(sim_launch_graph((struct graph *)executable));
}

/* ---- What the host code that nvcc writes calls. The toolkit's crt/ headers declare these. */

void **__cudaRegisterFatBinary(void *fatbin) { return (void **)sim_register_module(fatbin); }

void __cudaRegisterFunction(void **module, const char *host_function, char *device_function, const char *name)
{
    sim_register_kernel((struct module *)module, host_function, name);
}

static _Thread_local struct configuration {
    dim3 grid, block;
    size_t shared;
    cudaStream_t stream;
} configurations[8]; /* A launch's arguments may hold launches. */
static _Thread_local unsigned depth;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream)
{
    configurations[depth++ % COUNT(configurations)] = (struct configuration){grid, block, shared, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream)
{
    struct configuration top = configurations[--depth % COUNT(configurations)];
    *grid = top.grid;
    *block = top.block;
    *shared = top.shared;
    *stream = top.stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t *kernel, const void *function) { return cudaGetKernel(kernel, function); }

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **args, size_t shared,
                               cudaStream_t stream)
{
    return cudaLaunchKernel(kernel, grid, block, args, shared, stream);
}

/* ---- Kernels */

cudaError_t cudaGetKernel(cudaKernel_t *kernel, const void *function)
{
    *kernel = (cudaKernel_t)sim_find_kernel(function);
    return result(*kernel ? OK : INVALID_HANDLE);
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *kernel, const void *function)
{
    return cudaGetKernel((cudaKernel_t *)kernel, function);
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **args, size_t shared,
                             cudaStream_t stream)
{
    struct launch launch = {
        sim_find_kernel(function),   {grid.x, grid.y, grid.z},
        {block.x, block.y, block.z}, shared,
        sim_stream(stream),          args,
    };
    int bad_shape = CUDART_VERSION >= 13000 ? cudaErrorInvalidValue : cudaErrorInvalidConfiguration;
    cudaError_t error = open_device(0);
    return error ? error : result(sim_launch(&launch, bad_shape));
}

cudaError_t cudaLaunchCooperativeKernel(const void *function, dim3 grid, dim3 block, void **args, size_t shared,
                                        cudaStream_t stream)
{
    return cudaLaunchKernel(function, grid, block, args, shared, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *function, void **args)
{
    return cudaLaunchKernel(function, config->gridDim, config->blockDim, args, config->dynamicSmemBytes,
                            config->stream);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function)
{
    enum { MAX_THREADS = 0, REGISTERS = 4, PTX_VERSION = 5, BINARY_VERSION = 6, MAX_DYNAMIC_SHARED = 8 };
    struct kernel *kernel = sim_find_kernel(function);
    /* Later toolkits added fields, so the caller's structure may end here. */
    memset(attributes, 0, offsetof(struct cudaFuncAttributes, clusterDimMustBeSet));
    int error = sim_kernel_attribute(kernel, MAX_THREADS, &attributes->maxThreadsPerBlock);
    if (error)
        return result(error);
    sim_kernel_attribute(kernel, REGISTERS, &attributes->numRegs);
    sim_kernel_attribute(kernel, PTX_VERSION, &attributes->ptxVersion);
    sim_kernel_attribute(kernel, BINARY_VERSION, &attributes->binaryVersion);
    return sim_kernel_attribute(kernel, MAX_DYNAMIC_SHARED, &attributes->maxDynamicSharedSizeBytes);
}

cudaError_t cudaFuncSetAttribute(const void *function, enum cudaFuncAttribute attribute, int value)
{
    /* Unlike other calls, the real one clears the last error when it succeeds. TurboMind depends on that. */
    last_error = sim_set_kernel_attribute(sim_find_kernel(function), attribute, value);
    return last_error;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *function, int threads, size_t shared)
{
    return result(sim_blocks_per_multiprocessor(sim_find_kernel(function), threads, shared, blocks));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *function, int threads,
                                                                   size_t shared, unsigned flags)
{
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared);
}

cudaError_t cudaOccupancyMaxActiveClusters(int *clusters, const void *function, const cudaLaunchConfig_t *config)
{
    unsigned blocks = 1;
    for (unsigned i = 0; i < config->numAttrs; i++) {
        const cudaLaunchAttribute *attribute = &config->attrs[i];
        if (attribute->id == cudaLaunchAttributeClusterDimension)
            blocks = attribute->val.clusterDim.x * attribute->val.clusterDim.y * attribute->val.clusterDim.z;
    }
    return blocks ? ANSWER(clusters, CARD_MULTIPROCESSORS / blocks) : result(INVALID_VALUE);
}

#if CUDART_VERSION >= 12080
cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *image, enum cudaJitOption *jit_options,
                                void **jit_values, unsigned jit_count, enum cudaLibraryOption *options, void **values,
                                unsigned count)
{
    return result(sim_load_module((struct module **)library, image, CALLER));
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library, const char *name)
{
    return result(sim_named_kernel((struct kernel **)kernel, (struct module *)library, name));
}

cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t kernel, enum cudaFuncAttribute attribute, int value,
                                            int device)
{
    return cudaFuncSetAttribute(kernel, attribute, value);
}
#endif
