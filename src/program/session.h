/* A session's memory, and who is using it. */
#ifndef ROTA_PROGRAM_SESSION_H
#define ROTA_PROGRAM_SESSION_H

#include "program/program.h"

#include <rota/session.h>

struct rota_session {
    char *state; /* laid out as the program's, and aligned */
    size_t size;
    uint64_t state_hash;
    _Atomic int32_t users; /* the number of readers, or -1 for a writer */
    rota_pages pages;      /* that hold the state, if it is large */
};

/* Fails with ROTA_INVALID if it does not fit the program. Any thread. */
rota_status rota_session_check(const rota_session *session, const rota_program *program,
                               rota_error *error);

/* Checks it, and marks it as in use. Also fails with ROTA_BUSY. Any thread. */
rota_status rota_session_enter(rota_session *session, const rota_program *program, bool writes,
                               rota_error *error);
void rota_session_leave(rota_session *session, bool writes);

/* Writes the initial state to `state`, which is laid out as a session's. */
void rota_write_initial_state(const rota_program *program, char *state);

/* The same for memory that is all zeros. Pages that stay so are not touched. */
void rota_fill_fresh_state(const rota_program *program, char *state);

#endif
