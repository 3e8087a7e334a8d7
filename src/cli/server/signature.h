/* A served entry's inputs and outputs, read from its metadata or its description. */
#ifndef ROTA_CLI_SERVER_SIGNATURE_H
#define ROTA_CLI_SERVER_SIGNATURE_H

#include "base/memory.h"
#include "program/program.h"

#include <jansson.h>

typedef struct signature {
    rota_entry entry; /* only the ports of one request. A varying axis has only its text. */
    bool is_batched;  /* a request may have a leading axis */
} signature;

/* Whether the metadata has a -1, so that the description is needed. */
bool has_free_axis(json_t *metadata);

/* The description of the entry that is served as `model`, among what `rota ps` shows; or null. */
json_t *find_described_entry(json_t *overview, const char *model);

/* From either. It lives as long as the arena. */
rota_status read_signature(json_t *entry, rota_arena *arena, signature *self, rota_error *error);

#endif
