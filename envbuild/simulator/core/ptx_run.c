/* Carries out a small launch of a kernel that ptx_read.c could read.
 *
 * Its inputs may be zeros that other kernels left, so nothing is trusted: the launch ends at an address outside
 * CUDA's memory, and when it has had its steps.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "ptx.h"

#define WARP 32
#define MOST_THREADS (1 << 18)
/* Instructions, summed over all threads: about a tenth of a second. */
#define MOST_STEPS (1 << 23)
#define EACH_LANE(mask) for (uint32_t rest = (mask), lane; rest && (lane = __builtin_ctz(rest), 1); rest &= rest - 1)

struct warp {
    uint64_t (*slots)[WARP];
    int next[WARP];
    uint32_t running, waiting;
};

struct run {
    const struct program *program;
    struct block shared, parameters, last_used;
    long steps;
    bool stopped;
};

/* Slot `index` of operand `number`, for this lane. One that the instruction lacks is ZERO. */
#define SLOT(number, index) (warp->slots[instruction->operands[number].slots[index]][lane])
#define VALUE(number) SLOT(number, 0)

/* ---- Arithmetic */

static uint64_t low_bits(uint64_t value, int bits) { return bits >= 64 ? value : value & ((1ULL << bits) - 1); }

/* The value of that type, in 64 bits. */
static uint64_t as(struct type type, uint64_t value)
{
    uint64_t sign = type.is_signed ? 1ULL << (type.bits - 1) : 0;
    return (low_bits(value, type.bits) ^ sign) - sign;
}

static __int128 number(struct type type, uint64_t value)
{
    return type.is_signed ? (__int128)(int64_t)as(type, value) : (__int128)as(type, value);
}

static uint64_t combine(enum operation operation, struct type type, uint64_t left, uint64_t right)
{
    __int128 a = number(type, left), b = number(type, right);
    unsigned distance = (uint32_t)right < 64 ? (uint32_t)right : 64;
    switch (operation) {
    case ADD: return a + b;
    case SUB: return a - b;
    case DIV: return b ? a / b : 0;
    case REM: return b ? a % b : 0;
    case MIN: return a < b ? a : b;
    case MAX: return a > b ? a : b;
    case AND: return a & b;
    case OR: return a | b;
    case XOR: return a ^ b;
    case SHL: return (unsigned __int128)a << distance;
    case SHR: return a >> distance;
    case EQ: return a == b;
    case NE: return a != b;
    case LT: case LOW: return a < b;
    case LE: return a <= b;
    case GT: case HIGH: return a > b;
    case GE: return a >= b;
    default: return b;
    }
}

static uint64_t product(const struct instruction *instruction, uint64_t a, uint64_t b)
{
    unsigned __int128 whole = (unsigned __int128)number(instruction->type, a) * number(instruction->type, b);
    return whole >> (instruction->mode == HIGH ? instruction->type.bits : 0);
}

static uint64_t bit_field(struct type type, uint64_t value, uint8_t start, uint8_t length)
{
    if (!length)
        return 0;
    return as((struct type){length < 64 ? length : 64, type.is_signed}, combine(SHR, type, value, start));
}

static uint64_t with_bit_field(uint64_t field, uint64_t value, uint8_t start, uint8_t length)
{
    uint64_t mask = start < 64 ? low_bits(-1, length) << start : 0;
    return (value & ~mask) | (field << start % 64 & mask);
}

static uint64_t permuted(uint64_t bytes, uint64_t choices)
{
    uint64_t result = 0;
    for (int i = 0; i < 4; i++, choices >>= 4) {
        uint8_t byte = bytes >> 8 * (choices & 7);
        result |= (uint64_t)(choices & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}

static uint64_t from_truth_table(uint64_t a, uint64_t b, uint64_t c, uint64_t table)
{
    uint64_t result = 0;
    for (int row = 0; row < 8; row++)
        result |= table >> row & 1 ? (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) : 0;
    return result;
}

static uint64_t reversed(uint64_t value, int bits)
{
    uint64_t result = 0;
    for (int i = 0; i < bits; i++)
        result = result << 1 | (value >> i & 1);
    return result;
}

/* A slot's bits beyond its register's width mean nothing, so each use cuts them off. */
static uint64_t compute(struct run *run, struct warp *warp, const struct instruction *instruction, int lane)
{
    struct type type = instruction->type;
    uint64_t a = VALUE(1), b = VALUE(2), c = VALUE(3), plain = low_bits(a, type.bits), pair = b << 32 | (uint32_t)a;
    switch (instruction->operation) {
    case ABS: return number(type, a) < 0 ? -a : a;
    case NEG: return -a;
    case NOT: return ~a;
    case MUL: return product(instruction, a, b);
    case MAD: return product(instruction, a, b) + c;
    case SETP: return combine(instruction->mode, type, a, b);
    case SELP: return c & 1 ? a : b;
    case CVT: return as(type, as(instruction->source, a));
    case CVTA: return instruction->space != SHARED ? a : a + (uintptr_t)run->shared.start;
    case BFE: return bit_field(type, a, b, c);
    case BFI: return with_bit_field(a, b, c, VALUE(4));
    case BREV: return reversed(a, type.bits);
    case CLZ: return plain ? __builtin_clzll(plain) - (64 - type.bits) : type.bits;
    case POPC: return __builtin_popcountll(plain);
    case PRMT: return permuted(pair, c);
    case LOP3: return from_truth_table(a, b, c, VALUE(4));
    case SHF: return instruction->mode == LEFT ? pair << c % 32 >> 32 : pair >> c % 32;
    default: return combine(instruction->operation, type, a, b);
    }
}

/* Either side may be a vector of equal parts. */
static void move(struct warp *warp, const struct instruction *instruction, int lane)
{
    int bits = instruction->type.bits, targets = instruction->operands[0].count, parts = instruction->operands[1].count;
    uint64_t whole = 0;
    for (int i = 0; i < parts; i++)
        whole |= low_bits(SLOT(1, i), bits / parts) << i * (bits / parts);
    for (int i = 0; i < targets; i++)
        SLOT(0, i) = whole >> i * (bits / targets);
}

/* ---- Memory */

static bool holds(struct block block, uint64_t address, size_t size)
{
    return block.size >= size && address - (uintptr_t)block.start <= block.size - size;
}

/* Null, with the run stopped, unless the kernel may use those bytes. */
static char *memory_at(struct run *run, enum space space, uint64_t address, size_t size)
{
    struct block *block = space == PARAMETER ? &run->parameters : &run->shared;
    if (space != GENERIC)
        address = (uintptr_t)block->start + (uint32_t)address;
    else if (!holds(*block, address, size))
        block = &run->last_used;
    if (block == &run->last_used && !holds(*block, address, size)) {
        *block = sim_block_at((void *)address);
        block->size *= block->kind != PAGEABLE;
    }
    run->stopped |= !holds(*block, address, size);
    return run->stopped ? NULL : (char *)address;
}

static void load_or_store(struct run *run, struct warp *warp, const struct instruction *instruction, int lane)
{
    int place = instruction->operation == LD, values = !place, count = instruction->operands[values].count;
    size_t size = instruction->type.bits / 8;
    char *at = memory_at(run, instruction->space, SLOT(place, 0) + SLOT(place, 1), size * count);
    for (int i = 0; at && i < count; i++, at += size) {
        if (instruction->operation == ST) {
            memcpy(at, &SLOT(values, i), size);
        } else {
            memcpy(&SLOT(values, i), at, size);
            SLOT(values, i) = as(instruction->type, SLOT(values, i));
        }
    }
}

static void update(struct run *run, struct warp *warp, const struct instruction *instruction, int lane)
{
    int place = instruction->operation == ATOM;
    size_t size = instruction->type.bits / 8;
    char *at = memory_at(run, instruction->space, SLOT(place, 0) + SLOT(place, 1), size);
    if (!at)
        return;
    uint64_t old = 0;
    memcpy(&old, at, size);
    uint64_t new = combine(instruction->mode, instruction->type, old, VALUE(place + 1));
    if (instruction->mode == SWAP_IF)
        new = combine(EQ, instruction->type, old, new) ? VALUE(3) : old;
    memcpy(at, &new, size);
    if (instruction->operation == ATOM)
        VALUE(0) = old;
}

/* Matrices of 8 x 8 halves. Lane n gives the address of row n, and holds two neighbours of each matrix. */
static void move_matrices(struct run *run, struct warp *warp, const struct instruction *instruction)
{
    int place = instruction->operation == LDMATRIX, values = !place;
    char *rows[WARP];
    EACH_LANE(low_bits(-1, 8 * instruction->operands[values].count))
        rows[lane] = memory_at(run, instruction->space, SLOT(place, 0) + SLOT(place, 1), 16);
    for (int matrix = 0; matrix < instruction->operands[values].count && matrix < 4 && !run->stopped; matrix++) {
        for (int half = 0; half < 2 * WARP; half++) {
            int lane = half / 2, row = half / 8, column = half % 8;
            bool turned = instruction->mode == TRANSPOSED;
            char *cell = rows[8 * matrix + (turned ? column : row)] + 2 * (turned ? row : column);
            char *held = (char *)&SLOT(values, matrix) + 2 * (half % 2);
            memcpy(place ? held : cell, place ? cell : held, 2);
        }
    }
}

/* ---- Between the lanes of a warp */

static void shuffle(struct warp *warp, const struct instruction *instruction, uint32_t lanes)
{
    uint64_t before[WARP];
    memcpy(before, warp->slots[instruction->operands[1].slots[0]], sizeof before);
    EACH_LANE(lanes) {
        int own = lane, by = VALUE(2) % WARP, segment = (VALUE(3) >> 8) % WARP;
        int edge = (own & segment) | (VALUE(3) % WARP & ~segment);
        enum operation mode = instruction->mode;
        int from = mode == UP ? own - by : mode == DOWN ? own + by : own ^ by;
        if (mode == INDEX)
            from = (own & segment) | (by & ~segment);
        bool inside = mode == UP ? from >= edge : from <= edge;
        VALUE(0) = before[inside ? from : own];
        if (instruction->operands[0].count > 1)
            SLOT(0, 1) = inside;
    }
}

static void reduce(struct warp *warp, const struct instruction *instruction, uint32_t lanes)
{
    uint64_t results[WARP];
    enum operation mode = instruction->mode;
    EACH_LANE(lanes) {
        uint32_t own = lane, members = VALUE(2) & lanes, ballot = 0;
        results[own] = VALUE(1);
        EACH_LANE(members) {
            ballot |= (VALUE(1) & 1) << lane;
            if (lane != own)
                results[own] = combine(mode, instruction->type, results[own], VALUE(1));
        }
        if (instruction->operation == VOTE)
            results[own] = mode == BALLOT ? ballot : mode == ALL ? ballot == members : ballot != 0;
    }
    EACH_LANE(lanes)
        VALUE(0) = results[lane];
}

/* ---- Control */

static void branch_by_table(struct run *run, struct warp *warp, const struct instruction *instruction, int lane)
{
    int target = run->program->instructions[(VALUE(1) + (uint32_t)VALUE(0)) % MOST_INSTRUCTIONS].operands[0].slots[0];
    warp->next[lane] = warp->slots[target][lane] % MOST_INSTRUCTIONS;
}

static void execute(struct run *run, struct warp *warp, const struct instruction *instruction, uint32_t lanes)
{
    switch (instruction->operation) {
    case MOV: EACH_LANE(lanes) move(warp, instruction, lane); break;
    case LD: case ST: EACH_LANE(lanes) load_or_store(run, warp, instruction, lane); break;
    case ATOM: case RED: EACH_LANE(lanes) update(run, warp, instruction, lane); break;
    case LDMATRIX: case STMATRIX: move_matrices(run, warp, instruction); break;
    case SHFL: shuffle(warp, instruction, lanes); break;
    case REDUX: case VOTE: reduce(warp, instruction, lanes); break;
    case BRA: EACH_LANE(lanes) warp->next[lane] = VALUE(0) % MOST_INSTRUCTIONS; break;
    case BRX: EACH_LANE(lanes) branch_by_table(run, warp, instruction, lane); break;
    case BAR: warp->waiting |= lanes; warp->running &= ~lanes; break;
    case RET: warp->running &= ~lanes; break;
    case STOP: run->stopped = true; break;
    case NOTHING: break;
    default: EACH_LANE(lanes) VALUE(0) = compute(run, warp, instruction, lane);
    }
}

/* Until each lane has ended or waits. Those furthest behind go first, so lanes that parted meet again. */
static void run_warp(struct run *run, struct warp *warp)
{
    while (warp->running && !run->stopped) {
        int first = INT_MAX;
        uint32_t lanes = 0;
        EACH_LANE(warp->running)
            first = warp->next[lane] < first ? warp->next[lane] : first;
        if (first >= run->program->length) {
            warp->running = 0;
            return;
        }
        const struct instruction *instruction = &run->program->instructions[first];
        EACH_LANE(warp->running) {
            if (warp->next[lane] != first)
                continue;
            warp->next[lane]++;
            lanes |= (uint32_t)((warp->slots[instruction->guard][lane] & 1) == instruction->runs_if) << lane;
        }
        if (lanes)
            execute(run, warp, instruction, lanes);
        run->stopped |= (run->steps += WARP) > MOST_STEPS;
    }
}

static void set_position(struct warp *warp, int lane, int slot, size_t index, struct size3 size)
{
    warp->slots[slot][lane] = index % size.x;
    warp->slots[slot + 1][lane] = index / size.x % size.y;
    warp->slots[slot + 2][lane] = index / size.x / size.y;
}

static void run_block(struct run *run, struct warp *warps, size_t threads, size_t block, struct size3 grid)
{
    for (size_t thread = 0; thread < threads; thread++) {
        struct warp *warp = &warps[thread / WARP];
        set_position(warp, thread % WARP, BLOCK, block, grid);
        warp->next[thread % WARP] = 0;
        warp->waiting |= 1u << thread % WARP;
    }
    for (bool waits = true; waits && !run->stopped;) {
        waits = false;
        for (struct warp *warp = warps; warp < warps + (threads + WARP - 1) / WARP; warp++) {
            warp->running = warp->waiting;
            warp->waiting = 0;
            run_warp(run, warp);
            waits |= warp->waiting != 0;
        }
    }
}

bool sim_run_ptx(const struct program *program, const struct launch *launch)
{
    struct size3 grid = launch->grid, block = launch->block;
    size_t threads = block.x * block.y * block.z, blocks = (size_t)grid.x * grid.y * grid.z;
    size_t shared = program->static_shared + launch->shared;
    if (blocks > MOST_THREADS / threads || shared > CARD_SHARED_PER_BLOCK)
        return false;

    char parameters[PARAMETER_BYTES] = {0};
    for (int i = 0; i < program->parameter_count; i++)
        memcpy(parameters + program->parameters[i].offset, launch->args[i], program->parameters[i].size);
    struct run run = {
        .program = program,
        .shared = {.start = calloc(1, shared), .size = shared},
        .parameters = {.start = parameters, .size = sizeof parameters},
    };
    struct warp warps[WARP] = {0};
    const unsigned sizes[2][3] = {{block.x, block.y, block.z}, {grid.x, grid.y, grid.z}};
    for (size_t thread = 0; thread < threads; thread++) {
        struct warp *warp = &warps[thread / WARP];
        int lane = thread % WARP;
        if (!lane)
            warp->slots = calloc(program->slot_count, sizeof *warp->slots);
        for (int slot = 0; slot < program->slot_count; slot++)
            warp->slots[slot][lane] = program->initial[slot];
        for (int axis = 0; axis < 3; axis++) {
            warp->slots[BLOCK_SIZE + axis][lane] = sizes[0][axis];
            warp->slots[GRID + axis][lane] = sizes[1][axis];
        }
        set_position(warp, lane, THREAD, thread, block);
        warp->slots[LANE][lane] = lane;
    }

    for (size_t index = 0; index < blocks && !run.stopped; index++)
        run_block(&run, warps, threads, index, grid);
    for (size_t i = 0; i < COUNT(warps); i++)
        free(warps[i].slots);
    free(run.shared.start);
    return !run.stopped;
}
