/* The length of an axis as a formula of an entry's sizes, such as "floordiv(n + 1, 2)". */
#ifndef ROTA_PROGRAM_EXPRESSION_H
#define ROTA_PROGRAM_EXPRESSION_H

#include "base/error.h"
#include "base/memory.h"

#define ROTA_MAX_EXPRESSION_TERMS 256
#define ROTA_MAX_EXPRESSION_DEPTH 32

typedef struct rota_expression {
    const char *text;
    uint32_t names; /* a bit for each size in it */
    uint32_t term_count;
    const struct rota_term *terms; /* in postfix order */
} rota_expression;

/* Reads one from `*text`, and leaves that at what follows. The arena owns `*parsed`. Fails with
 * ROTA_INVALID, ROTA_LIMIT or ROTA_NO_MEMORY. */
ROTA_COLD rota_status rota_expression_parse(const char **text, const char *const *names,
                                            size_t name_count, rota_arena *arena,
                                            const rota_expression **parsed, rota_error *error);

/* Its value at these sizes. It is negative after an overflow or a division by zero. */
int64_t rota_evaluate(const rota_expression *expression, const int32_t *sizes);

/* Whether it is only a size's name. */
static inline bool rota_is_name(const rota_expression *expression) {
    return expression->term_count == 1 && expression->names;
}

#endif
