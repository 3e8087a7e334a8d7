/* A session: one copy of a program's state, apart from any instance.
 *
 * It holds no program, and fits any whose state has the same names and types. So it lasts through
 * new parameters and upgrades. Give it to a call in its options.
 *
 * Calls that only read a session may run at once, each on an instance of its own. One that meets a
 * writer, or a writer that meets any other call, gets ROTA_BUSY and changes nothing. */
#ifndef ROTA_SESSION_H
#define ROTA_SESSION_H

#include "base.h"
#include "program.h"
#include "tensor.h"

ROTA_BEGIN_DECLS

typedef struct rota_session rota_session;

/* Begins with the program's initial state. The caller owns `*session`. `program` may be a
 * resident's. Any thread. Fails with ROTA_NO_MEMORY, or with ROTA_INVALID if it keeps no state. */
ROTA_API rota_status rota_session_create(const rota_program *program, rota_session **session,
                                         rota_error *error);

/* The session must be in no call. Null is ignored. */
ROTA_API void rota_session_destroy(rota_session *session);

/* Copy the named pieces out to, or in from, the caller's tensors. A name is that of a
 * `rota_program_state`, with or without its "state.". Any thread. Fail with ROTA_INVALID or
 * ROTA_BUSY, and then copy nothing. */
ROTA_API rota_status rota_session_get_state(rota_session *session, const rota_program *program,
                                            const rota_named_tensor *pieces, size_t count,
                                            rota_error *error);
ROTA_API rota_status rota_session_set_state(rota_session *session, const rota_program *program,
                                            const rota_named_tensor *pieces, size_t count,
                                            rota_error *error);

/* Puts back the program's initial state. Any thread. Fails with ROTA_INVALID or ROTA_BUSY. */
ROTA_API rota_status rota_session_reset(rota_session *session, const rota_program *program,
                                        rota_error *error);

ROTA_END_DECLS

#endif
