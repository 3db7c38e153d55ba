/* A kernel's PTX, as ptx_read.c leaves it for ptx_run.c. */
#pragma once

#include "simulator.h"

enum operation {
    /* Of one thread's registers. */
    ABS, ADD, AND, BFE, BFI, BREV, CLZ, CVT, CVTA, DIV, LOP3, MAD, MAX, MIN, MOV, MUL, NEG, NOT, OR, POPC, PRMT, REM,
    SELP, SETP, SHF, SHL, SHR, SUB, XOR,
    /* Of memory. */
    LD, ST, ATOM, RED, LDMATRIX, STMATRIX,
    /* Of a warp. */
    SHFL, REDUX, VOTE,
    /* Of control. STOP ends the whole launch, and NOTHING only matters where threads run side by side. */
    BRA, BRX, BAR, RET, STOP, NOTHING,
    /* What `mode` may be, beside an operation. */
    NO_MODE, EQ, NE, LT, LE, GT, GE, LOW, HIGH, WIDE, UP, DOWN, BUTTERFLY, INDEX, ALL, ANY, BALLOT, EXCHANGE, SWAP_IF,
    LEFT, RIGHT, TRANSPOSED,
};

enum space { GENERIC, SHARED, PARAMETER };

struct type {
    int bits;
    bool is_signed;
};

/* Registers, numbers and the addresses that names stand for all have a slot. These come first. */
enum { ZERO, DISCARD, THREAD, BLOCK_SIZE = THREAD + 3, BLOCK = BLOCK_SIZE + 3, GRID = BLOCK + 3, LANE = GRID + 3 };

/* One slot, a vector `{a, b}`, a pair `a|p`, or an address `[a + b]`. */
struct operand {
    int count, slots[8];
};

struct instruction {
    enum operation operation, mode;
    enum space space;
    struct type type, source; /* They differ only in a conversion. */
    int guard;                /* A predicate's slot, or ZERO. */
    bool runs_if;             /* What the guard must be. */
    struct operand operands[5];
};

#define MOST_INSTRUCTIONS 4096
#define MOST_SLOTS 8192
#define MOST_PARAMETERS 256
#define PARAMETER_BYTES 4096

struct program {
    struct instruction *instructions;
    int length, slot_count, parameter_count;
    size_t static_shared;
    uint64_t initial[MOST_SLOTS];
    struct {
        size_t offset, size;
    } parameters[MOST_PARAMETERS];
};
