/* Reading JSON into jansson's values.
 *
 * jansson's own reader cannot be used where memory may run out: it then blames the text, drops a
 * byte of a long token, reads past its buffer, or aborts. */
#ifndef ROTA_BASE_JSON_H
#define ROTA_BASE_JSON_H

#include <jansson.h>
#include <rota/base.h>

/* NaN, Infinity, -Infinity and whole numbers past int64 are read as strings of their text. */
#define ROTA_JSON_ANY_NUMBER 0x10000

/* Accepts what `json_loadb` does. `flags` may have that, JSON_DECODE_ANY and
 * JSON_REJECT_DUPLICATES.
 *
 * The caller owns `*value`, which is null after a failure. Fails with ROTA_NO_MEMORY, or with
 * ROTA_INVALID and a message that begins with the line and column. Any thread. */
rota_status rota_json_parse(const char *text, size_t size, size_t flags, json_t **value,
                            rota_error *error);

#endif
