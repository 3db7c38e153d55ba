/* The card's properties: those in the GPU data, and those that all supported GPUs share. */
#include <cuda.h>
#include <limits.h>
#include <stdio.h>

#include "simulator.h"

#define IS(name, number) {CU_DEVICE_ATTRIBUTE_##name, number}

static const struct {
    int attribute, value;
} attributes[] = {
    IS(COMPUTE_CAPABILITY_MAJOR, CARD_ARCH / 10),
    IS(COMPUTE_CAPABILITY_MINOR, CARD_ARCH % 10),
    IS(MULTIPROCESSOR_COUNT, CARD_MULTIPROCESSORS),
    IS(L2_CACHE_SIZE, CARD_L2_CACHE),
    IS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, CARD_SHARED_PER_MULTIPROCESSOR),
    IS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, CARD_SHARED_PER_BLOCK),
    IS(RESERVED_SHARED_MEMORY_PER_BLOCK, CARD_SHARED_RESERVED),
    IS(MAX_THREADS_PER_MULTIPROCESSOR, CARD_THREADS_PER_MULTIPROCESSOR),
    IS(MAX_BLOCKS_PER_MULTIPROCESSOR, CARD_BLOCKS_PER_MULTIPROCESSOR),
    IS(CLUSTER_LAUNCH, CARD_ARCH >= 90),
    IS(TENSOR_MAP_ACCESS_SUPPORTED, CARD_ARCH >= 90),

    IS(MAX_THREADS_PER_BLOCK, 1024),
    IS(MAX_BLOCK_DIM_X, 1024),
    IS(MAX_BLOCK_DIM_Y, 1024),
    IS(MAX_BLOCK_DIM_Z, 64),
    IS(MAX_GRID_DIM_X, INT_MAX),
    IS(MAX_GRID_DIM_Y, 65535),
    IS(MAX_GRID_DIM_Z, 65535),
    IS(MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10),
    IS(TOTAL_CONSTANT_MEMORY, 64 << 10),
    IS(MAX_REGISTERS_PER_BLOCK, 64 << 10),
    IS(MAX_REGISTERS_PER_MULTIPROCESSOR, 64 << 10),
    IS(WARP_SIZE, 32),
    IS(MAX_PITCH, INT_MAX),
    IS(TEXTURE_ALIGNMENT, 512),
    IS(TEXTURE_PITCH_ALIGNMENT, 32),
    IS(GPU_OVERLAP, 1),
    IS(CAN_MAP_HOST_MEMORY, 1),
    IS(CONCURRENT_KERNELS, 1),
    IS(UNIFIED_ADDRESSING, 1),
    IS(STREAM_PRIORITIES_SUPPORTED, 1),
    IS(MANAGED_MEMORY, 1),
    IS(COOPERATIVE_LAUNCH, 1),
    IS(HOST_REGISTER_SUPPORTED, 1),
    IS(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1),
    IS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1),
    IS(MEMORY_POOLS_SUPPORTED, 1),
    IS(KERNEL_EXEC_TIMEOUT, 0),
    IS(INTEGRATED, 0),
    IS(COMPUTE_MODE, 0),
    IS(TCC_DRIVER, 0),
    IS(MULTI_GPU_BOARD, 0),

    /* These describe a machine and not a kind of card. Here no card has a link to another. */
    IS(PCI_DOMAIN_ID, 0),
    IS(PCI_DEVICE_ID, 0),
    IS(ECC_ENABLED, 0),
    IS(PAGEABLE_MEMORY_ACCESS, 0),
    IS(MULTICAST_SUPPORTED, 0),
    IS(GPU_DIRECT_RDMA_SUPPORTED, 0),
    IS(GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 0),
    IS(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 0),
#if CUDA_VERSION >= 12030
    IS(HANDLE_TYPE_FABRIC_SUPPORTED, 0),
#endif

    /* Nominal: engines use them only to estimate speed. */
    IS(CLOCK_RATE, 1500000),
    IS(MEMORY_CLOCK_RATE, 1500000),
    IS(GLOBAL_MEMORY_BUS_WIDTH, 4096),
};

int sim_card_attribute(int attribute, int device, int *value, const void *caller)
{
    if (attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) {
        *value = BUS_OF(sim_card_of(device));
        return OK;
    }
    for (size_t i = 0; i < COUNT(attributes); i++) {
        if (attributes[i].attribute == attribute) {
            *value = attributes[i].value;
            return OK;
        }
    }
    char call[40];
    snprintf(call, sizeof call, "device attribute %d", attribute);
    sim_limit(call, caller);
    return INVALID_VALUE;
}
