/* What the driver and NVIDIA's libraries take of a card's memory, beside the program's own buffers.
 *
 * Engines give their cache what is left, so each figure errs on the large side. tools/record_memory.py
 * measures them on a real card.
 */
#include <stdatomic.h>
#include <stdlib.h>

#include "simulator.h"

/* A context has a stack and more for each thread that the card can hold. */
#define RESIDENT_THREADS ((long long)CARD_MULTIPROCESSORS * CARD_THREADS_PER_MULTIPROCESSOR)
#define CONTEXT_BYTES (RESIDENT_THREADS * 2048 + (24 << 20))

/* Kernels' code, and the larger stacks that one of a model's kernels needs. Which one, only its code shows. */
#define KERNELS_BYTES (RESIDENT_THREADS * 768)
#define KERNELS_OF_A_MODEL 16

#define CUBLAS_HANDLE_BYTES (CARD_ARCH >= 90 ? 66LL << 20 : 10LL << 20)
#define GRAPH_BYTES (64LL << 10)
#define NODE_BYTES (8LL << 10)

/* NCCL makes most of its buffers only when a large message needs them. */
#define COMMUNICATOR_BYTES (CARD_NCCL_BYTES / 4)
#define LARGE_MESSAGE (1 << 16)

long long sim_context_bytes(void) { return CONTEXT_BYTES; }
long long sim_cublas_bytes(void) { return CUBLAS_HANDLE_BYTES; }
long long sim_communicator_bytes(int ranks) { return ranks > 1 ? COMMUNICATOR_BYTES : 0; }

static atomic_int live_graphs[CARD_COUNT];

static long long graph_bytes(const struct graph *executable)
{
    return executable->stands_for * (GRAPH_BYTES + (long long)executable->nodes * NODE_BYTES);
}

/* A trial leaves out graphs that take long to make. They have the same kernels as those that it keeps, so the
 * first of a set takes their memory too. */
int sim_charge_graph(struct graph *executable)
{
    const char *left_out = getenv("ENVBUILD_GRAPHS_LEFT_OUT");
    executable->stands_for = 1 + (left_out && !live_graphs[executable->device] ? atoi(left_out) : 0);
    int error = sim_charge(executable->device, graph_bytes(executable));
    live_graphs[executable->device] += !error;
    return error;
}

void sim_release_graph(const struct graph *executable)
{
    live_graphs[executable->device]--;
    sim_charge(executable->device, -graph_bytes(executable));
}

int sim_charge_new_kernel(void)
{
    static atomic_int count[CARD_COUNT];
    return ++count[sim_device()] == KERNELS_OF_A_MODEL ? sim_charge(sim_device(), KERNELS_BYTES) : OK;
}

int sim_charge_message(size_t numbers)
{
    static atomic_bool connected[CARD_COUNT];
    if (CARD_COUNT == 1 || numbers < LARGE_MESSAGE || atomic_exchange(&connected[sim_device()], true))
        return OK;
    return sim_charge(sim_device(), CARD_NCCL_BYTES);
}
