/* A call on the caller's own tensors, by way of a task. */
#include "base/sized.h"
#include "resident/resident.h"

static rota_status open_task(rota_resident *self, const char *entry,
                             const rota_call_options *options, rota_task **task,
                             rota_error *error) {
    for (rota_deadline until = ROTA_NO_WAIT;;) {
        if (rota_is_cancelled(options->cancel))
            return rota_fail(error, ROTA_CANCELLED, "the task was cancelled");
        rota_error refusal;
        rota_status status = rota_task_open(self, entry, until, task, &refusal);
        if (status == ROTA_OK)
            return ROTA_OK;
        if (status != ROTA_FULL)
            return rota_fail(error, status, "%s", refusal.message);
        if (rota_has_passed(options->deadline))
            return rota_fail(error, ROTA_EXPIRED, "the deadline passed while %s", refusal.message);
        until =
            rota_earlier(options->deadline, options->cancel ? rota_after(ROTA_CANCEL_POLL_NS) : 0);
    }
}

static rota_status await_end(rota_task *task, const rota_cancel *cancel, rota_error *error) {
    uint64_t interval = task->entry->may_not_end ? ROTA_LOOP_CANCEL_POLL_NS : ROTA_CANCEL_POLL_NS;
    while (cancel && rota_task_wait(task, rota_after(interval), NULL) == ROTA_BUSY)
        if (rota_is_cancelled(cancel)) {
            rota_task_cancel(task);
            break;
        }
    return rota_task_wait(task, ROTA_NO_DEADLINE, error);
}

static rota_status call(rota_task *task, const rota_tensor *inputs, size_t input_count,
                        const rota_tensor *outputs, size_t output_count,
                        const rota_call_options *options, rota_error *error) {
    ROTA_TRY(rota_task_fill(task, inputs, input_count, outputs, output_count, error));
    if (options->session)
        ROTA_TRY(rota_task_set_session(task, options->session, error));
    ROTA_TRY(rota_task_publish(task, options->deadline, error));
    ROTA_TRY(await_end(task, options->cancel, error));
    rota_task_read(task, outputs);
    return ROTA_OK;
}

rota_status rota_resident_call(rota_resident *self, const char *entry, const rota_tensor *inputs,
                               size_t input_count, const rota_tensor *outputs, size_t output_count,
                               const rota_call_options *given, rota_error *error) {
    rota_call_options options;
    ROTA_TRY(rota_read_options(rota_call_options, session, given, &options, error));
    if (options.check_finite)
        return rota_fail(error, ROTA_INVALID, "check_finite needs an instance: use rota_call");
    ROTA_TRY(rota_resident_check_may_wait(self, error));
    rota_task *task;
    ROTA_TRY(open_task(self, entry, &options, &task, error));
    rota_status status = call(task, inputs, input_count, outputs, output_count, &options, error);
    rota_task_close(task);
    return status;
}
