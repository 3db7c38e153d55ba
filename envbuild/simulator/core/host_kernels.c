/* The `[[rehearsal.kernel]]` entries of the engine's data. */
#include <regex.h>
#include <string.h>

#include "simulator.h"

/* Generated from the engine's data: its functions, and ENGINE_KERNELS, which lists them. */
#include "engine_kernels.h"

static const struct {
    const char *pattern;
    host_kernel *run;
} host_kernels[] = {ENGINE_KERNELS{NULL, NULL}};

host_kernel *sim_host_kernel(const char *name)
{
    for (size_t i = 0; host_kernels[i].pattern; i++) {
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
