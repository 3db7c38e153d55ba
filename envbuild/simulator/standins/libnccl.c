/* NCCL, replaced whole like cuBLAS. A communicator knows its place, and its collectives move nothing. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "simulator.h"

enum { SUCCESS = 0, CUDA_ERROR = 1, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5 };
enum { NO_COLOR = -1 };

int refuse(const char *call, const void *caller)
{
    sim_limit(call, caller);
    return INVALID_USAGE;
}

struct unique_id {
    char bytes[128];
};

struct communicator {
    struct unique_id id;
    int size, rank, device, splits;
};

#define ANSWER(pointer, value) (*(pointer) = (value), SUCCESS)

int ncclGetVersion(int *version) { return ANSWER(version, LIBRARY_VERSION); }
int ncclCommCount(struct communicator *communicator, int *size) { return ANSWER(size, communicator->size); }
int ncclCommUserRank(struct communicator *communicator, int *rank) { return ANSWER(rank, communicator->rank); }
int ncclCommCuDevice(struct communicator *communicator, int *device) { return ANSWER(device, communicator->device); }
int ncclCommGetAsyncError(struct communicator *communicator, int *error) { return ANSWER(error, SUCCESS); }
const char *ncclGetErrorString(int error) { return error ? "the simulator lacks this call" : "no error"; }
const char *ncclGetLastError(struct communicator *communicator) { return ""; }

int ncclMemAlloc(void **pointer, size_t size) { return sim_allocate(pointer, size, DEVICE) ? CUDA_ERROR : SUCCESS; }
int ncclMemFree(void *pointer) { return sim_free(pointer) ? CUDA_ERROR : SUCCESS; }
int ncclCommRegister(void *communicator, void *buffer, size_t size, void **handle) { return ANSWER(handle, buffer); }

int ncclCommWindowRegister(void *communicator, void *buffer, size_t size, void **window, int flags)
{
    return ANSWER(window, buffer);
}

int ncclGetUniqueId(struct unique_id *id)
{
    static atomic_int made;
    *id = (struct unique_id){""};
    snprintf(id->bytes, sizeof id->bytes, "%d-%d", getpid(), ++made);
    return SUCCESS;
}

int ncclCommInitRank(struct communicator **communicator, int size, struct unique_id id, int rank)
{
    if (rank < 0 || rank >= size || size > CARD_COUNT)
        return INVALID_ARGUMENT;
    if (sim_charge(sim_device(), sim_communicator_bytes(size)))
        return CUDA_ERROR;
    *communicator = malloc(sizeof **communicator);
    return ANSWER(*communicator, ((struct communicator){id, size, rank, sim_device(), 0}));
}

int ncclCommInitRankConfig(struct communicator **communicator, int size, struct unique_id id, int rank, void *config)
{
    return ncclCommInitRank(communicator, size, id, rank);
}

static int collective(size_t numbers) { return sim_charge_message(numbers) ? CUDA_ERROR : sim_library_work(); }

int ncclAllReduce(const void *from, void *to, size_t numbers) { return collective(numbers); }
int ncclAllGather(const void *from, void *to, size_t numbers) { return collective(numbers); }
int ncclReduceScatter(const void *from, void *to, size_t numbers) { return collective(numbers); }

struct member {
    int color, key, rank;
};

/* The ranks may be threads or processes, so they meet in a file. Like the real call, this waits for them all. */
static bool meet(const char *name, struct member own, struct member *all, int count)
{
    char path[sizeof TRACE_FILE + sizeof(struct unique_id) + 1];
    snprintf(path, sizeof path, "%s-%s", TRACE_FILE, name);
    int file = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    bool joined = file >= 0 && write(file, &own, sizeof own) == sizeof own;
    while (joined && pread(file, all, count * sizeof own, 0) < (ssize_t)(count * sizeof own))
        usleep(10000);
    close(file);
    return joined;
}

int ncclCommSplit(struct communicator *parent, int color, int key, struct communicator **part, void *config)
{
    struct member all[CARD_COUNT];
    struct unique_id meeting, id;
    snprintf(meeting.bytes, sizeof meeting.bytes, "%.90s.%d", parent->id.bytes, ++parent->splits);
    snprintf(id.bytes, sizeof id.bytes, "%.110s.%d", meeting.bytes, color);
    if (!meet(meeting.bytes, (struct member){color, key, parent->rank}, all, parent->size))
        return SYSTEM_ERROR;
    if (color == NO_COLOR)
        return ANSWER(part, NULL);
    int size = 0, rank = 0;
    for (struct member *other = all; other < all + parent->size; other++) {
        if (other->color != color)
            continue;
        size++;
        rank += other->key < key || (other->key == key && other->rank < parent->rank);
    }
    return ncclCommInitRank(part, size, id, rank);
}
