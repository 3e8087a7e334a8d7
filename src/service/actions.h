/* The work of each job. One that succeeds is on the disk, and one that fails has changed nothing.
 */
#ifndef ROTA_SERVICE_ACTIONS_H
#define ROTA_SERVICE_ACTIONS_H

#include "service/jobs.h"

/* versions.c. With no bytes, `load_program` reads its source again, or else takes the stored copy.
 */
action load_program, roll_back, reset_state;

/* The part of a load that follows once it has the file. Once that is stored, it unmaps `pages`,
 * in which the contents may lie. */
rota_status load_file(job *self, rota_bytes contents, rota_pages *pages, rota_error *error);

/* The same for a record that has been made for the file, or that keeps another in force. Both take
 * over `record`. The second is for a file that is stored already. */
rota_status store_and_load(job *self, json_t *record, rota_bytes contents, digest file,
                           rota_pages *pages, rota_error *error);
rota_status load_record(job *self, json_t *record, rota_error *error);

/* named.c. Applies what is new in the job's source, which may be null, and in the program's
 * settings on the command line. Unlike the others, it may fail and have loaded a lower version. */
action load_named;

/* A new copy of the options' paths, in which a file has the name that it is stored under. */
json_t *paths_as_stored(const service *self);

/* For a client's load: gives the job the source that the command line's paths now have for it. */
bool find_source(job *self);

/* Whether only a section of the config file named it, whose settings then lapse. */
bool has_lost_section(const model *of);

/* Begins again from the snapshot, or with a null one from the initial state. */
rota_status replace_state(model *of, rota_bytes snapshot, rota_error *error);

/* params.c */
action get_params, set_params;

/* state_actions.c. A restore replaces the journal, and so ends clients' numbers. An edit does not.
 */
action save_state, restore_state, edit_state, list_sessions, end_one_session;

/* Whether it leaves the program's version, worker and executor as they are. */
static inline bool keeps_deployment(action *work) {
    return work == get_params || work == save_state || work == edit_state ||
           work == list_sessions || work == end_one_session;
}

/* actions.c */
action unload_program, forget_program, start_program, stop_program;

/* upkeep.c: those that the service gives itself. */
action start_up, do_upkeep, shut_down;

/* Opens the model again from its record and what the disk has, and installs whatever comes of that.
 * `fault` is its journal's, or null. */
rota_status reopen(model *of, const rota_error *fault, rota_error *error);

/* Installs the model's deployment with an executor again, or with why it has none. */
void resume_serving(model *of, json_t *record);

/* Whether `do_upkeep` has something to do at once, or with `is_periodic` at all. On the loop. */
bool needs_upkeep(const model *of, bool is_periodic);

/* Fails with ROTA_NOT_FOUND. */
rota_status check_is_loaded(const model *of, rota_error *error);

/* Fails with ROTA_INVALID unless it is deployed and keeps state. */
rota_status check_keeps_state(const model *of, rota_error *error);

/* A copy of the record, which may be null, with that status. */
json_t *with_status(json_t *record, const char *status);

/* Writes it to the index, unless it is the model's already. */
rota_status put_record(const model *of, json_t *record, rota_error *error);

#endif
