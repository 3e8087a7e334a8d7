#include "program/expression.h"

#include "base/checked.h"
#include "base/error.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef enum operation {
    NUMBER,
    SIZE,
    ADD,
    SUBTRACT,
    MULTIPLY,
    POWER,
    FLOORDIV,
    MOD,
    MAX,
    MIN
} operation;

typedef struct rota_term {
    operation operation;
    int64_t value; /* a number, or a size's index */
} rota_term;

static const char *const functions[] = {"floordiv", "mod", "max", "min"}; /* from FLOORDIV on */

typedef struct parser {
    const char *at;
    const char *const *names;
    size_t name_count;
    rota_error *error;
    unsigned depth;
    rota_expression result;
    rota_term terms[ROTA_MAX_EXPRESSION_TERMS];
} parser;

static bool take(parser *self, char symbol) {
    self->at += strspn(self->at, " ");
    bool is_there = *self->at == symbol;
    self->at += is_there;
    return is_there;
}

static rota_status expect(parser *self, char symbol) {
    return take(self, symbol) ? ROTA_OK
                              : rota_fail(self->error, ROTA_INVALID, "expected '%c' at \"%.40s\"",
                                          symbol, self->at);
}

static rota_status add_term(parser *self, operation what, int64_t value) {
    if (self->result.term_count == ROTA_MAX_EXPRESSION_TERMS)
        return rota_fail(self->error, ROTA_LIMIT, "an axis is past the limit of %d terms",
                         ROTA_MAX_EXPRESSION_TERMS);
    self->terms[self->result.term_count++] = (rota_term){what, value};
    return ROTA_OK;
}

static size_t find_word(const char *const *words, size_t count, const char *word, size_t length) {
    size_t i = 0;
    while (i < count && (strlen(words[i]) != length || memcmp(words[i], word, length) != 0))
        i++;
    return i;
}

static rota_status parse_sum(parser *self);

static rota_status parse_word(parser *self) {
    const char *word = self->at;
    while (isalnum((unsigned char)*self->at) || *self->at == '_' || *self->at & 0x80)
        self->at++;
    size_t length = (size_t)(self->at - word);
    size_t function = find_word(functions, ROTA_COUNT(functions), word, length);
    if (function < ROTA_COUNT(functions) && take(self, '(')) {
        ROTA_TRY(parse_sum(self));
        ROTA_TRY(expect(self, ','));
        ROTA_TRY(parse_sum(self));
        ROTA_TRY(expect(self, ')'));
        return add_term(self, (operation)(FLOORDIV + function), 0);
    }
    size_t size = find_word(self->names, self->name_count, word, length);
    if (length == 0)
        return rota_fail(self->error, ROTA_INVALID, "expected a number or a size at \"%.40s\"",
                         word);
    if (size == self->name_count)
        return rota_fail(self->error, ROTA_INVALID, "\"sizes\" has no \"%.*s\"",
                         (int)rota_min(length, 100), word);
    self->result.names |= 1U << size;
    return add_term(self, SIZE, (int64_t)size);
}

static rota_status parse_atom(parser *self) {
    if (take(self, '(')) {
        ROTA_TRY(parse_sum(self));
        return expect(self, ')');
    }
    if (!isdigit((unsigned char)*self->at))
        return parse_word(self);
    return add_term(self, NUMBER, strtoll(self->at, (char **)&self->at, 10));
}

static rota_status parse_power(parser *self) {
    ROTA_TRY(parse_atom(self));
    if (!take(self, '^'))
        return ROTA_OK;
    ROTA_TRY(parse_atom(self));
    return add_term(self, POWER, 0);
}

static rota_status parse_product(parser *self) {
    ROTA_TRY(parse_power(self));
    while (take(self, '*')) {
        ROTA_TRY(parse_power(self));
        ROTA_TRY(add_term(self, MULTIPLY, 0));
    }
    return ROTA_OK;
}

static rota_status parse_sum(parser *self) {
    if (++self->depth > ROTA_MAX_EXPRESSION_DEPTH)
        return rota_fail(self->error, ROTA_LIMIT, "an axis is nested past the limit of %d",
                         ROTA_MAX_EXPRESSION_DEPTH);
    bool is_negative = self->at[strspn(self->at, " ")] == '-';
    ROTA_TRY(is_negative ? add_term(self, NUMBER, 0) : parse_product(self));
    for (bool adds; (adds = take(self, '+')) || take(self, '-');) {
        ROTA_TRY(parse_product(self));
        ROTA_TRY(add_term(self, adds ? ADD : SUBTRACT, 0));
    }
    self->depth--;
    return ROTA_OK;
}

rota_status rota_expression_parse(const char **text, const char *const *names, size_t name_count,
                                  rota_arena *arena, const rota_expression **parsed,
                                  rota_error *error) {
    const char *start = *text + strspn(*text, " ");
    parser self = {start, names, name_count, error};
    ROTA_TRY(parse_sum(&self));
    *text = self.at;
    size_t length = (size_t)(self.at - start);
    while (start[length - 1] == ' ')
        length--;
    rota_expression *kept = rota_arena_alloc(arena, 1, sizeof *kept);
    rota_term *terms = rota_arena_alloc(arena, self.result.term_count, sizeof *terms);
    char *copy = rota_arena_alloc(arena, length + 1, 1);
    if (!kept || !terms || !copy)
        return rota_fail_memory(error);
    *kept = self.result;
    kept->terms = memcpy(terms, self.terms, kept->term_count * sizeof *terms);
    kept->text = memcpy(copy, start, length);
    *parsed = kept;
    return ROTA_OK;
}

static bool raise_to(int64_t base, int64_t exponent, int64_t *result) {
    bool is_valid = exponent >= 0 && exponent < 64;
    for (*result = 1; is_valid && exponent > 0; exponent--)
        is_valid = !__builtin_mul_overflow(*result, base, result);
    return is_valid;
}

/* As in Python, the quotient rounds down, and the remainder has the divisor's sign. */
static bool divide(operation what, int64_t a, int64_t b, int64_t *result) {
    if (b == 0 || a == INT64_MIN)
        return false;
    bool is_rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = what == FLOORDIV ? a / b - is_rounded_up : a % b + (is_rounded_up ? b : 0);
    return true;
}

static bool apply(operation what, int64_t a, int64_t b, int64_t *result) {
    switch (what) {
    case ADD:
        return !__builtin_add_overflow(a, b, result);
    case SUBTRACT:
        return !__builtin_sub_overflow(a, b, result);
    case MULTIPLY:
        return !__builtin_mul_overflow(a, b, result);
    case POWER:
        return raise_to(a, b, result);
    case FLOORDIV:
    case MOD:
        return divide(what, a, b, result);
    default:
        *result = (a > b) == (what == MAX) ? a : b;
        return true;
    }
}

int64_t rota_evaluate(const rota_expression *expression, const int32_t *sizes) {
    int64_t stack[ROTA_MAX_EXPRESSION_TERMS];
    size_t count = 0;
    for (uint32_t i = 0; i < expression->term_count; i++) {
        rota_term term = expression->terms[i];
        if (term.operation == NUMBER || term.operation == SIZE)
            stack[count++] = term.operation == SIZE ? sizes[term.value] : term.value;
        else if (count-- < 2 ||
                 !apply(term.operation, stack[count - 1], stack[count], &stack[count - 1]))
            return -1;
    }
    return count == 1 ? stack[0] : -1;
}
