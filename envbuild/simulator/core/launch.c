/* A launch is refused where a real GPU would refuse it, and with the same error. Few are carried out. */
#include <cuda.h>
#include <limits.h>
#include <stdio.h>

#include "simulator.h"

#define MAX_THREADS 1024

/* `kind` is "refused" for a launch, and "fault" for a question, which a caller may ask to find out. */
static int deny(const char *kind, const struct kernel *kernel, int error, const char *why)
{
    sim_trace("%s\t%s\t%.1500s\t%s\t%s", kind, kernel->module->library, kernel->name, sim_error_text(error), why);
    return error;
}

static int check_code(struct kernel *kernel, const char *kind)
{
    if (!kernel)
        return INVALID_HANDLE;
    const struct fit *fit = sim_module_fit(kernel->module);
    if (!fit->error)
        return OK;
    char why[sizeof fit->reason + 16];
    snprintf(why, sizeof why, "it holds %s", fit->reason);
    return deny(kind, kernel, fit->error, why);
}

static bool within(struct size3 size, unsigned x, unsigned y, unsigned z)
{
    return size.x && size.y && size.z && size.x <= x && size.y <= y && size.z <= z;
}

static int check_limits(const struct launch *launch, int bad_shape)
{
    struct size3 grid = launch->grid, block = launch->block;
    char why[160];
    if (!within(grid, INT_MAX, 65535, 65535) || !within(block, MAX_THREADS, MAX_THREADS, 64) ||
        block.x * block.y * block.z > MAX_THREADS) {
        snprintf(why, sizeof why, "a grid of %u x %u x %u blocks of %u x %u x %u threads", grid.x, grid.y, grid.z,
                 block.x, block.y, block.z);
        return deny("refused", launch->kernel, bad_shape, why);
    }
    if (launch->shared > (size_t)launch->kernel->shared_limit) {
        snprintf(why, sizeof why, "%zu bytes of shared memory, where the kernel may have %d and the card has %d",
                 launch->shared, launch->kernel->shared_limit, CARD_SHARED_PER_BLOCK);
        return deny("refused", launch->kernel, INVALID_VALUE, why);
    }
    return OK;
}

static void carry_out(const struct launch *launch)
{
    struct kernel *kernel = launch->kernel;
    if (kernel->on_host)
        kernel->on_host(launch);
    else if (!kernel->program || !sim_run_ptx(kernel->program, launch))
        return;
    if (!kernel->ran)
        sim_trace("on-host\t%.1500s", kernel->name);
    kernel->ran = true;
}

int sim_launch(const struct launch *launch, int bad_shape)
{
    struct kernel *kernel = launch->kernel;
    int error = check_code(kernel, "refused");
    if (error || (error = check_limits(launch, bad_shape)))
        return error;
    if (!kernel->launched) {
        if ((error = sim_charge_new_kernel()))
            return error;
        kernel->on_host = sim_host_kernel(kernel->name);
        kernel->program = kernel->module->ptx ? sim_read_ptx(kernel->module->ptx, kernel->name) : NULL;
        kernel->launched = true;
        sim_trace("launched\t%s\t%.1500s\t%s", kernel->module->library, kernel->name,
                  kernel->module->fit.from_ptx ? "ptx" : "cubin");
    }
    if (sim_captured(launch->stream))
        return OK;
    sim_age_contents(1);
    if (launch->args)
        carry_out(launch);
    return OK;
}

/* Triton tries attributes of later drivers, and falls back only on an error. */
static bool is_known(int attribute)
{
    return 0 <= attribute && attribute <= CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE;
}

int sim_kernel_attribute(struct kernel *kernel, int attribute, int *value)
{
    int error = check_code(kernel, "fault");
    if (error)
        return error;
    if (!is_known(attribute))
        return INVALID_VALUE;
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        *value = MAX_THREADS;
        break;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
        *value = 32;
        break;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
        *value = kernel->module->fit.arch;
        break;
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
        *value = kernel->module->fit.from_ptx ? CARD_ARCH : kernel->module->fit.arch;
        break;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        *value = kernel->shared_limit;
        break;
    default:
        *value = 0;
    }
    return OK;
}

int sim_set_kernel_attribute(struct kernel *kernel, int attribute, int value)
{
    int error = check_code(kernel, "fault");
    if (error || !is_known(attribute))
        return error ? error : INVALID_VALUE;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return OK;
    if (value < 0 || value > CARD_SHARED_PER_BLOCK) {
        char why[100];
        snprintf(why, sizeof why, "%d bytes of shared memory, where the card has %d", value, CARD_SHARED_PER_BLOCK);
        return deny("fault", kernel, INVALID_VALUE, why);
    }
    kernel->shared_limit = value;
    return OK;
}

static int least(int a, int b) { return a < b ? a : b; }

/* An upper bound: the kernel's registers and static shared memory are not known. */
int sim_blocks_per_multiprocessor(struct kernel *kernel, int threads, size_t shared, int *blocks)
{
    int error = check_code(kernel, "fault");
    if (error || threads <= 0)
        return error ? error : INVALID_VALUE;
    *blocks = least(CARD_BLOCKS_PER_MULTIPROCESSOR, CARD_THREADS_PER_MULTIPROCESSOR / threads);
    if (shared > CARD_SHARED_PER_BLOCK)
        *blocks = 0;
    else if (shared)
        *blocks = least(*blocks, CARD_SHARED_PER_MULTIPROCESSOR / (shared + CARD_SHARED_RESERVED));
    return OK;
}
