/* What the two halves of a translation share: steps.c writes out plans, and translate.c entries. */
#ifndef ROTA_DEVICE_TRANSLATOR_H
#define ROTA_DEVICE_TRANSLATOR_H

#include "device/translate.h"

#include <stdio.h>

typedef struct translator {
    const rota_program *program;
    translation *result;
    rota_error *error;
    uint64_t *words;
    size_t length;
    FILE *tables; /* texts, and later the rest */

    const rota_variant *variant;
    uint64_t outputs;       /* the address of its outputs */
    const rota_step *parts; /* while inside that step */
    size_t part, depth;
} translator;

static inline uint64_t address(uint64_t space, uint64_t offset) {
    return space << ROTA_SPACE_SHIFT | offset;
}

static inline uint64_t here_in_tables(const translator *self) {
    return self->result->tables + (uint64_t)ftell(self->tables);
}

/* Past the limit it only counts. */
void emit_words(translator *self, const uint64_t *words, size_t count);

#define emit(self, ...)                                                                            \
    emit_words(self, (uint64_t[]){__VA_ARGS__},                                                    \
               sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

void emit_copy(translator *self, uint64_t list, size_t size, uint64_t to, size_t to_stride,
               uint64_t from, size_t from_stride);
void emit_failure(translator *self, rota_status status, const char *text);

/* Makes the op that ends at `end` jump to here. */
void land(translator *self, size_t end);

/* Writes out the variant's plan, with its outputs at that address. */
rota_status translate_body(translator *self, const rota_variant *variant, uint64_t outputs);

#endif
