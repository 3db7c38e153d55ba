/* An LD_AUDIT library: where the loader has found one of NVIDIA's libraries, it opens the stand-in instead.
 *
 * So the search itself stays real, and a library that is opened by its full path is replaced too.
 */
#include <link.h>
#include <string.h>
#include <unistd.h>

/* Generated: REPLACED, the pairs of a file's name and its stand-in's path. */
#include "replaced.h"

static const struct {
    const char *name;
    char *stand_in;
} replaced[] = {REPLACED{NULL, NULL}};

unsigned la_version(unsigned version) { return LAV_CURRENT; }

char *la_objsearch(const char *path, uintptr_t *cookie, unsigned flag)
{
    const char *slash = strrchr(path, '/');
    for (size_t i = 0; slash && replaced[i].name; i++) {
        if (!strcmp(slash + 1, replaced[i].name) && !access(path, R_OK))
            return replaced[i].stand_in;
    }
    return (char *)path;
}
