/* Structs that begin with their own size, so that later releases can add fields. */
#ifndef ROTA_BASE_SIZED_H
#define ROTA_BASE_SIZED_H

#include "base/error.h"

#include <string.h>

#define ROTA_MAX_SIZED 4096

/* Options from a later release are accepted as long as the fields unknown here are zero. */
#define rota_check_options(type, options, error)                                                   \
    rota_check_sized(options, (options)->size, sizeof(type), #type, error)

/* For options that have grown: `first_added` is the first field that the first release lacked.
 * Fills `*copy`, with zeros for what the caller's struct lacks. `options` may be null. */
#define rota_read_options(type, first_added, options, copy, error)                                 \
    rota_read_sized(options, offsetof(type, first_added), copy, sizeof(type), #type, error)

static inline rota_status rota_check_sized(const void *options, size_t size, size_t known,
                                           const char *type, rota_error *error) {
    if (size < known || size > ROTA_MAX_SIZED)
        return rota_fail(error, ROTA_INVALID, "set the options' size to sizeof(%s)", type);
    for (size_t at = known; at < size; at++)
        if (((const char *)options)[at] != 0)
            return rota_fail(error, ROTA_UNSUPPORTED,
                             "an option needs a newer Rota than " ROTA_VERSION);
    return ROTA_OK;
}

static inline rota_status rota_read_sized(const void *options, size_t least, void *copy,
                                          size_t known, const char *type, rota_error *error) {
    size_t size = options ? *(const size_t *)options : known;
    if (options && size == known) {
        memcpy(copy, options, known);
        return ROTA_OK;
    }
    memset(copy, 0, known);
    if (options) {
        ROTA_TRY(rota_check_sized(options, size, size < least || size > known ? known : size, type,
                                  error));
        memcpy(copy, options, size < known ? size : known);
    }
    *(size_t *)copy = known;
    return ROTA_OK;
}

/* For a struct that is to be filled. */
static inline rota_status rota_check_room(const void *given, const char *type, rota_error *error) {
    size_t size = given ? *(const size_t *)given : 0;
    if (size < sizeof size || size > ROTA_MAX_SIZED)
        return rota_fail(error, ROTA_INVALID, "set the struct's size to sizeof(%s)", type);
    return ROTA_OK;
}

/* Copies as much of `all` as the caller's struct has room for, and zeroes what it has beyond. */
static inline rota_status rota_fill_sized(void *given, const void *all, size_t known,
                                          const char *type, rota_error *error) {
    ROTA_TRY(rota_check_room(given, type, error));
    size_t size = *(size_t *)given;
    memset(given, 0, size);
    memcpy(given, all, size < known ? size : known);
    *(size_t *)given = size;
    return ROTA_OK;
}

#endif
