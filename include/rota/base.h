/* Errors, deadlines and the version: what every other layer uses. */
#ifndef ROTA_BASE_H
#define ROTA_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ROTA_VERSION "0.2.0"

#define ROTA_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define ROTA_BEGIN_DECLS extern "C" {
#define ROTA_END_DECLS }
#else
#define ROTA_BEGIN_DECLS
#define ROTA_END_DECLS
#endif

ROTA_BEGIN_DECLS

/* The numbers are kept for good. Later releases may add to them. */
typedef enum rota_status {
    ROTA_OK = 0,
    ROTA_INVALID = 1,     /* An argument is wrong: a type, a shape, a count, a null pointer. */
    ROTA_NOT_FOUND = 2,   /* No such file. */
    ROTA_SYSTEM = 3,      /* The operating system refused; the message has its reason. */
    ROTA_NO_MEMORY = 4,   /* Memory ran out. */
    ROTA_BAD_PROGRAM = 5, /* A program file is damaged, or describes something impossible. */
    ROTA_UNSUPPORTED = 6, /* The program needs a newer Rota, another CPU or a missing library. */
    ROTA_LIMIT = 7,       /* A documented limit was passed. */
    ROTA_BUSY = 8,        /* The instance is in another call. */
    ROTA_FAILED = 9,      /* A kernel or a step reported an error. */
    ROTA_EXPIRED = 10,    /* The deadline passed. */
    ROTA_CANCELLED = 11,  /* The caller asked to stop. */
    ROTA_CLOSED = 12,     /* What would do the work has been closed. */
    ROTA_FULL = 13,       /* There is no room now, but there may be later. */
    ROTA_CRASHED = 14,    /* The worker died, or was killed, while it had the task. */
} rota_status;

/* Where a function explains its failure. The caller owns it, and may pass null instead.
 * It is written only on failure. A longer message is cut at a character boundary. */
typedef struct rota_error {
    rota_status status;
    char message[508];
} rota_error;

/* The status as a static word, such as "expired". Any thread. */
ROTA_API const char *rota_status_name(rota_status status);

/* The version of the library in use, as a static string. Any thread. */
ROTA_API const char *rota_version(void);

/* A moment in nanoseconds on CLOCK_MONOTONIC. */
typedef uint64_t rota_deadline;
#define ROTA_NO_DEADLINE ((rota_deadline)0)
#define ROTA_NO_WAIT ((rota_deadline)1) /* long past: look once, and return */

/* The present moment. Any thread. */
ROTA_API uint64_t rota_now(void);

/* The moment `nanoseconds` from now, or the last one if that would overflow. Any thread. */
ROTA_API rota_deadline rota_after(uint64_t nanoseconds);

ROTA_END_DECLS

#endif
