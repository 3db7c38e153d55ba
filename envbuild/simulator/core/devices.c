/* Which of the machine's cards a process sees, and which of them a thread works on. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

static _Thread_local int current;

int sim_card_with_uuid(const char *uuid)
{
    unsigned card;
    return sscanf(uuid, CARD_UUID, &card) == 1 && card < CARD_COUNT ? (int)card : -1;
}

static int card_named(const char *entry)
{
    char *end;
    long card = strtol(entry, &end, 10);
    if (end == entry)
        return sim_card_with_uuid(entry);
    return 0 <= card && card < CARD_COUNT ? card : -1;
}

/* As with the driver, the list ends before its first entry that names no card. */
int sim_card_of(int device)
{
    const char *entry = getenv("CUDA_VISIBLE_DEVICES");
    if (device < 0 || device >= CARD_COUNT)
        return -1;
    if (!entry)
        return device;
    for (; device && card_named(entry) >= 0; device--) {
        if (!(entry = strchr(entry, ',')))
            return -1;
        entry++;
    }
    return card_named(entry);
}

int sim_device_count(void)
{
    int count = 0;
    while (sim_card_of(count) >= 0)
        count++;
    return count;
}

void sim_device_uuid(int device, void *sixteen_bytes)
{
    unsigned char uuid[16] = {'e', 'n', 'v', 'b', 'u', 'i', 'l', 'd', [15] = sim_card_of(device)};
    memcpy(sixteen_bytes, uuid, sizeof uuid);
}

int sim_device(void) { return current; }

int sim_set_device(int device)
{
    if (sim_card_of(device) < 0)
        return INVALID_DEVICE;
    current = device;
    return OK;
}
