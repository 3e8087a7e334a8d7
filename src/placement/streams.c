/* The outputs of an iterative call after each of its steps, on their way from the owner to the
 * machine that took the call. The last waits for the receipt, like any reply.
 *
 * They are not sent again. If the call runs again, as on a new owner, the stream goes on only if
 * the steps that were delivered come out the same. */
#include "placement/replica_state.h"

static const rota_error broken = {
    ROTA_CLOSED, "the stream has lost steps, since a link broke or the program moved"};

static uint64_t add_to_hash(uint64_t hash, const blob *outputs) {
    for (size_t at = 0; at < outputs->size; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, outputs->data + at, rota_min(sizeof word, outputs->size - at));
        hash = rota_mix(hash ^ word) + 1;
    }
    return hash;
}

/* `from` is where the owner was when it ran the call. Returns false if the stream cannot go on. */
static bool take_output(replica *self, placed_call *call, position from, step_output given) {
    stream_progress *seen = &call->stream;
    if (given.number == 1)
        *seen = (stream_progress){seen->delivered, seen->delivered_hash, from};
    if (given.outputs->size != size_of_outputs(&call->input) || given.number != ++seen->heard ||
        !is_same_position(from, seen->from))
        return false;
    if (given.is_last) {
        seen->last = given.number;
        seen->last_hash = add_to_hash(0, given.outputs);
        return given.number > seen->delivered;
    }
    seen->heard_hash = add_to_hash(seen->heard_hash, given.outputs);
    if (given.number <= seen->delivered)
        return given.number < seen->delivered || seen->heard_hash == seen->delivered_hash;
    seen->delivered = given.number;
    seen->delivered_hash = seen->heard_hash;
    return self->host.stream(self->host.context, call, given);
}

/* A repeat that was never sent has just its reply. */
static bool awaits_steps(const placed_call *call) {
    return call->input.streams && call->input.sent_after != UINT64_MAX;
}

static void deliver(replica *self, const placed_input *of, uint64_t step, step_output given) {
    for (size_t slot = 0; slot < MAX_CALLS_OUT; slot++) {
        placed_call *call = self->out[slot];
        if (call && awaits_steps(call) && call->input.entry == of->entry &&
            is_same_client(call->input.client, of->client) &&
            call->input.sequence == of->sequence &&
            !take_output(self, call, (position){self->role.epoch, step}, given))
            fail_out(self, slot, &broken);
    }
}

void hear_output(replica *self, machine from, const message *said) {
    const message_head *head = &said->head;
    if (from == self->role.owner)
        deliver(self,
                &(placed_input){head->client, head->sequence,
                                .entry = &self->sizes.entries[head->entry]},
                head->step, (step_output){head->number, head->flags & IS_LAST, said->pieces[0]});
}

void send_output(replica *self, size_t index, step_output given) {
    const placed_input *of = first_input(&self->batch);
    while (index-- > 0)
        of = next_input(of);
    if (of->is_withdrawn)
        return;
    if (of->origin == NO_MACHINE)
        deliver(self, of, self->step, given);
    else
        send_message(self, of->origin, BULK_LANE,
                     (message_head){SAYS_OUTPUT, .flags = given.is_last ? IS_LAST : 0,
                                    .step = self->step, .number = given.number,
                                    .client = of->client, .sequence = of->sequence,
                                    .entry = of->entry->index},
                     &given.outputs, 1);
}

bool end_stream(placed_call *call, const blob *reply) {
    const stream_progress *seen = &call->stream;
    if (!awaits_steps(call) || (seen->last && seen->last_hash == add_to_hash(0, reply)))
        return true;
    rota_error_set(&call->outcome, broken.status, "%s; the input was applied", broken.message);
    return false;
}
