/* A batch's step, on an entry's rows in the annex. */
#include "program/instance.h"
#include "resident/worker/worker.h"

#include <stdio.h>

rota_status rota_stepper_create(rota_worker *worker, rota_error *error) {
    rota_stepper *stepper = &worker->stepper;
    size_t rows = worker->layout.most_rows;
    size_t ports = rota_most_ports(worker->program);
    stepper->members = rota_arena_alloc(&worker->arena, rows, sizeof *stepper->members);
    stepper->orders = rota_arena_alloc(&worker->arena, rows, sizeof *stepper->orders);
    const void **addresses =
        (const void **)rota_arena_alloc(&worker->arena, rows * ports, sizeof *addresses);
    if (!stepper->members || !stepper->orders || !addresses)
        return rota_fail_memory(error);
    for (size_t row = 0; row < rows; row++)
        stepper->orders[row].arguments.inputs = addresses + row * ports;
    rota_instance *instance;
    ROTA_TRY(rota_instance_create_stateless(worker->program, worker->pool, &instance, error));
    return rota_roster_create(instance, rows, &stepper->roster, error);
}

static void aim(rota_arguments *request, const rota_entry *entry, const rota_rows_layout *rows,
                char *row) {
    request->entry = entry;
    request->sizes = (rota_sizes){0};
    request->outputs = (void **)request->inputs + entry->inputs.count;
    for (size_t i = 0; i < entry->inputs.count; i++)
        request->inputs[i] = row + sizeof(rota_step_row) + entry->inputs.items[i].offset;
    for (size_t i = 0; i < entry->outputs.count; i++)
        request->outputs[i] = row + rows->outputs + entry->outputs.items[i].offset;
}

static rota_status read_order(const rota_worker *worker, const rota_entry *entry,
                              const rota_rows_layout *rows, rota_step_row *row,
                              rota_member_order *order, rota_error *error) {
    rota_arguments *request = &order->arguments;
    if (request->entry != entry)
        aim(request, entry, rows, (char *)row);
    bool has_session = row->flags & ROTA_ROW_HAS_SESSION && rows->stride > rows->state;
    request->state = NULL;
    if (has_session)
        ROTA_TRY(rota_find_session(worker, (char *)row + rows->state, &request->state, error));
    order->steps = row->steps;
    order->wants_outputs = row->flags & ROTA_ROW_WANTS_OUTPUTS;
    order->was_replayed = false;
    order->may_wait = row->flags & ROTA_ROW_MAY_WAIT;
    order->arrival = row->flags & ROTA_ROW_IS_BEGINNING ? ROTA_BEGINNING : ROTA_NOT_WAITING;
    if (entry->writes_state && !has_session) /* nothing would commit it */
        return rota_fail(error, ROTA_INVALID, "the row was overwritten in the annex");
    return entry->size_count ? rota_read_sizes(entry, (char *)(row + 1), &request->sizes, error)
                             : ROTA_OK;
}

static void write_verdict(rota_worker *worker, const rota_rows_layout *rows,
                          const rota_member *member) {
    const rota_member_order *order = member->data;
    size_t index = (size_t)(order - worker->stepper.orders);
    rota_step_row *row = rota_row_in(worker->annex.data, rows, index);
    row->verdict = member->verdict;
    row->status = member->status;
    row->was_replayed = order->was_replayed;
    row->arrival = order->arrival;
    if (member->verdict == ROTA_ERROR)
        snprintf(rota_row_message_in(worker->annex.data, &worker->layout, index),
                 sizeof(rota_block_text), "%s", member->message);
}

/* Returns whether the row takes the step, or else gives it its verdict. */
static bool take_row(rota_worker *worker, const rota_entry *entry, const rota_rows_layout *rows,
                     size_t index, rota_member *member) {
    rota_step_row *row = rota_row_in(worker->annex.data, rows, index);
    *member = (rota_member){&worker->stepper.orders[index], row->handle};
    rota_error error;
    rota_status status = read_order(worker, entry, rows, row, member->data, &error);
    if (status == ROTA_OK && !(row->flags & ROTA_ROW_ENDS))
        return true;
    if (status == ROTA_OK && !rota_roster_finish(worker->stepper.roster, member))
        status = rota_fail(&error, ROTA_FAILED, "the request's state was lost");
    write_verdict(worker, rows,
                  &(rota_member){member->data, .verdict = status ? ROTA_ERROR : ROTA_DONE,
                                 .status = status, .message = error.message});
    return false;
}

void rota_step_rows(rota_worker *worker, const rota_entry *entry, size_t count,
                    const rota_cancel *cancel, rota_step_time *times) {
    rota_stepper *stepper = &worker->stepper;
    rota_rows_layout rows = rota_lay_out_rows(&worker->layout, entry);
    pthread_mutex_lock(&stepper->lock);
    rota_roster_instance(stepper->roster)->times = times;
    size_t taken = 0;
    for (size_t i = 0; i < count; i++)
        taken += take_row(worker, entry, &rows, i, &stepper->members[taken]);
    if (taken > 0)
        rota_roster_step(stepper->roster, stepper->members, taken,
                         ROTA_CALL_OPTIONS(.cancel = cancel, .session = worker->state));
    for (size_t i = 0; i < taken; i++)
        write_verdict(worker, &rows, &stepper->members[i]);
    pthread_mutex_unlock(&stepper->lock);
}
