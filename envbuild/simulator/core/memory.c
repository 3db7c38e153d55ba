/* Allocation. Device memory is host memory that costs nothing until it is written. */
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "simulator.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *blocks;
static atomic_llong used[CARD_COUNT];
static atomic_bool in_use[CARD_COUNT];

/* Blocks that overlap are equal, so any address finds its block. */
static int compare(const void *left, const void *right)
{
    const struct block *a = left, *b = right;
    if ((uintptr_t)a->start + a->size <= (uintptr_t)b->start)
        return -1;
    return (uintptr_t)b->start + b->size <= (uintptr_t)a->start;
}

static int remember(struct block block)
{
    struct block *kept = malloc(sizeof *kept);
    *kept = block;
    pthread_mutex_lock(&lock);
    bool is_new = *(struct block **)tsearch(kept, &blocks, compare) == kept;
    pthread_mutex_unlock(&lock);
    if (!is_new)
        free(kept);
    return is_new ? OK : INVALID_VALUE;
}

static bool is_charged(enum memory_kind kind) { return kind == DEVICE || kind == POOLED; }

bool sim_on_device(enum memory_kind kind) { return is_charged(kind) || kind == RESERVED; }

int sim_charge(int device, long long bytes)
{
    int card = sim_card_of(device);
    if (card < 0)
        return INVALID_DEVICE;
    if (atomic_fetch_add(&used[card], bytes) + bytes <= CARD_MEMORY - sim_context_bytes())
        return OK;
    used[card] -= bytes;
    return OUT_OF_MEMORY;
}

size_t sim_free_memory(int card) { return card < 0 ? 0 : CARD_MEMORY - sim_context_bytes() - used[card]; }

bool sim_in_use(int device) { return sim_card_of(device) >= 0 && in_use[device]; }

int sim_allocate(void **pointer, size_t size, enum memory_kind kind)
{
    int device = sim_device();
    in_use[device] = true;
    *pointer = NULL;
    if (!size)
        return OK;
    if (is_charged(kind) && (size > (size_t)CARD_MEMORY || sim_charge(device, size)))
        return OUT_OF_MEMORY;
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
        sim_trace("limit\tthe host\tmmap of %zu bytes", size);
        return OUT_OF_MEMORY;
    }
    madvise(start, size, MADV_NOHUGEPAGE);
    madvise(start, size, MADV_DONTDUMP);
    *pointer = start;
    return remember((struct block){start, size, kind, device});
}

int sim_register(void *pointer, size_t size)
{
    return size ? remember((struct block){pointer, size, REGISTERED, sim_device()}) : INVALID_VALUE;
}

int sim_free(void *pointer)
{
    if (!pointer)
        return OK;
    pthread_mutex_lock(&lock);
    struct block **found = tfind(&(struct block){.start = pointer, .size = 1}, &blocks, compare);
    struct block *block = found && (*found)->start == pointer ? *found : NULL;
    if (block)
        tdelete(block, &blocks, compare);
    pthread_mutex_unlock(&lock);
    if (!block)
        return INVALID_VALUE;
    if (block->kind != REGISTERED)
        munmap(block->start, block->size);
    if (is_charged(block->kind))
        sim_charge(block->device, -(long long)block->size);
    free(block);
    return OK;
}

struct block sim_block_at(const void *pointer)
{
    struct block block = {(char *)pointer, 1, PAGEABLE, 0};
    pthread_mutex_lock(&lock);
    struct block **found = tfind(&block, &blocks, compare);
    if (found)
        block = **found;
    pthread_mutex_unlock(&lock);
    return block;
}
