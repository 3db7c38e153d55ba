/* nvidia-smi, as far as engines use it: --query-gpu=FIELDS --format=csv,noheader[,nounits]. */
#include <stdio.h>
#include <string.h>

#include "simulator.h"

static bool print_field(const char *field, int card, bool units)
{
    if (!strcmp(field, "index"))
        return printf("%d", card);
    if (!strcmp(field, "name") || !strcmp(field, "gpu_name"))
        return printf("%s", CARD_NAME);
    if (!strcmp(field, "uuid"))
        return printf(CARD_UUID, card);
    if (!strcmp(field, "driver_version"))
        return printf(DRIVER_VERSION);
    if (!strcmp(field, "compute_cap"))
        return printf("%d.%d", CARD_ARCH / 10, CARD_ARCH % 10);
    if (!strcmp(field, "memory.total"))
        return printf("%lld%s", CARD_INSTALLED_MEMORY >> 20, units ? " MiB" : "");
    return false;
}

static int refuse(const char *request)
{
    sim_trace("limit\tnvidia-smi\t%s", request);
    return 2;
}

int main(int count, char **words)
{
    const char query[] = "--query-gpu=";
    char *fields = NULL;
    bool units = true, header = true;
    for (int i = 1; i < count; i++) {
        if (!strncmp(words[i], query, strlen(query)))
            fields = words[i] + strlen(query);
        units &= !strstr(words[i], "nounits");
        header &= !strstr(words[i], "noheader");
    }
    if (!fields || header)
        return refuse(count > 1 ? words[1] : "its table");
    for (int card = 0; card < CARD_COUNT; card++) {
        for (char *field, *rest = strdupa(fields); (field = strsep(&rest, ","));) {
            if (!print_field(field, card, units))
                return refuse(field);
            printf("%s", rest ? ", " : "\n");
        }
    }
    return 0;
}
