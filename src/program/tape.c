#include "program/tape.h"

#include "base/checked.h"
#include "program/survey.h"

#include <limits.h>
#include <math.h>

/* python/rota/_xla/scalar/tape.py has the same list. Those from CONSTANT on make a term. */
typedef enum opcode {
    TYPE,
    SOURCE,
    REPEAT,
    LEAVE_UNLESS,
    STORE,
    CONSTANT,
    FAILURE,
    LOAD,
    CALL,
    SELECT,
    CONVERT,
    BITCAST,
    NEG,
    ABS,
    ADD,
    SUB,
    MUL,
    DIV,
    REM,
    MIN,
    MAX,
    AND,
    OR,
    XOR,
    SHL,
    SHR,
    EQ,
    NE,
    LT,
    LE,
    OPCODES
} opcode;

/* An opcode is followed by plain numbers, and then by terms. These are how many of each. */
static const uint8_t forms[ADD + 1][2] = {
    [TYPE] = {1, 0},     [SOURCE] = {1, 0},  [LEAVE_UNLESS] = {0, 1}, [STORE] = {2, 2},
    [CONSTANT] = {1, 0}, [FAILURE] = {1, 0}, [LOAD] = {2, 1},         [CALL] = {1, 2},
    [SELECT] = {0, 3},   [CONVERT] = {0, 1}, [BITCAST] = {0, 1},      [NEG] = {0, 1},
    [ABS] = {0, 1},      [ADD] = {0, 2},
};

/* A type is one of these, plus its size in bytes. */
enum {
    UNSIGNED = 0,
    SIGNED = 16,
    FLOAT = 32,
    SIZE = 15,
};

/* A byte with this bit repeats the last instruction, as the lanes of a vector do. Its low bits say
 * which of the three terms and the offset rise by one each time, and the rest how often, less 1. */
enum {
    AGAIN = 128,
    RISING_BITS = 4,
};

typedef struct instruction {
    opcode op;
    uint64_t numbers[2];
    size_t terms[3]; /* their places. Place 0 holds an integer 0, and stands for none. */
} instruction;

typedef struct term {
    union {
        double real;
        uint64_t bits; /* of an integer, extended as its type says */
    };
    uint32_t source; /* a row of the program's table */
    uint16_t maker;
    uint8_t type;
    uint8_t kind : 2, made_kind : 2; /* the second is for when it is a maker */
} term;

typedef struct reader {
    const uint8_t *at, *end;
    size_t count; /* of terms so far */
    uint64_t type, source;
    instruction last;
    unsigned again, rising; /* how often that is still to come, and which of its numbers rise */
    bool is_wrong;
} reader;

static reader reader_of(const rota_tape *tape) {
    const uint8_t *start = (const uint8_t *)tape->code.data;
    return (reader){start, start + tape->code.size, .type = FLOAT + 8};
}

/* LEB128 */
static uint64_t read_long_number(reader *self) {
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && self->at < self->end; shift += 7) {
        number |= (uint64_t)(*self->at & 127) << shift;
        if (*self->at++ < 128)
            return number;
    }
    self->is_wrong = true;
    return 0;
}

__attribute__((always_inline)) static inline uint64_t read_number(reader *self) {
    return self->at < self->end && *self->at < 128 ? *self->at++ : read_long_number(self);
}

static bool has_more(const reader *self) {
    return self->again > 0 || self->at < self->end;
}

static void read_anew(reader *self) {
    instruction *next = &self->last;
    next->op = *self->at++;
    const uint8_t *form = forms[next->op < ADD ? next->op : ADD];
    next->numbers[0] = form[0] > 0 ? read_number(self) : 0;
    next->numbers[1] = form[0] > 1 ? read_number(self) : 0;
    next->terms[0] = next->terms[1] = next->terms[2] = 0;
    for (unsigned i = 0; i < form[1]; i++) {
        uint64_t distance = read_number(self);
        if (distance > self->count)
            self->is_wrong = true;
        else if (distance)
            next->terms[i] = self->count + 1 - distance;
    }
    if (next->op <= SOURCE)
        *(next->op == TYPE ? &self->type : &self->source) = next->numbers[0];
}

/* Takes up to `most` repeats at once, and gives the last. If that is valid, so are the others. */
static const instruction *read_instruction(reader *self, unsigned most) {
    instruction *next = &self->last;
    if (!self->again && !(*self->at & AGAIN)) {
        read_anew(self);
        self->count += next->op >= CONSTANT;
        return next;
    }
    if (!self->again) {
        self->rising = *self->at++;
        self->again = 1 + ((self->rising - AGAIN) >> RISING_BITS);
    }
    size_t times = most < self->again ? most : self->again;
    self->again -= times;
    self->count += next->op >= CONSTANT ? times : 0;
    for (unsigned i = 0; i < 3; i++)
        if (self->rising >> i & 1)
            self->is_wrong |= (next->terms[i] += times) > self->count;
    next->numbers[1] += self->rising >> 3 & 1 ? times : 0;
    return next;
}

static bool is_type(uint64_t type) {
    uint64_t size = type & SIZE;
    return type <= FLOAT + 8 && size >= (type & FLOAT ? 4 : 1) && (size & (size - 1)) == 0;
}

static rota_status load_functions(rota_loader *loader, json_t *names, rota_tape *self) {
    self->function_count = json_array_size(names);
    ROTA_KEEP(loader, self->functions, 2 * self->function_count);
    for (size_t i = 0; i < self->function_count; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const rota_import *found = name ? rota_find_import(name) : NULL;
        bool is_binary = found && found->type && strcmp(found->type, "ddd") == 0;
        if (!found || !found->type || (!is_binary && strcmp(found->type, "dd") != 0))
            return rota_refuse(loader, "function %zu is none of libm's on doubles", i);
        self->functions[2 * i + is_binary] = found->function;
    }
    return ROTA_OK;
}

static bool check_access(rota_loader *loader, const rota_step *step, const instruction *next,
                         uint64_t type, rota_tape *self) {
    if (next->numbers[0] >= step->operand_count)
        return next->numbers[0] == step->operand_count &&
               next->numbers[1] < self->locals / (type & SIZE);
    const rota_operand *operand = rota_step_operand(loader, step, next->numbers[0]);
    self->goes_first |= operand->view.type.dtype == ROTA_U8 && (next->op == LOAD || type & FLOAT);
    return next->numbers[1] < operand->size / (type & SIZE);
}

static bool is_valid(rota_loader *loader, const rota_step *step, const reader *code,
                     rota_tape *self) {
    const instruction *next = &code->last;
    if (next->op > CALL)
        return next->op < OPCODES;
    if (next->op == LOAD || next->op == STORE)
        return check_access(loader, step, next, code->type, self);
    return next->op == CALL ? next->numbers[0] < self->function_count
                            : is_type(code->type) && code->source < step->source_count;
}

static rota_status check_code(rota_loader *loader, const rota_step *step, rota_tape *self) {
    reader code = reader_of(self);
    code.is_wrong = step->source_count == 0;
    while (!code.is_wrong && has_more(&code)) {
        read_instruction(&code, UINT_MAX);
        code.is_wrong |= !is_valid(loader, step, &code, self);
    }
    if (code.is_wrong)
        return rota_refuse(loader, "it is wrong after term %zu", code.count);
    self->term_count = code.count;
    return ROTA_OK;
}

static size_t locals_offset(const rota_tape *self) {
    return (1 + self->term_count) * sizeof(term);
}

rota_status rota_load_tape(rota_loader *loader, json_t *json, const rota_step *step,
                           const rota_tape **tape) {
    rota_tape *self;
    json_t *span = NULL;
    json_t *functions = NULL;
    ROTA_KEEP(loader, self, 1);
    ROTA_TRY(rota_read_fields(json, loader->error, ROTA_NEEDS(OBJECT, "code", &span),
                              ROTA_MAY_HAVE(LIST, "functions", &functions),
                              ROTA_MAY_HAVE(SIZE, "locals", &self->locals)));
    ROTA_TRY(rota_load_span(loader, span, &self->code));
    ROTA_TRY(load_functions(loader, functions, self));
    ROTA_TRY(check_code(loader, step, self));
    if (self->term_count > ROTA_MAX_TAPE_TERMS || self->locals > ROTA_MAX_TAPE_LOCALS)
        return rota_fail(loader->error, ROTA_LIMIT,
                         "past the limit of %d terms, or %d bytes of locals", ROTA_MAX_TAPE_TERMS,
                         ROTA_MAX_TAPE_LOCALS);
    const rota_operand *operands = rota_step_operand(loader, step, 0);
    for (size_t i = step->operand_count; i-- > 0 && operands[i].is_written;)
        for (size_t j = 0; j < i; j++)
            self->goes_first |= operands[j].buffer == operands[i].buffer &&
                                rota_operands_overlap(&operands[i], &operands[j]);
    rota_reserve_workspace(loader, locals_offset(self) + self->locals, 0);
    *tape = self;
    return ROTA_OK;
}

static uint64_t bits_of(const term *value) {
    float single = (float)value->real;
    uint32_t word;
    memcpy(&word, &single, sizeof word);
    return value->type == FLOAT + 4 ? word : value->bits;
}

static void set_bits(term *value, uint64_t bits) {
    float single;
    memcpy(&single, &bits, sizeof single); /* all targets are little-endian */
    value->bits = bits;
    if (value->type == FLOAT + 4)
        value->real = single;
}

/* A float that an integer type cannot hold gives its nearest end, and a NaN gives 0. */
static void convert(term *result, const term *from) {
    uint64_t most =
        UINT64_MAX >> (64 - 8 * (result->type & SIZE) + (result->type & SIGNED ? 1 : 0));
    double least = result->type & SIGNED ? -(double)most - 1 : 0;
    if (!((result->type ^ from->type) & FLOAT))
        result->bits = from->bits;
    else if (result->type & FLOAT)
        result->real = from->type & SIGNED ? (double)(int64_t)from->bits : (double)from->bits;
    else if (from->real >= (double)most)
        result->bits = most;
    else if (from->real < 0)
        result->bits = (uint64_t)(int64_t)(from->real < least ? least : from->real);
    else
        result->bits = from->real > 0 ? (uint64_t)from->real : 0;
}

static double real_result(opcode op, double a, double b) {
    switch (op) {
    case NEG:
        return -a;
    case ABS:
        return fabs(a);
    case ADD:
        return a + b;
    case SUB:
        return a - b;
    case MUL:
        return a * b;
    case DIV:
        return a / b;
    default:
        return isnan(a) || (op == MIN ? a < b : a > b) ? a : b;
    }
}

static uint64_t integer_result(opcode op, uint64_t a, uint64_t b, bool is_signed, bool is_less) {
    bool is_negative = is_signed && (int64_t)a < 0;
    uint64_t size = is_negative ? -a : a;
    bool is_flipped = is_signed && (int64_t)b < 0;
    uint64_t divisor = is_flipped ? -b : b | !b;
    switch (op) {
    case NEG:
        return -a;
    case ABS:
        return size;
    case ADD:
        return a + b;
    case SUB:
        return a - b;
    case MUL:
        return a * b;
    case DIV:
        return is_negative != is_flipped ? -(size / divisor) : size / divisor;
    case REM:
        return is_negative ? -(size % divisor) : size % divisor;
    case AND:
        return a & b;
    case OR:
        return a | b;
    case XOR:
        return a ^ b;
    case SHL:
        return a << b % 64;
    case SHR:
        return is_negative ? ~(~a >> b % 64) : a >> b % 64;
    default:
        return is_less == (op == MIN) ? a : b;
    }
}

static void compute(term *result, opcode op, const term *a, const term *b) {
    bool is_real = a->type & FLOAT;
    bool is_equal = is_real ? a->real == b->real : a->bits == b->bits;
    bool is_less = is_real            ? a->real < b->real
                   : a->type & SIGNED ? (int64_t)a->bits < (int64_t)b->bits
                                      : a->bits < b->bits;
    if (op >= EQ)
        result->bits = op == NE ? !is_equal : (op != LT && is_equal) || (op != EQ && is_less);
    else if (is_real)
        result->real = real_result(op, a->real, b->real);
    else
        result->bits = integer_result(op, a->bits, b->bits, a->type & SIGNED, is_less);
}

/* Rounds or wraps the result to its type, and finds what kind of number it is. */
static void finish(term *result) {
    unsigned spare = 64 - 8 * (result->type & SIZE);
    if (!(result->type & FLOAT)) {
        uint64_t high = result->bits << spare;
        result->bits = result->type & SIGNED ? (uint64_t)((int64_t)high >> spare) : high >> spare;
        return;
    }
    if (spare)
        result->real = (float)result->real;
    if (!isfinite(result->real))
        result->kind = result->made_kind = isnan(result->real) ? ROTA_NAN : ROTA_INFINITY;
}

typedef struct replay {
    const rota_tape *tape;
    const rota_step *step;
    const rota_run *run;
    rota_handed_on *handed;
    rota_tape_listener *listen;
    term *terms;
    bool has_made;
} replay;

/* An origin is 0 if it is not known, this if it was not made, or else the maker's source and kind.
 */
enum {
    NOT_MADE = 3,
    KIND_BITS = 2,
};

static void recall(uint32_t origin, term *value, size_t place) {
    if (origin ? origin != NOT_MADE : value->kind == ROTA_NAN)
        value->maker = (uint16_t)place;
    if (origin && value->maker) {
        value->source = origin >> KIND_BITS;
        value->made_kind = origin;
    }
}

/* Loads the term at `place`, or stores it. False if the index is out of range. */
static bool access(replay *self, const instruction *next, size_t place) {
    term *value = &self->terms[place];
    size_t index = self->step->first_operand + next->numbers[0];
    bool is_local = next->numbers[0] == self->step->operand_count;
    rota_kernel_arg memory = {(char *)self->terms + locals_offset(self->tape), self->tape->locals};
    memory = is_local ? memory : self->run->args[index];
    size_t size = value->type & SIZE;
    uint64_t element = next->numbers[1] + self->terms[next->terms[0]].bits;
    if (element >= memory.size / size)
        return false;
    char *address = (char *)memory.data + element * size;
    bool is_handed = !is_local && self->run->checked->operands[index].view.type.dtype == ROTA_U8;
    uint32_t *origin =
        &self->handed->origins[element * size / 4 % ROTA_COUNT(self->handed->origins)];
    uint64_t bits = next->op == STORE ? bits_of(value) : 0;
    if (next->op == LOAD) {
        memcpy(&bits, address, size);
        set_bits(value, bits);
        finish(value);
        if (is_handed && value->kind)
            recall(*origin, value, place);
        return true;
    }
    if (is_local)
        memcpy(address, &bits, size);
    const term *maker = &self->terms[value->maker];
    self->has_made |= value->maker != 0;
    if (value->kind && is_handed)
        *origin = value->maker ? maker->source << KIND_BITS | maker->made_kind : NOT_MADE;
    else if (value->kind)
        self->listen(self->step, self->run,
                     &(rota_tape_store){next->numbers[0], element, value->kind, value->maker,
                                        maker->made_kind, maker->source});
    return true;
}

static bool make_term(replay *self, const instruction *next, const reader *code) {
    const term *a = &self->terms[next->terms[0]];
    const term *b = &self->terms[next->terms[1]];
    term *result = &self->terms[code->count];
    *result = (term){.source = self->step->sources[code->source], .type = (uint8_t)code->type};
    if (next->op == LOAD)
        return access(self, next, code->count);
    if (next->op == CONSTANT || next->op == FAILURE) {
        set_bits(result, next->numbers[0]);
    } else if (next->op == CALL) {
        rota_function *const *pair = self->tape->functions + 2 * next->numbers[0];
        result->real = pair[0] ? ((double (*)(double))pair[0])(a->real)
                               : ((double (*)(double, double))pair[1])(a->real, b->real);
    } else if (next->op == SELECT) {
        a = b = a->bits ? b : &self->terms[next->terms[2]];
        result->bits = a->bits;
    } else if (next->op == CONVERT) {
        convert(result, a);
    } else if (next->op == BITCAST) {
        set_bits(result, bits_of(a));
    } else {
        compute(result, next->op, a, b);
    }
    finish(result);
    if (!result->kind || next->op == CONSTANT)
        return true;
    result->maker = a->maker && (!b->maker || a->maker < b->maker) ? a->maker : b->maker;
    if (!result->maker && result->kind > a->kind && result->kind > b->kind)
        result->maker = (uint16_t)code->count;
    return true;
}

/* False if it leaves before the end. */
static bool run_to_end(replay *self, reader code, reader *loop) {
    while (has_more(&code)) {
        const instruction *next = read_instruction(&code, 1);
        if (next->op == REPEAT)
            *loop = code;
        if ((next->op == LEAVE_UNLESS && !self->terms[next->terms[0]].bits) ||
            (next->op == STORE && !access(self, next, next->terms[1])) ||
            (next->op >= CONSTANT && !make_term(self, next, &code)))
            return false;
    }
    return true;
}

void rota_replay_tape(const rota_tape *tape, const rota_step *step, const rota_run *run,
                      rota_handed_on *handed, rota_tape_listener *listen) {
    replay self = {tape, step, run, handed, listen, (term *)run->shared_workspace};
    self.terms[0] = (term){.type = UNSIGNED + 8};
    memset(run->shared_workspace + locals_offset(tape), 0, tape->locals);
    rota_run quiet = *run;
    quiet.error = NULL;
    reader loop = {0};
    size_t turns = ROTA_MAX_REPLAYED_TERMS / (tape->term_count + tape->code.size / 4 + 1);
    for (reader from = reader_of(tape); run_to_end(&self, from, &loop); from = loop)
        if (!loop.at || self.has_made || turns-- == 0 || rota_check_stop(&quiet))
            return;
}
