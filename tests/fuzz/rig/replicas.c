#include "replicas.h"

#include "placement/provenance.h"

#define STATE_BYTES 16

static const rota_entry entries[] = {
    {.name = "main", .inputs.size = 8, .outputs.size = 24, .writes_state = true},
    {.name = "read",
     .index = 1,
     .kind = ROTA_KIND_ITERATIVE,
     .inputs.size = 4,
     .outputs.size = 12,
     .reads_state = true},
    {.name = "stage", .index = 2, .is_stage = true},
};

static blob_sizes sizes_with(unsigned parts, bool has_sessions) {
    return (blob_sizes){entries,
                        has_sessions ? NULL : entries,
                        ROTA_COUNT(entries),
                        has_sessions ? 0 : STATE_BYTES,
                        has_sessions ? STATE_BYTES : 0,
                        STATE_BYTES + 1,
                        parts ? 32 : 0,
                        has_sessions,
                        parts};
}

offer offer_with(unsigned parts) {
    return (offer){"hash",
                   parts ? ROTA_PLACE_SPLIT : ROTA_PLACE_PIN,
                   (uint8_t)parts,
                   .period_ns = MILLISECONDS(100),
                   {2, 1000, MILLISECONDS(300)}};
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
    for (const job_input *each = job->inputs; each < job->inputs + job->count; each++) {
        size_t size = each->data->size;
        ensure(each->entry ? !each->entry->is_stage && size == each->entry->inputs.size
                           : size == 0 || size == self->sizes.edit);
        ensure(each->session ? each->session->size == STATE_BYTES
                             : each->status || !self->sizes.has_sessions);
    }
    self->job = job;
}

static void show(void *context, const frame *shown) {
    const blob_sizes *sizes = &((const host *)context)->sizes;
    ensure(shown->count == (shown->is_whole ? 1 : sizes->part_count));
    for (size_t i = 0; i < shown->count; i++)
        ensure(shown->parts[i]->size == (shown->is_whole ? entries->outputs.size : sizes->part));
}

static void answer(void *context, placed_call *call) {
    if (call->outcome.status == ROTA_OK && call->reply.is_whole)
        ensure(call->reply.parts[0]->size == call->input.entry->outputs.size);
    else if (call->outcome.status == ROTA_OK)
        show(context, &call->reply);
    clear_frame(&call->reply);
    replace_blob(&call->input.data, NULL);
}

static bool stream(void *context, placed_call *call, step_output given) {
    (void)context;
    ensure(given.outputs->size == call->input.entry->outputs.size);
    return true;
}

static void cancel_input(void *context, size_t index) {
    ensure(index < ((const host *)context)->job->count);
}

static void give_state(void *context, blob *state) {
    ensure(!state || state->size == ((const host *)context)->sizes.state);
}

static blob *make_initial_state(void *context) {
    (void)context;
    return zeros(STATE_BYTES);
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
            job->rendered[part] = zeros(self->sizes.part);
            job->done++;
        }
    for (; !job->parts && job->done < job->count; job->done++) {
        job_input *each = &job->inputs[job->done];
        if (job->is_whole && each->entry && each->status == ROTA_OK)
            each->reply = zeros(each->entry->outputs.size);
        for (uint64_t step = 1; each->streams && each->status == ROTA_OK && step <= 2; step++)
            replica_note_output(self->replica, job->done,
                                (step_output){step, step == 2, each->reply}, self->now);
    }
    job->next_state = job->gives_state ? zeros(self->sizes.state) : NULL;
    job->nanoseconds = MILLISECONDS(1);
    self->job = NULL;
    replica_finish_job(self->replica, self->now += MILLISECONDS(1));
}

void open_host(host *self, machine number, unsigned parts, bool has_sessions) {
    *self = (host){NULL, sizes_with(parts, has_sessions), number, MILLISECONDS(1000)};
    open_sessions(&self->sessions);
    static state_extras nothing;
    open_ledger(&nothing.receipts, 0);
    replica_options options = {{self, send, start_job, show, answer, give_state, make_initial_state,
                                store, stream, cancel_input},
                               offer_with(parts),
                               self->sizes,
                               &nothing,
                               true,
                               .incarnation = number + 1U,
                               &self->sessions};
    ensure(succeeds(create_replica(&options, self->now, &self->replica, &error)));
}

void close_host(host *self) {
    close_replica(self->replica);
    ensure(!self->call.input.data);
    if (self->job)
        finish_job(self);
    destroy_replica(self->replica);
    clear_sessions(&self->sessions);
}

void show_plan(host *self, const plan *shown) {
    replica_observe(self->replica, &(surroundings){shown, self->number, true, ~only(self->number)},
                    self->now);
    work(self, 0);
}

void make_call(host *self) {
    if (self->call.input.data)
        return;
    const rota_entry *entry = &entries[self->calls++ % 2];
    session_call on = {session_id_of_number(self->number + 1U), self->calls % 4 == 1,
                       self->calls % 4 == 0};
    placed_input input = {.client = {{0, self->number + 1U}},
                          .sequence = self->calls,
                          .entry = entry,
                          .data = zeros(entry->inputs.size),
                          .streams = entry->kind == ROTA_KIND_ITERATIVE};
    if (self->sizes.has_sessions)
        input.session = on;
    self->call = (placed_call){input};
    replica_call(self->replica, &self->call, self->now);
}

void work(host *self, uint64_t nanoseconds) {
    replica_tick(self->replica, self->now += nanoseconds);
    for (int jobs = 0; self->job && jobs < 8; jobs++)
        finish_job(self);
    replica_note_stored(self->replica, self->serial, self->now);
}
