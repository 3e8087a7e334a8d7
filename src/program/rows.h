/* The requests that an iterative entry is working on, one in each row of an instance's memory.
 *
 * The caller keeps them dense in rows 0 to n - 1: it enters a request in row n, steps the first n,
 * and fills the hole that one leaves by moving the last into it. Nothing else moves a request,
 * and its caches stay in its home even then: see caches.h.
 *
 * A step runs the cheapest variants that cover those rows, and any rows past n are padding. They
 * are copies of the last variant's first row that keep step with it, and are copied again only when
 * that row changes hands.
 *
 * The caller has the instance to itself. Nothing here allocates after creation. A `row` is below
 * the `room` that they were made with. `shared_state` is for a request that has no state of its
 * own. */
#ifndef ROTA_PROGRAM_ROWS_H
#define ROTA_PROGRAM_ROWS_H

#include "program/padding.h"

#define ROTA_OUT_OF_STEPS "the request was not done when it reached its limit of steps (max_steps)"

typedef struct rota_rows rota_rows;

/* The bytes that an iterative entry needs for `room` rows, which is one of its batch sizes. An
 * instance that has state of its own needs the largest. */
size_t rota_rows_size(const rota_entry *entry, size_t room, bool has_state);

/* For an instance that is being made. It owns the result, which is null if memory runs out. */
rota_rows *rota_rows_create(rota_instance *instance, const rota_entry *entry, size_t room,
                            char *memory);

/* Begins a request in `row`, in place of whatever was there. Its inputs are not used afterwards.
 * After a failure that row is empty and the others are untouched. Fails as rota_call does. */
rota_status rota_rows_enter(rota_rows *rows, size_t row, const rota_arguments *request,
                            char *shared_state, const rota_call_extras *extras, rota_error *error);

/* Whether the request's "begin" is a long one, which may be done in parts. There is room for one
 * such at a time: any other that starts or enters ends it. */
bool rota_rows_begins_long(const rota_rows *rows, const rota_arguments *request);

/* Readies a long "begin". It takes a copy of the inputs and of the state, and runs nothing yet.
 * `row` is empty, and stays so. Fails with ROTA_FAILED if the program's shapes are at odds. */
rota_status rota_rows_start(rota_rows *rows, size_t row, const rota_arguments *request,
                            char *shared_state, rota_error *error);

/* Whether one has started, and has not entered, failed or been ended. */
bool rota_rows_is_beginning(const rota_rows *rows);

/* Goes on with it. If it ends, its request has entered `row`. Otherwise it pauses, between two of
 * its steps and after one at least, once `until` has passed. Fails as rota_rows_enter does. */
rota_status rota_rows_resume(rota_rows *rows, size_t row, rota_deadline until,
                             const rota_call_extras *extras, rota_error *error);

/* Ends it, if there is one. */
void rota_rows_abandon(rota_rows *rows);

/* Takes one step in each of the first `count` rows, which hold requests that are not done. Whatever
 * was in the later rows is lost. The step limit is the caller's to enforce.
 *
 * Fails as rota_call does, with no word of which row was at fault. Any member may then be half
 * stepped, so each must enter again or leave. */
rota_status rota_rows_step(rota_rows *rows, size_t count, char *shared_state,
                           const rota_call_extras *extras, rota_error *error);

/* Whether the row's last step finished its request. */
bool rota_rows_is_done(const rota_rows *rows, size_t row);

/* Gives the request the outputs of the row's last step. Fails with ROTA_FAILED if the program's
 * shapes are at odds. */
rota_status rota_rows_copy_outputs(const rota_rows *rows, size_t row, const rota_arguments *request,
                                   rota_error *error);

/* Gives it the row's state, if the entry writes that. */
void rota_rows_copy_state(const rota_rows *rows, size_t row, const rota_arguments *request,
                          char *shared_state);

/* Moves a request, with its outputs, over whatever was in `to`. They may be equal. */
void rota_rows_move(rota_rows *rows, size_t from, size_t to);

/* Gives back the pages of the row's caches. Its request takes no more steps. */
void rota_rows_leave(rota_rows *rows, size_t row);

/* Takes one request from its beginning to its end, in row 0. Fails as rota_call does. */
rota_status rota_rows_run(rota_rows *rows, const rota_arguments *request, char *shared_state,
                          const rota_call_extras *extras, rota_error *error);

#endif
