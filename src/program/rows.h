/* The requests that a program is working on, one in each row of its memory.
 *
 * The caller keeps them dense in rows 0 to n - 1: it enters a request in row n, steps the first n,
 * and fills the hole that one leaves by moving the last into it. Nothing else moves a request. A
 * function, with or without state, is done after one step.
 *
 * A step runs the smallest batch size that fits, and the rows past n are padding. They are copies
 * of row 0 that keep step with it, so they meet no loop or error that a real request does not. They
 * are copied again only when row 0 changes hands. Where a member is large and nothing in it can
 * make a step fail or take longer, they are left as they are.
 *
 * One thread at a time. Nothing here allocates after creation, or has a thread or a queue. A `row`
 * is below the capacity. `options` may be null, and give a deadline and a cancel as in rota_call.
 */
#ifndef ROTA_PROGRAM_ROWS_H
#define ROTA_PROGRAM_ROWS_H

#include <rota/instance.h>

typedef struct rota_rows rota_rows;

/* The caller owns `*rows`, which keeps `program` alive. `pool` may be null, and must outlive it.
 * Fails with ROTA_NO_MEMORY, or with ROTA_INVALID if no entry of the program serves requests. */
rota_status rota_rows_create(rota_program *program, rota_pool *pool, rota_rows **rows,
                             rota_error *error);

/* Null is ignored. */
void rota_rows_destroy(rota_rows *rows);

/* The largest batch size. */
size_t rota_rows_capacity(const rota_rows *rows);

/* The instance that `rows` owns, for reading or setting a stateful program's state between steps.
 */
rota_instance *rota_rows_instance(rota_rows *rows);

/* Puts a request in `row`, in place of whatever was there: runs "begin", or copies the inputs in.
 *
 * `inputs` has the data of each rota_program_input, at any alignment, and is not used afterwards.
 * After a failure that row is empty and the others are untouched. Fails with ROTA_INVALID for a
 * null input, and as rota_call does. */
rota_status rota_rows_enter(rota_rows *rows, size_t row, const void *const *inputs,
                            const rota_call_options *options, rota_error *error);

/* Takes one step in each of the first `count` rows, which hold requests that are not done. Whatever
 * was in the later rows is lost. The step limit is the caller's to enforce.
 *
 * Fails as rota_call does, with no word of which row was at fault. The outputs then hold anything,
 * no row is done, and no step is counted. What else is left depends on the program's kind:
 *
 *   function    every row's inputs, so it can be stepped again, or alone
 *   stateful    the inputs, and the state as rota_call leaves it
 *   iterative   nothing: any member may be half stepped, so each must enter again or leave */
rota_status rota_rows_step(rota_rows *rows, size_t count, const rota_call_options *options,
                           rota_error *error);

/* Steps one row of a function where it lies, and touches no other. Fails as rota_call does, and
 * with ROTA_INVALID if the program is iterative. */
rota_status rota_rows_step_alone(rota_rows *rows, size_t row, const rota_call_options *options,
                                 rota_error *error);

/* Where the row's last step put its rota_program_output of that index, aligned for its elements.
 * `rows` owns the memory, and the address never changes. The next step overwrites it. */
const void *rota_rows_output(const rota_rows *rows, size_t row, size_t index);

/* Whether the row's last step finished its request. */
bool rota_rows_is_done(const rota_rows *rows, size_t row);

/* Moves a request, with its outputs, over whatever was in `to`. They may be equal. */
void rota_rows_move(rota_rows *rows, size_t from, size_t to);

#endif
