/* cuBLASLt, replaced whole like cuBLAS. Descriptors hold nothing, and every product has one algorithm. */
#include "simulator.h"

enum { SUCCESS = 0, STATUS_NOT_SUPPORTED = 15 };

int refuse(const char *call, const void *caller)
{
    sim_limit(call, caller);
    return STATUS_NOT_SUPPORTED;
}

static int create(void **object)
{
    static char anything;
    *object = &anything;
    return SUCCESS;
}

int cublasLtCreate(void **handle) { return create(handle); }
int cublasLtMatmulDescCreate(void **descriptor) { return create(descriptor); }
int cublasLtMatrixLayoutCreate(void **layout) { return create(layout); }
int cublasLtMatmulPreferenceCreate(void **preference) { return create(preference); }
size_t cublasLtGetVersion(void) { return LIBRARY_VERSION; }

/* cublasLtMatmulHeuristicResult_t */
struct heuristic {
    uint64_t algorithm[8];
    size_t workspace;
    int state;
    float waves;
    int reserved[4];
};

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d, void *preference,
                                   int wanted, struct heuristic *results, int *count)
{
    results[0] = (struct heuristic){.waves = 1};
    *count = 1;
    return SUCCESS;
}
