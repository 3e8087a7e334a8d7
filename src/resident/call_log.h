/* The inputs of the calls that wrote the state since its last snapshot, in the order in which they
 * ran. It is in the host's private memory, where no kernel can spoil it. */
#ifndef ROTA_RESIDENT_CALL_LOG_H
#define ROTA_RESIDENT_CALL_LOG_H

#include "program/program.h"

typedef struct rota_logged_call {
    size_t size;       /* of the inputs */
    uint64_t checksum; /* of the outputs, once it has succeeded */
    uint16_t entry;
    bool has_succeeded;
    _Alignas(uint64_t) char inputs[]; /* packed */
} rota_logged_call;

/* All zeros for a version that needs none. */
typedef struct rota_call_log {
    rota_pages pages;
    size_t used;
    size_t largest; /* that one call takes */
} rota_call_log;

/* Reserves all of its memory. Unmap `pages` to free it. */
rota_status rota_call_log_create(rota_call_log *log, const rota_program *program,
                                 rota_error *error);

static inline bool rota_call_log_is_full(const rota_call_log *log) {
    return log->used + log->largest > log->pages.size;
}

/* The log must have room. The caller writes so many bytes of inputs. */
rota_logged_call *rota_call_log_append(rota_call_log *log, uint16_t entry, size_t size);

/* The next call that succeeded, or null. `*cursor` starts as 0. */
const rota_logged_call *rota_call_log_next(const rota_call_log *log, size_t *cursor);

#endif
