/* Bringing a resident, and a table of sessions, to the state that a database holds. */
#ifndef ROTA_STORE_REPLAY_H
#define ROTA_STORE_REPLAY_H

#include "store/database.h"

/* Fails as `journal_recover` does. */
rota_status replay_into(rota_resident *resident, session_table *sessions, database *from,
                        rota_error *error);

/* `state` is laid out as the program's. Fails as `rota_resident_set_state` does. */
rota_status give_state_to_resident(rota_resident *resident, const rota_program *program,
                                   const char *state, rota_deadline until, rota_error *error);

#endif
