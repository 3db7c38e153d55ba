/* The simulated GPU. Its state is in one library, which all stand-ins in a process share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "card.h" /* Generated: the CARD_* and DRIVER_* constants, and TRACE_FILE. */

/* Where the running function was called from, which tells the library that called it. */
#define CALLER __builtin_return_address(0)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* The driver and the runtime give these errors the same numbers. */
enum {
    OK = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    NO_KERNEL_IMAGE = 209,
    INVALID_PTX = 218,
    UNSUPPORTED_PTX = 222,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
};

/* ---- trace.c: one line for each thing that the report tells of. trace.py reads them. */

void sim_trace(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *sim_library_at(const void *address);
/* Something that a real GPU would do and the simulator cannot. Returns NOT_SUPPORTED. */
int sim_limit(const char *call, const void *caller);

/* ---- card.c */

/* `attribute` is a CUdevice_attribute or a cudaDeviceAttr: they are numbered alike. */
int sim_card_attribute(int attribute, int device, int *value, const void *caller);
/* What the driver takes of each block's shared memory. */
#define CARD_SHARED_RESERVED (CARD_ARCH >= 80 ? 1024 : 0)

/* ---- devices.c: a card is one of the machine's, and a device one that CUDA_VISIBLE_DEVICES shows. */

/* Formats that take a card's index, and its PCI bus. */
#define CARD_UUID "GPU-656e7662-7569-6c64-0000-0000000000%02x"
#define CARD_PCI_BUS_ID "0000:%02x:00.0"
#define BUS_OF(card) ((card) + 1)

int sim_device_count(void);
/* -1 if there is no such device. */
int sim_card_of(int device);
/* -1 if no card has it. */
int sim_card_with_uuid(const char *uuid);
void sim_device_uuid(int device, void *sixteen_bytes);
/* This thread's. */
int sim_device(void);
int sim_set_device(int device);

/* ---- errors.c */

const char *sim_driver_error_name(int error);
const char *sim_runtime_error_name(int error);
const char *sim_error_text(int error);

/* ---- memory.c */

enum memory_kind {
    PAGEABLE,   /* Not CUDA's. */
    PINNED,     /* Host memory that CUDA allocated. */
    REGISTERED, /* Host memory that CUDA was told of. */
    DEVICE,
    POOLED,   /* Device memory from the stream-ordered allocator. */
    RESERVED, /* Addresses for the virtual-memory calls. */
};

struct block {
    char *start;
    size_t size;
    enum memory_kind kind;
    int device;
};

int sim_allocate(void **pointer, size_t size, enum memory_kind kind);
int sim_register(void *pointer, size_t size);
int sim_free(void *pointer);
/* Takes `bytes` of a device's memory, or gives them back if negative. */
int sim_charge(int device, long long bytes);
/* Other processes' memory is not counted. */
size_t sim_free_memory(int card);
/* Whether this process has allocated anything there, and so has a context. */
bool sim_in_use(int device);
struct block sim_block_at(const void *pointer);
bool sim_on_device(enum memory_kind kind);

/* ---- overhead.c */

struct graph;
long long sim_context_bytes(void);
long long sim_cublas_bytes(void);
int sim_charge_graph(struct graph *executable);
void sim_release_graph(const struct graph *executable);
long long sim_communicator_bytes(int ranks);
/* At a kernel's first launch, and at each collective. */
int sim_charge_new_kernel(void);
int sim_charge_message(size_t numbers);

/* ---- contents.c */

struct stream;
int sim_copy(void *to, const void *from, size_t size, struct stream *stream);
int sim_copy_rows(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t rows,
                  struct stream *stream);
int sim_fill(void *to, const void *value, size_t value_size, size_t count, struct stream *stream);
/* Tells that `count` kernels would have run. */
void sim_age_contents(size_t count);
/* These three are for operators.py. After the first, device memory keeps what is written to it. */
void sim_keep_contents(void);
/* While the sum of this thread's changes is positive, its copies and fills leave the device alone. Gives the sum. */
int sim_freeze_contents(int change);
void sim_clear(void *start, size_t size);

/* ---- device_code.c */

/* Whether a fatbin, cubin or PTX text can run on the card under the driver. */
struct fit {
    int error;
    int arch;
    bool from_ptx;
    char reason[200];
};

struct fit sim_fit(const void *image);
/* Calls `each` with the name of every kernel. False if `image` is not a plain cubin. */
bool sim_list_kernels(const void *image, void (*each)(void *context, const char *name), void *context);
/* A copy of the PTX that `image` is, or that a cubin keeps with its line numbers, as Triton's do. Else null. */
char *sim_ptx_of(const void *image);

/* ---- modules.c */

struct kernel;

/* Stands for a CUmodule, a CUlibrary and a registered fatbin. */
struct module {
    const void *image; /* Null once it has been judged. */
    const char *library;
    struct fit fit;
    bool listed; /* Whether `kernels` has all that the image holds. */
    struct kernel *kernels;
    unsigned kernel_count;
    const char *ptx;
};

struct launch;
typedef void host_kernel(const struct launch *launch);

/* Stands for a CUfunction and a CUkernel. */
struct kernel {
    const char *name;
    struct module *module;
    struct kernel *next;
    int shared_limit;
    bool launched, ran;
    host_kernel *on_host;
    const struct program *program;
    struct kernel *copy; /* The same kernel in another fatbin, which may be for other GPUs. */
};

struct module *sim_register_module(const void *image);
void sim_register_kernel(struct module *module, const void *host_function, const char *name);
int sim_load_module(struct module **module, const void *image, const void *caller);
int sim_load_module_file(struct module **module, const char *path, const void *caller);
int sim_named_kernel(struct kernel **kernel, struct module *module, const char *name);
/* `key` is a kernel's host function, or the kernel itself. Null if it is neither. */
struct kernel *sim_find_kernel(const void *key);
const struct fit *sim_module_fit(struct module *module);

/* ---- launch.c */

struct size3 {
    unsigned x, y, z;
};

struct launch {
    struct kernel *kernel;
    struct size3 grid, block;
    size_t shared;
    struct stream *stream;
    void **args;
};

/* `bad_shape` is the error for a grid or block out of bounds, on which the driver and CUDA 12's runtime differ. */
int sim_launch(const struct launch *launch, int bad_shape);
/* `attribute` is a CUfunction_attribute. */
int sim_kernel_attribute(struct kernel *kernel, int attribute, int *value);
int sim_set_kernel_attribute(struct kernel *kernel, int attribute, int value);
int sim_blocks_per_multiprocessor(struct kernel *kernel, int threads, size_t shared, int *blocks);

/* ---- ptx_read.c and ptx_run.c: small integer kernels, whose results may steer an engine, run on the host. */

/* Null if the kernel is not of that kind. */
struct program *sim_read_ptx(const char *text, const char *kernel);
/* Whether the launch was carried out to its end. */
bool sim_run_ptx(const struct program *program, const struct launch *launch);

/* ---- host_kernels.c: the engine's data may have C for a steering kernel that exists only as machine code. */

host_kernel *sim_host_kernel(const char *name);

/* A kernel's argument by its position. */
#define ARG(type, index) (*(type *)launch->args[index])

/* ---- streams.c */

struct graph {
    unsigned long long id;
    size_t nodes;
    bool capturing;
    int device, stands_for; /* Of one that can be launched. It takes the memory of that many graphs. */
};

struct stream {
    unsigned long long id;
    unsigned flags;
    int priority, device;
    struct graph *graph;
};

struct event {
    struct graph *graph;
};

/* Every interval takes this long, so that autotuners, which repeat until time is up, finish soon. */
#define ELAPSED_MILLISECONDS 100.0f

struct stream *sim_new_stream(unsigned flags, int priority);
/* The stream for a handle, which may be one of the default streams' constants. */
struct stream *sim_stream(const void *handle);
/* The graph that the stream is being captured into, or null. */
struct graph *sim_capture(const struct stream *stream);
/* Adds a node if the stream is being captured. Such work is not carried out. */
bool sim_captured(struct stream *stream);
int sim_begin_capture(struct stream *stream);
int sim_end_capture(struct stream *stream, struct graph **graph);
int sim_synchronize(const struct stream *stream);
struct event *sim_new_event(void);
int sim_record_event(struct event *event, struct stream *stream);
int sim_wait_for_event(struct stream *stream, const struct event *event);
/* Work of a library that is replaced whole. It adds a node to the graph that this thread captures. */
int sim_library_work(void);
int sim_instantiate_graph(struct graph **executable, const struct graph *graph);
int sim_launch_graph(const struct graph *executable);
int sim_destroy_executable(struct graph *executable);
