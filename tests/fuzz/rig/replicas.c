#include "replicas.h"

#include "placement/provenance.h"

blob_sizes sizes_with(unsigned parts) {
    return (blob_sizes){16, 8, 24, parts ? 32 : 0, parts};
}

offer offer_with(unsigned parts) {
    return (offer){"hash", parts ? ROTA_PLACE_SPLIT : ROTA_PLACE_PIN, (uint8_t)parts,
                   .period_ns = MILLISECONDS(100)};
}

static blob *zeros(size_t size) {
    blob *made = new_blob(size);
    ensure(made);
    memset(made->data, 0, size);
    return made;
}

static void send(void *context, machine to, lane by, blob *const *pieces, size_t count) {
    (void)by;
    const host *self = context;
    message read;
    ensure(to < MAX_MACHINES);
    ensure(succeeds(read_message(pieces, count, &self->sizes, &read, &error)));
    if (self->on_send)
        self->on_send(self->number, to, pieces, count);
}

static void start_job(void *context, engine_job *job) {
    host *self = context;
    ensure(!self->job && (!job->state || job->state->size == self->sizes.state));
    ensure((uint64_t)job->parts >> self->sizes.part_count == 0);
    for (size_t i = 0; i < job->count; i++)
        ensure(job->inputs[i]->size == self->sizes.input);
    self->job = job;
}

static void show(void *context, const frame *shown) {
    const blob_sizes *sizes = &((const host *)context)->sizes;
    ensure(shown->count == (shown->is_whole ? 1 : sizes->part_count));
    for (size_t i = 0; i < shown->count; i++)
        ensure(shown->parts[i]->size == (shown->is_whole ? sizes->output : sizes->part));
}

static void answer(void *context, placed_call *call) {
    if (call->outcome.status == ROTA_OK)
        show(context, &call->reply);
    clear_frame(&call->reply);
    replace_blob(&call->input.data, NULL);
}

static void give_state(void *context, blob *state) {
    ensure(!state || state->size == ((const host *)context)->sizes.state);
}

static blob *make_initial_state(void *context) {
    return zeros(((const host *)context)->sizes.state);
}

/* What a replica stores must open again. */
static uint64_t store(void *context, const state_change *change) {
    host *self = context;
    ensure(!change->state || change->state->size == self->sizes.state);
    ensure(!change->placement ||
           succeeds(read_provenance(change->placement, &(provenance){0}, &error)));
    return ++self->serial;
}

static void finish_job(host *self) {
    engine_job *job = self->job;
    for (unsigned part = 0; part < self->sizes.part_count; part++)
        if (job->parts >> part & 1) {
            job->outputs[part] = zeros(self->sizes.part);
            job->done++;
        }
    for (; !job->parts && job->done < job->count; job->done++)
        job->outputs[job->done] = job->is_whole ? zeros(self->sizes.output) : NULL;
    job->next_state = job->gives_state ? zeros(self->sizes.state) : NULL;
    job->nanoseconds = MILLISECONDS(1);
    self->job = NULL;
    replica_finish_job(self->replica, self->now += MILLISECONDS(1));
}

void open_host(host *self, machine number, unsigned parts) {
    *self = (host){NULL, sizes_with(parts), number, MILLISECONDS(1000)};
    static state_extras nothing;
    open_ledger(&nothing.receipts, 0);
    replica_options options = {
        {self, send, start_job, show, answer, give_state, make_initial_state, store},
        offer_with(parts),
        self->sizes,
        &nothing,
        true,
        .incarnation = number + 1U};
    ensure(succeeds(create_replica(&options, self->now, &self->replica, &error)));
}

void close_host(host *self) {
    close_replica(self->replica);
    ensure(!self->call.input.data);
    if (self->job)
        finish_job(self);
    destroy_replica(self->replica);
}

void show_plan(host *self, const plan *shown) {
    replica_observe(self->replica, &(surroundings){shown, self->number, true, ~only(self->number)},
                    self->now);
    work(self, 0);
}

void make_call(host *self) {
    if (self->call.input.data)
        return;
    self->call = (placed_call){{{{0, self->number + 1U}},
                                self->call.input.sequence + 1,
                                .data = zeros(self->sizes.input)}};
    replica_call(self->replica, &self->call, self->now);
}

void work(host *self, uint64_t nanoseconds) {
    replica_tick(self->replica, self->now += nanoseconds);
    for (int jobs = 0; self->job && jobs < 8; jobs++)
        finish_job(self);
    replica_note_stored(self->replica, self->serial, self->now);
}
