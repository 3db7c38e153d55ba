/* What device memory holds, given that most kernels write nothing.
 *
 * Such a kernel's result should read as zeros, which are a valid token, index and length. Memory from the
 * stream-ordered allocator does so by itself, because each allocation is new. torch reuses its blocks
 * unseen, so a result there would read as whatever an earlier tensor held. operators.py clears them. In a
 * process that does not have it, such memory keeps only what was written lately.
 */
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "simulator.h"

/* Larger writes are weights and caches, which nothing reads back. */
#define KEPT_BYTES (1 << 20)
/* For how many launches a write counts as recent. */
#define LATELY 24

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t launches, write_count;
static struct write {
    const char *start;
    size_t size, launches;
} writes[256];

static bool keeps_all;
static _Thread_local int frozen;

void sim_keep_contents(void) { keeps_all = true; }
int sim_freeze_contents(int change) { return frozen += change; }

/* Writes nothing that is zero already, since a page costs memory only once it is written. */
static void clear_bytes(char *start, size_t size)
{
    if (size && (*start || memcmp(start, start + 1, size - 1)))
        memset(start, 0, size);
}

void sim_clear(void *start, size_t size)
{
    size_t page = getpagesize(), head = -(uintptr_t)start % page, pages = 0;
    if (size > head + page && sim_on_device(sim_block_at(start).kind)) {
        pages = (size - head) / page * page;
        madvise((char *)start + head, pages, MADV_DONTNEED);
    }
    head = pages ? head : 0;
    clear_bytes(start, head);
    clear_bytes((char *)start + head + pages, size - head - pages);
}

void sim_age_contents(size_t count)
{
    pthread_mutex_lock(&lock);
    launches += count;
    pthread_mutex_unlock(&lock);
}

static void note_write(const char *start, size_t size)
{
    pthread_mutex_lock(&lock);
    writes[write_count++ % COUNT(writes)] = (struct write){start, size, launches};
    pthread_mutex_unlock(&lock);
}

/* How many of the last bytes of a read are known from this write. With no launch since, any part of a write is
 * exact. After one, only the same tensor is believed, or the end of one, as after `offsets[1:] = sums`. */
static size_t answered(const struct write *write, const char *start, size_t size)
{
    const char *end = start + size, *write_end = write->start + write->size;
    if (write->launches == launches && write->start <= start && end <= write_end)
        return size;
    return launches - write->launches <= LATELY && write->start >= start && write_end == end ? write->size : 0;
}

static size_t written_lately(const char *start, size_t size)
{
    size_t most = 0;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < COUNT(writes) && i < write_count && most < size; i++) {
        size_t known = answered(&writes[i], start, size);
        most = known > most ? known : most;
    }
    pthread_mutex_unlock(&lock);
    return most;
}

/* An engine reads a result after each step. stepping.py follows these lines. */
static void note_read(void)
{
    static size_t reads, launches_before;
    pthread_mutex_lock(&lock);
    bool tells = launches != launches_before && ++reads % 100 == 0;
    launches_before = launches;
    pthread_mutex_unlock(&lock);
    if (tells)
        sim_trace("stepped\t%d", getpid());
}

static bool overruns(struct block block, const char *start, size_t size)
{
    return sim_on_device(block.kind) && size > (size_t)(block.start + block.size - start);
}

int sim_copy(void *to, const void *from, size_t size, struct stream *stream)
{
    if (!size || sim_captured(stream))
        return OK;
    struct block target = sim_block_at(to), source = sim_block_at(from);
    if (!to || !from || overruns(target, to, size) || overruns(source, from, size))
        return INVALID_VALUE;
    if (sim_on_device(target.kind) && (frozen || size > KEPT_BYTES))
        return OK;
    if (sim_on_device(source.kind) && !sim_on_device(target.kind))
        note_read();
    size_t unknown = 0;
    if (sim_on_device(source.kind) && frozen)
        unknown = size;
    else if (sim_on_device(source.kind) && source.kind != POOLED && !keeps_all)
        unknown = size - written_lately(from, size);
    memmove((char *)to + unknown, (const char *)from + unknown, size - unknown);
    memset(to, 0, unknown);
    if (sim_on_device(target.kind))
        note_write(to, size);
    return OK;
}

int sim_copy_rows(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t rows,
                  struct stream *stream)
{
    if (sim_on_device(sim_block_at(to).kind) && width * rows > KEPT_BYTES)
        return OK;
    int error = OK;
    for (size_t row = 0; row < rows && !error; row++)
        error = sim_copy((char *)to + row * to_pitch, (const char *)from + row * from_pitch, width, stream);
    return error;
}

int sim_fill(void *to, const void *value, size_t value_size, size_t count, struct stream *stream)
{
    size_t size = value_size * count;
    if (!size || sim_captured(stream))
        return OK;
    struct block target = sim_block_at(to);
    if (target.kind == PAGEABLE || overruns(target, to, size))
        return INVALID_VALUE;
    if (sim_on_device(target.kind) && (frozen || size > KEPT_BYTES))
        return OK;
    for (size_t at = 0; at < size; at += value_size)
        memcpy((char *)to + at, value, value_size);
    note_write(to, size);
    return OK;
}
