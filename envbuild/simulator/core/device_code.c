/* Whether device code fits the card and the driver. The rules are those of hardware/arch.py. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simulator.h"

/* One cubin or PTX text, such as that for sm_90a. `isa` is PTX's version: 902 for 9.2. */
struct code {
    bool is_ptx;
    int arch;
    char suffix;
    int isa;
};

static bool runs_on_card(struct code code)
{
    if (code.suffix == 'a')
        return code.arch == CARD_ARCH;
    bool crosses_majors = code.is_ptx && !code.suffix;
    return code.arch <= CARD_ARCH && (crosses_majors || code.arch / 10 == CARD_ARCH / 10);
}

/* Takes `code` if it serves better than what `fit` has: a cubin beats PTX, and a later target an earlier. */
static void consider(struct fit *fit, struct code code)
{
    char *end = fit->reason + strlen(fit->reason);
    size_t room = fit->reason + sizeof fit->reason - end;
    const char suffix[] = {code.suffix, 0};
    if (code.is_ptx)
        snprintf(end, room, ", PTX %d.%d for sm_%d%s", code.isa / 100, code.isa % 100, code.arch, suffix);
    else
        snprintf(end, room, ", sm_%d%s", code.arch, suffix);

    if (!runs_on_card(code))
        return;
    if (code.is_ptx && code.isa > DRIVER_PTX) {
        if (fit->error)
            fit->error = UNSUPPORTED_PTX;
        return;
    }
    if (fit->error || (code.is_ptx == fit->from_ptx ? code.arch > fit->arch : !code.is_ptx)) {
        fit->error = OK;
        fit->arch = code.arch;
        fit->from_ptx = code.is_ptx;
    }
}

/* ---- Fatbins. wheels/fatbin.py reads the same headers. */

#define WRAPPER_MAGIC 0x466243b1
#define FATBIN_MAGIC 0xba55ed50

struct __attribute__((packed)) wrapper {
    uint32_t magic, version;
    const void *fatbin;
};

struct __attribute__((packed)) container {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t body_size;
};

struct __attribute__((packed)) entry {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t payload_size, unused_1;
    uint16_t minor, major;
    uint32_t arch;
    uint64_t unused_2, flags;
};

enum { PTX = 1, CUBIN = 2, ARCH_SPECIFIC = 0x100000, FAMILY_SPECIFIC = 0x200000 };

static void read_fatbin(struct fit *fit, const struct container *container)
{
    const char *at = (const char *)container + container->header_size, *end = at + container->body_size;
    while (at + sizeof(struct entry) <= end) {
        const struct entry *entry = (const void *)at;
        if (entry->header_size < sizeof *entry)
            return;
        char suffix = entry->flags & ARCH_SPECIFIC ? 'a' : entry->flags & FAMILY_SPECIFIC ? 'f' : 0;
        if (entry->kind == PTX || entry->kind == CUBIN)
            consider(fit, (struct code){entry->kind == PTX, entry->arch, suffix, entry->major * 100 + entry->minor});
        at += entry->header_size + entry->payload_size;
    }
}

/* ---- Plain cubins, as run-time compilers make them */

static bool is_cubin(const void *image) { return !strncmp(image, ELFMAG, SELFMAG); }

static Elf64_Shdr section(const char *cubin, const Elf64_Ehdr *header, size_t index)
{
    Elf64_Shdr found;
    memcpy(&found, cubin + header->e_shoff + index * header->e_shentsize, sizeof found);
    return found;
}

/* What follows `words` in the notes that the assembler left, or "". */
static const char *noted(const char *cubin, const Elf64_Ehdr *header, const char *words)
{
    for (size_t i = 0; i < header->e_shnum; i++) {
        Elf64_Shdr notes = section(cubin, header, i);
        if (notes.sh_type != SHT_NOTE)
            continue;
        const char *found = memmem(cubin + notes.sh_offset, notes.sh_size, words, strlen(words));
        if (found)
            return found + strlen(words);
    }
    return "";
}

static void read_cubin(struct fit *fit, const char *cubin)
{
    Elf64_Ehdr header;
    memcpy(&header, cubin, sizeof header);
    struct code code = {0};
    if (header.e_ident[EI_ABIVERSION] < 8) {
        code.arch = header.e_flags & 0xff;
        code.suffix = header.e_flags & 0x800 ? 'a' : 0;
    } else {
        char *suffix;
        strtol(noted(cubin, &header, "-arch sm_"), &suffix, 10);
        code.arch = header.e_flags >> 8 & 0xff;
        code.suffix = *suffix == 'a' ? 'a' : 0;
    }
    consider(fit, code);

    int cuda_major = atoi(noted(cubin, &header, ", release "));
    if (!fit->error && cuda_major > DRIVER_CUDA / 1000) {
        fit->error = INVALID_IMAGE;
        snprintf(fit->reason, sizeof fit->reason, ", a cubin of CUDA %d", cuda_major);
    }
}

bool sim_list_kernels(const void *image, void (*each)(void *context, const char *name), void *context)
{
    enum { ENTRY_POINT = 0x10 };
    if (!is_cubin(image))
        return false;
    const char *cubin = image;
    Elf64_Ehdr header;
    memcpy(&header, cubin, sizeof header);
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr table = section(cubin, &header, i);
        if (table.sh_type != SHT_SYMTAB)
            continue;
        const char *names = cubin + section(cubin, &header, table.sh_link).sh_offset;
        for (size_t at = 0; at < table.sh_size; at += sizeof(Elf64_Sym)) {
            Elf64_Sym symbol;
            memcpy(&symbol, cubin + table.sh_offset + at, sizeof symbol);
            if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_other & ENTRY_POINT)
                each(context, names + symbol.st_name);
        }
    }
    return true;
}

/* ---- PTX text */

static void read_ptx(struct fit *fit, const char *text)
{
    const char *version = strstr(text, ".version"), *target = strstr(text, ".target");
    struct code code = {.is_ptx = true};
    int major, minor;
    char after = 0;
    if (!version || !target || sscanf(version, ".version %d.%d", &major, &minor) < 2 ||
        sscanf(target, ".target sm_%d%c", &code.arch, &after) < 1) {
        fit->error = INVALID_IMAGE;
        return;
    }
    code.suffix = after == 'a' || after == 'f' ? after : 0;
    code.isa = major * 100 + minor;
    consider(fit, code);
    if (fit->error == NO_KERNEL_IMAGE)
        fit->error = INVALID_PTX;
}

char *sim_ptx_of(const void *image)
{
    uint32_t magic = ((const struct container *)image)->magic;
    if (!is_cubin(image))
        return magic == WRAPPER_MAGIC || magic == FATBIN_MAGIC ? NULL : strdup(image);
    const char *cubin = image;
    Elf64_Ehdr header;
    memcpy(&header, cubin, sizeof header);
    const char *names = cubin + section(cubin, &header, header.e_shstrndx).sh_offset;
    for (size_t i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr lines = section(cubin, &header, i);
        if (strcmp(names + lines.sh_name, ".nv_debug_ptx_txt"))
            continue;
        char *text = calloc(1, lines.sh_size + 1);
        for (size_t at = 0; at < lines.sh_size; at++)
            text[at] = cubin[lines.sh_offset + at] ?: '\n';
        return text;
    }
    return NULL;
}

struct fit sim_fit(const void *image)
{
    struct fit fit = {.error = NO_KERNEL_IMAGE};
    if (((const struct wrapper *)image)->magic == WRAPPER_MAGIC)
        image = ((const struct wrapper *)image)->fatbin;
    if (((const struct container *)image)->magic == FATBIN_MAGIC)
        read_fatbin(&fit, image);
    else if (is_cubin(image))
        read_cubin(&fit, image);
    else
        read_ptx(&fit, image);

    /* Each part of the list began with a comma. */
    if (fit.reason[0])
        memmove(fit.reason, fit.reason + 2, strlen(fit.reason) - 1);
    else
        strcpy(fit.reason, "no device code");
    return fit;
}
