/* torch's kernels for the offsets of a batch, as in `offsets[1:] = cumsum(lengths - cached)`.
 * An engine's data names them where the engine reads such offsets back. */
#include <stdint.h>

#include "simulator.h"

/* More numbers than this are not a batch's lengths. */
#define MOST 4096

/* c10::ScalarType. */
enum { TORCH_INT = 3, TORCH_LONG = 4 };

/* The argument of unrolled_elementwise_kernel that begins with the inputs' types, and the output's. */
enum { INPUT_TYPES = 5, OUTPUT_TYPE = 6 };

static bool is_integer(int8_t type)
{
    return type == TORCH_INT || type == TORCH_LONG;
}

static int64_t number_at(const void *tensor, int8_t type, int index)
{
    return type == TORCH_INT ? ((const int32_t *)tensor)[index] : ((const int64_t *)tensor)[index];
}

void sim_torch_add(const struct launch *launch, bool casts)
{
    int count = ARG(int, 0);
    int64_t alpha = ARG(int64_t, 1);
    void **tensors = launch->args[2];
    const int8_t *types = casts ? launch->args[INPUT_TYPES] : (const int8_t[]){TORCH_LONG, TORCH_LONG};
    if (count > MOST || !is_integer(types[0]) || !is_integer(types[1]))
        return;
    if (casts && ARG(int8_t, OUTPUT_TYPE) != TORCH_LONG)
        return;
    /* Its inputs may be other kernels' results, so the host is not given this one: it only feeds a sum. */
    int64_t *result = tensors[0];
    for (int i = 0; i < count; i++)
        result[i] = number_at(tensors[1], types[0], i) + alpha * number_at(tensors[2], types[1], i);
}

void sim_torch_cumsum(const struct launch *launch)
{
    unsigned count = ARG(unsigned, 6);
    int64_t sums[MOST], sum = 0;
    if (count > MOST)
        return;
    for (unsigned i = 0; i < count; i++)
        sums[i] = sum += ARG(const int64_t *, 0)[i];
    sim_copy(ARG(int64_t *, 1), sums, count * sizeof sum, launch->stream);
}

void sim_torch_narrow(const struct launch *launch)
{
    int count = ARG(int, 0);
    void **tensors = launch->args[2];
    int64_t wide[MOST];
    int32_t narrow[MOST];
    if (count > MOST || ARG(int8_t, INPUT_TYPES) != TORCH_LONG)
        return;
    if (sim_copy(wide, tensors[1], count * sizeof *wide, launch->stream))
        return;
    for (int i = 0; i < count; i++)
        narrow[i] = wide[i];
    sim_copy(tensors[0], narrow, count * sizeof *narrow, launch->stream);
}

/* The start of CatArrInputTensorMetadata for contiguous inputs. The grid has a row for each input. */
#define MOST_INPUTS 128
struct cat_inputs {
    const int32_t *numbers[MOST_INPUTS];
    unsigned offset[MOST_INPUTS], length[MOST_INPUTS];
};

void sim_torch_cat(const struct launch *launch)
{
    const struct cat_inputs *inputs = launch->args[1];
    int32_t joined[MOST];
    unsigned count = 0;
    for (unsigned i = 0; i < launch->grid.y; i++) {
        if (i == MOST_INPUTS || inputs->offset[i] != count || inputs->length[i] > MOST - count)
            return;
        if (sim_copy(joined + count, inputs->numbers[i], inputs->length[i] * sizeof *joined, launch->stream))
            return;
        count += inputs->length[i];
    }
    sim_copy(ARG(int32_t *, 0), joined, count * sizeof *joined, launch->stream);
}
