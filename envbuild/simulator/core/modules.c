/* The modules and kernels of a process. Nothing is ever unloaded, so a handle never dangles. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

#define FILE_NOT_FOUND 301
#define DEFAULT_SHARED_LIMIT (48 << 10)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* torch alone registers tens of thousands of kernels. */
static struct link {
    const void *key;
    struct kernel *kernel;
    struct link *next;
} *buckets[65521];

static struct link **bucket_of(const void *key) { return &buckets[(uintptr_t)key % COUNT(buckets)]; }

static void link_to(const void *key, struct kernel *kernel)
{
    struct link *link = malloc(sizeof *link);
    pthread_mutex_lock(&lock);
    *link = (struct link){key, kernel, *bucket_of(key)};
    *bucket_of(key) = link;
    pthread_mutex_unlock(&lock);
}

static struct kernel *linked_to(const void *key)
{
    pthread_mutex_lock(&lock);
    struct link *link = *bucket_of(key);
    pthread_mutex_unlock(&lock);
    while (link && link->key != key)
        link = link->next;
    return link ? link->kernel : NULL;
}

/* Which copy the real runtime takes is not documented, so a stack gets the benefit of the doubt. */
struct kernel *sim_find_kernel(const void *key)
{
    struct kernel *first = linked_to(key);
    if (!first || !first->copy || !sim_module_fit(first->module)->error)
        return first;
    for (struct kernel *copy = first->copy; copy; copy = copy->copy) {
        if (sim_module_fit(copy->module)->error)
            continue;
        if (!copy->launched)
            sim_trace("copy\t%s", copy->module->library);
        return copy;
    }
    return first;
}

static struct kernel *add_kernel(struct module *module, const char *name)
{
    struct kernel *kernel = malloc(sizeof *kernel);
    pthread_mutex_lock(&lock);
    *kernel = (struct kernel){name, module, module->kernels, .shared_limit = DEFAULT_SHARED_LIMIT};
    module->kernels = kernel;
    module->kernel_count++;
    pthread_mutex_unlock(&lock);
    link_to(kernel, kernel);
    return kernel;
}

/* A library's fatbin is judged at its first use, as with lazy loading. */
struct module *sim_register_module(const void *image)
{
    struct module *module = calloc(1, sizeof *module);
    module->image = image;
    return module;
}

void sim_register_kernel(struct module *module, const void *host_function, const char *name)
{
    /* Several files may instantiate one template, which then has one host function. */
    struct kernel *first = linked_to(host_function), *kernel = add_kernel(module, name);
    if (!first) {
        link_to(host_function, kernel);
        return;
    }
    kernel->copy = first->copy;
    first->copy = kernel;
}

const struct fit *sim_module_fit(struct module *module)
{
    /* Asked outside the lock: a library that is being loaded holds the loader's lock and wants this one. */
    const void *image = __atomic_load_n(&module->image, __ATOMIC_ACQUIRE);
    if (image) {
        const char *library = sim_library_at(image);
        pthread_mutex_lock(&lock);
        if (module->image) {
            module->fit = sim_fit(image);
            module->library = library;
            __atomic_store_n(&module->image, NULL, __ATOMIC_RELEASE);
        }
        pthread_mutex_unlock(&lock);
    }
    return &module->fit;
}

static void add_listed(void *module, const char *name) { add_kernel(module, strdup(name)); }

int sim_load_module(struct module **loaded, const void *image, const void *caller)
{
    if (!image)
        return INVALID_VALUE;
    struct fit fit = sim_fit(image);
    if (fit.error) {
        sim_trace("fault\t%s\t\t%s\tit holds %s", sim_library_at(caller), sim_error_text(fit.error), fit.reason);
        return fit.error;
    }
    struct module *module = *loaded = calloc(1, sizeof *module);
    module->fit = fit;
    module->library = ""; /* Its code came from a run-time compiler or a file, and not from a library. */
    module->listed = sim_list_kernels(image, add_listed, module);
    module->ptx = sim_ptx_of(image);
    return OK;
}

int sim_load_module_file(struct module **module, const char *path, const void *caller)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return FILE_NOT_FOUND;
    fseek(file, 0, SEEK_END);
    size_t size = ftell(file);
    rewind(file);
    char *image = calloc(1, size + sizeof(uint64_t)); /* PTX needs a terminator, and an empty file a magic number. */
    int error = fread(image, 1, size, file) == size ? sim_load_module(module, image, caller) : FILE_NOT_FOUND;
    free(image);
    fclose(file);
    return error;
}

int sim_named_kernel(struct kernel **kernel, struct module *module, const char *name)
{
    for (*kernel = module->kernels; *kernel; *kernel = (*kernel)->next) {
        if (!strcmp((*kernel)->name, name))
            return OK;
    }
    if (module->listed)
        return NOT_FOUND;
    /* A fatbin's names are compressed, so the caller is believed. */
    *kernel = add_kernel(module, strdup(name));
    return OK;
}
