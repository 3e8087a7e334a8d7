#include "service/recorder.h"

#include "base/error.h"
#include "base/thread.h"
#include "formats/reserve.h"

#include <stdlib.h>
#include <string.h>

rota_status recorder_open(recorder *self, journal *to, rota_resident *resident,
                          const rota_program *program, const ledger *receipts, rota_error *error) {
    rota_resident_status status = {sizeof status};
    rota_resident_get_status(resident, &status, NULL);
    bool is_on_cpu = strcmp(status.backend, "process") == 0;
    *self = (recorder){to, program, is_on_cpu && program->state.size <= ROTA_SMALL_STATE_BYTES,
                       ROTA_BRIEF_LOCK, .is_first = true};
    open_ledger(&self->receipts, KEPT_REPLY_BYTES);
    spare_lines spares;
    if (!reserve_lines(&spares, receipts->count))
        return rota_fail_memory(error);
    const ledger_line *line;
    TAILQ_FOREACH(line, &receipts->lines, link) {
        write_receipt(&self->receipts, &spares, &line->receipt);
        self->step = line->receipt.step;
    }
    return ROTA_OK;
}

void recorder_close(recorder *self) {
    clear_ledger(&self->receipts);
}

static void free_blob(blob *self) {
    free(self);
}

/* It is small, and its call has been applied, so a shortage is met from the reserve. */
static blob *copy_small(rota_bytes state) {
    blob *copy = sure_malloc(sizeof *copy + state.size);
    if (copy)
        *copy = (blob){1, memcpy(copy + 1, state.data, state.size), state.size, free_blob};
    return copy;
}

static bool add_receipt(recorder *self, receipt made, rota_bytes reply, state_change *change) {
    spare_lines spare;
    made.step = self->step + 1;
    bool has_room =
        (made.kind == NO_REPLY || (made.reply = copy_to_blob(reply.data, reply.size))) &&
        reserve_lines(&spare, 1);
    if (has_room) {
        write_receipt(&self->receipts, &spare, &made);
        change->receipts = &self->receipts;
        change->receipts_after = self->step++;
    }
    release_blob(made.reply);
    return has_room;
}

/* Once the state has changed here, what a fleet knew of it no longer holds. */
static uint64_t append(recorder *self, state_change change, receipt made, rota_bytes reply) {
    pthread_mutex_lock(&self->lock);
    if ((made.sequence && !add_receipt(self, made, reply, &change)) ||
        (self->is_first && !(change.placement = copy_small((rota_bytes){"", 0}))))
        journal_break(self->journal, &(rota_error){ROTA_NO_MEMORY, "out of memory"});
    self->is_first = false;
    uint64_t serial = journal_append(self->journal, &change);
    if (change.is_awaited)
        self->awaited_serial = serial;
    pthread_mutex_unlock(&self->lock);
    release_blob(change.placement);
    return serial;
}

uint64_t record_task(recorder *self, const rota_applied_task *task, call_number number) {
    applied_call call = {task->inputs, task->outputs};
    state_change change = {.is_awaited = !task->is_run};
    if (task->state.data)
        change.state = copy_small(task->state);
    if (!self->has_state_copies) {
        change.calls = &call;
        change.call_count = 1;
    } else if (!task->is_run && !change.state) {
        journal_break(self->journal, &(rota_error){ROTA_NO_MEMORY, "it could not be copied"});
    }
    uint64_t serial =
        append(self, change, (receipt){number.client, number.sequence, .kind = REPLY_OUTPUTS},
               task->outputs);
    release_blob(change.state);
    return serial;
}

uint64_t record_run_input(recorder *self, blob *input, call_number number) {
    return append(self, (state_change){.run_input = input, .is_awaited = true},
                  (receipt){number.client, number.sequence}, (rota_bytes){0});
}

void record_failure(recorder *self, call_number number, const rota_error *failure) {
    append(self, (state_change){0},
           (receipt){number.client, number.sequence, .kind = REPLY_FAILURE, failure->status},
           (rota_bytes){failure->message, strlen(failure->message)});
}

static rota_status read_reply(const recorder *self, const receipt *found, uint64_t sequence,
                              char *const *outputs, rota_error *error) {
    const rota_buffers *ports = &self->program->main->outputs;
    receipt usable = *found;
    if (usable.kind == REPLY_STATE) /* only a fleet renders a frame again */
        usable.kind = NO_REPLY;
    ROTA_TRY(check_repeat(&usable, sequence, !outputs, error));
    for (size_t i = 0; outputs && i < ports->count; i++)
        memcpy(outputs[i], found->reply->data + ports->items[i].offset, ports->items[i].size);
    return ROTA_OK;
}

bool recall_reply(recorder *self, call_number number, char *const *outputs, rota_error *outcome,
                  uint64_t *serial) {
    pthread_mutex_lock(&self->lock);
    const receipt *found = find_receipt(&self->receipts, number.client);
    bool is_known = found && found->sequence >= number.sequence;
    if (is_known)
        read_reply(self, found, number.sequence, outputs, outcome);
    *serial = is_known ? self->awaited_serial : 0;
    pthread_mutex_unlock(&self->lock);
    return is_known;
}
