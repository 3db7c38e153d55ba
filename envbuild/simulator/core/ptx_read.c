/* Reads one kernel of a PTX text, if it computes only with integers. It may move numbers of any type. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "ptx.h"

struct word {
    const char *text;
    size_t length;
};

struct reader {
    struct word word; /* The one that is to be read next. */
    bool failed;
    struct program *program;
    struct word names[MOST_SLOTS];
};

struct meaning {
    const char *name;
    int value;
};

static const struct meaning operations[] = {
    {"abs", ABS}, {"add", ADD}, {"and", AND}, {"bfe", BFE}, {"bfi", BFI}, {"brev", BREV}, {"clz", CLZ}, {"cvt", CVT},
    {"cvta", CVTA}, {"div", DIV}, {"lop3", LOP3}, {"mad", MAD}, {"max", MAX}, {"min", MIN}, {"mov", MOV},
    {"mul", MUL}, {"neg", NEG}, {"not", NOT}, {"or", OR}, {"popc", POPC}, {"prmt", PRMT}, {"rem", REM},
    {"selp", SELP}, {"setp", SETP}, {"shf", SHF}, {"shl", SHL}, {"shr", SHR}, {"sub", SUB}, {"xor", XOR},
    {"ld", LD}, {"st", ST}, {"atom", ATOM}, {"red", RED}, {"ldmatrix", LDMATRIX}, {"stmatrix", STMATRIX},
    {"shfl", SHFL}, {"redux", REDUX}, {"vote", VOTE}, {"bra", BRA}, {"brx", BRX}, {"bar", BAR}, {"barrier", BAR},
    {"ret", RET}, {"exit", RET}, {"call", STOP}, {"trap", STOP}, {"fence", NOTHING}, {"membar", NOTHING},
    {"prefetch", NOTHING}, {"createpolicy", NOTHING}, {"griddepcontrol", NOTHING}, {NULL, 0},
};

static const struct meaning modes[] = {
    {"eq", EQ}, {"ne", NE}, {"lt", LT}, {"le", LE}, {"gt", GT}, {"ge", GE}, {"ls", LE}, {"hs", GE}, {"lo", LOW},
    {"hi", HIGH}, {"wide", WIDE}, {"up", UP}, {"down", DOWN}, {"bfly", BUTTERFLY}, {"idx", INDEX}, {"all", ALL},
    {"any", ANY}, {"ballot", BALLOT}, {"exch", EXCHANGE}, {"cas", SWAP_IF}, {"l", LEFT}, {"r", RIGHT},
    {"trans", TRANSPOSED}, {"add", ADD}, {"min", MIN}, {"max", MAX}, {"and", AND}, {"or", OR}, {"xor", XOR},
    {NULL, 0},
};

static const struct meaning spaces[] = {
    {"global", GENERIC}, {"shared", SHARED}, {"shared::cta", SHARED}, {"param", PARAMETER}, {NULL, 0},
};

/* Suffixes that change no result here, or that the operands imply. Any other makes the kernel unreadable. */
static const struct meaning ignored[] = {
    {"sync", 0}, {"aligned", 0}, {"uni", 0}, {"to", 0}, {"v2", 0}, {"v4", 0}, {"v8", 0}, {"x1", 0}, {"x2", 0},
    {"x4", 0}, {"m8n8", 0}, {"wrap", 0}, {"nc", 0}, {"ca", 0}, {"cg", 0}, {"cs", 0}, {"cv", 0}, {"wb", 0}, {"wt", 0},
    {"volatile", 0}, {"weak", 0}, {"relaxed", 0}, {"acquire", 0}, {"release", 0}, {"acq_rel", 0}, {"cta", 0},
    {"gpu", 0}, {"sys", 0}, {NULL, 0},
};

static const char *const first_slots[] = {
    "0", "_", "%tid.x", "%tid.y", "%tid.z", "%ntid.x", "%ntid.y", "%ntid.z",
    "%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z", "%laneid",
};

/* ---- Words */

static bool is(struct word word, const char *text)
{
    return strlen(text) == word.length && !memcmp(word.text, text, word.length);
}

static bool starts(struct word word, const char *text) { return !strncmp(word.text, text, strlen(text)); }

static int meaning_of(struct word word, const struct meaning *table)
{
    while (table->name && !is(word, table->name))
        table++;
    return table->name ? table->value : -1;
}

static bool in_word(char letter) { return letter && (isalnum((unsigned char)letter) || strchr("_$%.:-", letter)); }

/* Returns the word that was next. At the text's end, that is an empty one, and reading has failed. */
static struct word take(struct reader *reader)
{
    struct word taken = reader->word;
    const char *at = taken.text + taken.length;
    while (isspace((unsigned char)*at) || !strncmp(at, "//", 2))
        at += *at == '/' ? strcspn(at, "\n") : 1;
    size_t length = *at != 0;
    while (in_word(*at) && in_word(at[length]))
        length++;
    reader->word = (struct word){at, length};
    reader->failed |= !taken.length;
    return taken;
}

static bool takes(struct reader *reader, const char *text) { return is(reader->word, text) && take(reader).length; }

static void skip_past(struct reader *reader, const char *text)
{
    while (!reader->failed && !is(take(reader), text))
        ;
}

/* "s32" and the like, or no bits. */
static struct type type_of(struct word word)
{
    char *end;
    if (is(word, "pred"))
        return (struct type){1, false};
    if (word.length < 2 || !strchr("busf", word.text[0]))
        return (struct type){0, false};
    long bits = strtol(word.text + 1, &end, 10);
    bool is_type = end == word.text + word.length && (bits == 8 || bits == 16 || bits == 32 || bits == 64);
    return (struct type){is_type ? bits : 0, word.text[0] == 's'};
}

/* ---- Operands */

static int slot_of(struct reader *reader, struct word name)
{
    struct program *program = reader->program;
    for (int slot = program->slot_count - 1; slot >= 0; slot--) {
        if (reader->names[slot].length == name.length && !memcmp(reader->names[slot].text, name.text, name.length))
            return slot;
    }
    if (program->slot_count == MOST_SLOTS) {
        reader->failed = true;
        return DISCARD;
    }
    bool is_float = starts(name, "0f") || starts(name, "0d");
    program->initial[program->slot_count] = strtoull(name.text + 2 * is_float, NULL, is_float ? 16 : 0);
    reader->names[program->slot_count] = name;
    return program->slot_count++;
}

static struct operand read_operand(struct reader *reader)
{
    struct operand operand = {0};
    const char *closing = takes(reader, "{") ? "}" : takes(reader, "[") ? "]" : NULL;
    do {
        struct word name = take(reader);
        reader->failed |= !in_word(*name.text) || operand.count == COUNT(operand.slots);
        if (reader->failed)
            return operand;
        operand.slots[operand.count++] = slot_of(reader, name);
    } while (closing ? takes(reader, ",") || takes(reader, "+") : takes(reader, "|"));
    reader->failed |= closing && !takes(reader, closing);
    return operand;
}

/* The rest of `.param .align 8 .b8 name[16]` or the like. It is placed at `*end`, which moves on. Gives its size. */
static size_t read_variable(struct reader *reader, size_t *end)
{
    size_t size = 0;
    while (!reader->failed && (*reader->word.text == '.' || isdigit((unsigned char)*reader->word.text))) {
        struct word word = take(reader);
        int bits = type_of((struct word){word.text + 1, word.length - 1}).bits;
        size = bits ? (size_t)bits / 8 : size;
    }
    reader->program->initial[slot_of(reader, take(reader))] = *end;
    if (takes(reader, "[")) {
        size *= (unsigned)atoi(reader->word.text);
        skip_past(reader, "]");
    }
    *end += (size + 15) / 16 * 16;
    return size;
}

/* ---- Statements */

static void read_suffix(struct reader *reader, struct instruction *instruction, struct word suffix)
{
    enum operation operation = instruction->operation;
    struct type type = type_of(suffix);
    if (type.bits) {
        bool moves = operation == LD || operation == ST || operation == MOV || operation == SELP;
        reader->failed |= *suffix.text == 'f' && !moves;
        instruction->type = instruction->type.bits ? instruction->type : type;
        instruction->source = type;
    } else if (meaning_of(suffix, modes) >= 0 && instruction->mode == NO_MODE) {
        instruction->mode = meaning_of(suffix, modes);
    } else if (meaning_of(suffix, spaces) >= 0) {
        instruction->space = meaning_of(suffix, spaces);
    } else if (operation == BAR && is(suffix, "warp")) {
        instruction->operation = NOTHING;
    } else {
        reader->failed |= meaning_of(suffix, ignored) < 0 && !starts(suffix, "L1::") && !starts(suffix, "L2::");
    }
}

static struct instruction read_instruction(struct reader *reader)
{
    struct instruction instruction = {.mode = NO_MODE};
    if (takes(reader, "@")) {
        instruction.runs_if = !takes(reader, "!");
        instruction.guard = slot_of(reader, take(reader));
    }
    struct word name = take(reader), part = {name.text, strcspn(name.text, ".; \t\n")};
    reader->failed |= meaning_of(part, operations) < 0;
    instruction.operation = meaning_of(part, operations);
    /* The only calls are those of failed assertions, and their arguments are stored first. */
    if (starts(name, "st.param"))
        instruction.operation = STOP;
    if (instruction.operation == STOP || instruction.operation == NOTHING) {
        skip_past(reader, ";");
        return instruction;
    }
    while (part.text + part.length < name.text + name.length) {
        part.text += part.length + 1;
        for (part.length = 0; in_word(part.text[part.length]) && part.text[part.length] != '.';)
            part.length++;
        read_suffix(reader, &instruction, part);
    }
    for (size_t i = 0; i < COUNT(instruction.operands) && !is(reader->word, ";"); i++) {
        instruction.operands[i] = read_operand(reader);
        takes(reader, ",");
    }
    reader->failed |= !takes(reader, ";") || (instruction.operation < BRA && !instruction.type.bits);
    return instruction;
}

static void append(struct reader *reader, struct instruction instruction)
{
    reader->failed |= reader->program->length == MOST_INSTRUCTIONS;
    if (!reader->failed)
        reader->program->instructions[reader->program->length++] = instruction;
}

static void read_body(struct reader *reader)
{
    struct program *program = reader->program;
    for (int depth = 1; depth && !reader->failed;) {
        struct word word = reader->word;
        if (takes(reader, "{") || takes(reader, "}")) {
            depth += is(word, "{") ? 1 : -1;
        } else if (takes(reader, ".shared")) {
            read_variable(reader, &program->static_shared);
            skip_past(reader, ";");
        } else if (is(word, ".loc")) {
            reader->word.length = strcspn(word.text, "\n");
            take(reader);
        } else if (is(word, ".reg") || is(word, ".pragma") || is(word, ".param")) {
            skip_past(reader, ";");
        } else if (word.length > 1 && word.text[word.length - 1] == ':') {
            program->initial[slot_of(reader, (struct word){word.text, word.length - 1})] = program->length;
            take(reader);
        } else if (takes(reader, ".branchtargets")) {
            /* A table for BRX. Each entry is kept as an instruction that does nothing. */
            do
                append(reader, (struct instruction){.operation = NOTHING, .operands = {read_operand(reader)}});
            while (takes(reader, ","));
            skip_past(reader, ";");
        } else {
            append(reader, read_instruction(reader));
        }
    }
}

static void read_parameters(struct reader *reader)
{
    struct program *program = reader->program;
    size_t end = 0;
    skip_past(reader, "(");
    while (!reader->failed && takes(reader, ".param")) {
        program->parameters[program->parameter_count].offset = end;
        program->parameters[program->parameter_count].size = read_variable(reader, &end);
        reader->failed |= ++program->parameter_count == MOST_PARAMETERS || end > PARAMETER_BYTES;
        takes(reader, ",");
    }
    skip_past(reader, "{");
}

struct program *sim_read_ptx(const char *text, const char *kernel)
{
    struct reader *reader = calloc(1, sizeof *reader);
    struct program *program = reader->program = calloc(1, sizeof *program);
    program->instructions = calloc(MOST_INSTRUCTIONS, sizeof *program->instructions);
    for (size_t i = 0; i < COUNT(first_slots); i++)
        slot_of(reader, (struct word){first_slots[i], strlen(first_slots[i])});
    reader->word = (struct word){text, 0};
    take(reader);
    reader->failed = false;

    do
        skip_past(reader, ".entry");
    while (!reader->failed && !takes(reader, kernel));
    read_parameters(reader);
    read_body(reader);

    /* Dynamic shared memory is declared outside the kernel, and follows the static. */
    for (const char *at = text; !reader->failed && (at = strstr(at, ".extern .shared")); at++) {
        reader->word = (struct word){at, strlen(".extern")};
        read_variable(reader, &(size_t){program->static_shared});
    }
    /* A special register that is not imitated would read as zero. */
    for (struct word *name = reader->names + COUNT(first_slots); name < reader->names + program->slot_count; name++)
        reader->failed |= *name->text == '%' && memchr(name->text, '.', name->length);
    if (reader->failed) {
        free(program->instructions);
        free(program);
        program = NULL;
    }
    free(reader);
    return program;
}
