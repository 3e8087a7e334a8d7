/* Filling in a rota_error. */
#ifndef ROTA_BASE_ERROR_H
#define ROTA_BASE_ERROR_H

#include <rota/base.h>

/* For a function that no call runs. It is built small, and so are those that only it calls. */
#define ROTA_COLD __attribute__((cold))

#define ROTA_PRINTF(at) __attribute__((format(printf, at, (at) + 1), cold))

#define ROTA_TRY(expression)                                                                       \
    do {                                                                                           \
        rota_status tried = (expression);                                                          \
        if (__builtin_expect(tried != ROTA_OK, 0))                                                 \
            return tried;                                                                          \
    } while (0)

/* Records the failure and yields `status`. A macro, so that analysers see which status it is. */
#define rota_fail(error, status, ...) (rota_error_set(error, status, __VA_ARGS__), (status))
#define rota_fail_memory(error) rota_fail(error, ROTA_NO_MEMORY, "out of memory")

/* The same for a failed system call: the message ends with errno's text. */
#define rota_fail_errno(error, ...) rota_failure(rota_error_set_errno(error, __VA_ARGS__))

ROTA_PRINTF(3) void rota_error_set(rota_error *error, rota_status status, const char *format, ...);
ROTA_PRINTF(2) rota_status rota_error_set_errno(rota_error *error, const char *format, ...);

/* Puts "where: " before the message of a failure that is on its way up. */
ROTA_PRINTF(2) void rota_error_prefix(rota_error *error, const char *format, ...);

/* Yields `status`, and if it is a failure says where it happened. */
#define ROTA_TRY_IN(expression, error, ...)                                                        \
    do {                                                                                           \
        rota_status tried = (expression);                                                          \
        if (__builtin_expect(tried != ROTA_OK, 0)) {                                               \
            rota_error_prefix(error, __VA_ARGS__);                                                 \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

static inline rota_status rota_failure(rota_status status) {
    return status == ROTA_OK ? ROTA_SYSTEM : status;
}

#endif
