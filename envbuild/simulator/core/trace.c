/* All processes append to one file. A line is one write, so lines never mix. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "simulator.h"

void sim_trace(const char *format, ...)
{
    char line[4096];
    int callers_errno = errno;
    va_list values;
    va_start(values, format);
    size_t length = vsnprintf(line, sizeof line, format, values);
    va_end(values);
    if (length >= sizeof line)
        length = sizeof line - 1;
    line[length] = '\n';

    /* Opened each time, because engines close the descriptors that they do not know. */
    int file = open(TRACE_FILE, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || write(file, line, length + 1) < 0)
        perror(TRACE_FILE);
    close(file);
    errno = callers_errno;
}

const char *sim_library_at(const void *address)
{
    Dl_info found;
    return dladdr(address, &found) ? found.dli_fname : "generated code";
}

int sim_limit(const char *call, const void *caller)
{
    sim_trace("limit\t%s\t%s", sim_library_at(caller), call);
    return NOT_SUPPORTED;
}
