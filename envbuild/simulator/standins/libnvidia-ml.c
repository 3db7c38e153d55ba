/* NVML, from which engines learn of the cards without starting CUDA. No image has its header. */
#include <stdio.h>
#include <string.h>

#include "simulator.h"

enum { SUCCESS = 0, ERROR_INVALID_ARGUMENT = 2, ERROR_NOT_SUPPORTED = 3, ERROR_NOT_FOUND = 6 };
typedef const char *device;

int refuse(const char *call, const void *caller)
{
    sim_limit(call, caller);
    return ERROR_NOT_SUPPORTED;
}

#define ANSWER(pointer, value) (*(pointer) = (value), SUCCESS)
#define TEXT(buffer, size, text) (snprintf(buffer, size, "%s", text), SUCCESS)

static const char cards[CARD_COUNT];

static int index_of(device card) { return card - cards; }

static int find(int index, device *card)
{
    return 0 <= index && index < CARD_COUNT ? ANSWER(card, cards + index) : ERROR_NOT_FOUND;
}

const char *nvmlErrorString(int error) { return error == ERROR_NOT_SUPPORTED ? "Not Supported" : "Unknown Error"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return TEXT(text, size, DRIVER_VERSION); }
int nvmlSystemGetCudaDriverVersion(int *version) { return ANSWER(version, DRIVER_CUDA); }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { return ANSWER(version, DRIVER_CUDA); }
int nvmlDeviceGetCount_v2(unsigned *count) { return ANSWER(count, CARD_COUNT); }
int nvmlDeviceGetIndex(device card, unsigned *index) { return ANSWER(index, index_of(card)); }
int nvmlDeviceGetName(device card, char *name, unsigned size) { return TEXT(name, size, CARD_NAME); }
int nvmlDeviceGetHandleByUUID(const char *uuid, device *card) { return find(sim_card_with_uuid(uuid), card); }

int nvmlDeviceGetUUID(device card, char *uuid, unsigned size)
{
    snprintf(uuid, size, CARD_UUID, index_of(card));
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *card)
{
    return index < CARD_COUNT ? find(index, card) : ERROR_INVALID_ARGUMENT;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, device *card)
{
    unsigned bus = 0;
    sscanf(id, "%*x:%x", &bus);
    return find(bus - BUS_OF(0), card);
}

int nvmlDeviceGetCudaComputeCapability(device card, int *major, int *minor)
{
    *major = CARD_ARCH / 10;
    return ANSWER(minor, CARD_ARCH % 10);
}

struct memory {
    unsigned long long total, available, used;
};

int nvmlDeviceGetMemoryInfo(device card, struct memory *memory)
{
    size_t available = sim_free_memory(index_of(card));
    return ANSWER(memory, ((struct memory){CARD_INSTALLED_MEMORY, available, CARD_INSTALLED_MEMORY - available}));
}

/* As in a container, which sees no process by its own number. */
int nvmlDeviceGetComputeRunningProcesses_v3(device card, unsigned *count, void *processes) { return ANSWER(count, 0); }
int nvmlDeviceGetComputeRunningProcesses_v2(device card, unsigned *count, void *processes) { return ANSWER(count, 0); }
int nvmlDeviceGetComputeRunningProcesses(device card, unsigned *count, void *processes) { return ANSWER(count, 0); }

/* Confidential computing is off, which is 0 in each field after the settings' version. */
int nvmlSystemGetConfComputeState(unsigned state[3]) { return memset(state, 0, 3 * sizeof *state), SUCCESS; }
int nvmlSystemGetConfComputeSettings(unsigned all[5]) { return memset(all + 1, 0, 4 * sizeof *all), SUCCESS; }

/* No card has a link to another. */
enum { P2P_STATUS_NOT_SUPPORTED = 5 };

int nvmlDeviceGetP2PStatus(device card, device peer, int capability, int *status)
{
    return ANSWER(status, P2P_STATUS_NOT_SUPPORTED);
}

int nvmlDeviceGetNvLinkState(device card, unsigned link, int *active) { return ERROR_NOT_SUPPORTED; }
int nvmlDeviceGetGpuFabricInfoV(device card, void *fabric) { return ERROR_NOT_SUPPORTED; }
