/* Kernels whose results steer an engine. With no result it would wait, or generate, for ever. */
#include <regex.h>
#include <string.h>

#include "simulator.h"

/* torch's vectorized_elementwise_kernel(int count, FillFunctor<T> value, std::array<char *, 1> output).
 * vLLM reads its count of sampled tokens from a tensor of ones. */
static void torch_fill(const struct launch *launch)
{
    char mangled_type = strstr(launch->kernel->name, "FillFunctorI")[strlen("FillFunctorI")];
    size_t size = mangled_type == 'l' ? 8 : mangled_type == 'i' ? 4 : 1;
    sim_fill(ARG(char *, 2), launch->args[1], size, ARG(int, 0), launch->stream);
}

/* Generated from the engine's data: its functions, and ENGINE_KERNELS, which lists them. */
#include "engine_kernels.h"

static const struct {
    const char *pattern;
    host_kernel *run;
} host_kernels[] = {{"^_ZN2at6native29vectorized_elementwise_kernel.*FillFunctorI[bil]E", torch_fill}, ENGINE_KERNELS};

host_kernel *sim_host_kernel(const char *name)
{
    for (size_t i = 0; i < COUNT(host_kernels); i++) {
        regex_t pattern;
        if (regcomp(&pattern, host_kernels[i].pattern, REG_EXTENDED | REG_NOSUB))
            continue;
        bool fits = !regexec(&pattern, name, 0, NULL, 0);
        regfree(&pattern);
        if (fits)
            return host_kernels[i].run;
    }
    return NULL;
}
