/* A machine: its replica's host, its links, and the clients that call it. */
#include "world.h"

#define SILENCE_NS MILLISECONDS(500)

enum {
    CLIENTS = 8
};

typedef struct packet {
    machine from;
    size_t count;
    blob *pieces[];
} packet;

typedef struct pending_output {
    uint64_t incarnation;
    size_t index;
    step_output output;
} pending_output;

static struct {
    uint64_t sequence, input; /* the input is 0 once it has its answer */
    bool is_out;
} clients[CLIENTS];

/* Who stepped each epoch, and which state each of its frames showed. */
static struct { uint64_t epoch, owner, version, numbers[256], nodes[256]; } epochs[64];

static uint64_t lives;
static placed_call *latest_call;

bool are_linked(const node *a, const node *b) {
    return b->replica && !is_among(b->number, a->cut_from) && !is_among(a->number, b->cut_from);
}

static void deliver(node *to, void *data) {
    packet *sent = data;
    if (to)
        ensure(replica_receive(to->replica, sent->from, sent->pieces, sent->count, world.now,
                               NULL) == ROTA_OK);
    for (size_t i = 0; i < sent->count; i++)
        release_blob(sent->pieces[i]);
    free(sent);
}

static void send(void *context, machine number, lane by, blob *const *pieces, size_t count) {
    const node *self = context;
    ensure(number < world.options.machines && number != self->number);
    node *to = &world.nodes[number];
    if (!are_linked(self, to) || below(1000) < world.options.loss)
        return;
    message_head head;
    world.states_sent += read_head(pieces, count, &head) && head.flags & HAS_STATE;
    packet *sent = malloc(sizeof *sent + count * sizeof *pieces);
    ensure(sent);
    *sent = (packet){self->number, count};
    for (size_t i = 0; i < count; i++)
        sent->pieces[i] = retain_blob(pieces[i]);
    uint64_t *last = &to->arrival[self->number][by];
    uint64_t arrival = world.now + some_delay();
    if (!world.options.reorders)
        arrival = rota_max(arrival, *last);
    schedule(*last = arrival + (count > 1 ? to->message_ns : 0), to, deliver, sent);
}

static size_t note_epoch(const node *self, uint64_t epoch) {
    epoch ^= describe_replica(self->replica).era;
    size_t index = rota_mix(epoch) % ROTA_COUNT(epochs);
    if (epochs[index].epoch != epoch)
        memset(&epochs[index], 0, sizeof *epochs);
    ensure(!epochs[index].epoch || epochs[index].version == self->version);
    epochs[index].epoch = epoch;
    epochs[index].version = self->version;
    return index;
}

static void finish_job(node *self, void *incarnation) {
    if (!self || self->incarnation != (uintptr_t)incarnation)
        return;
    self->job = NULL;
    replica_finish_job(self->replica, world.now);
}

static void note_output(node *self, void *data) {
    pending_output *made = data;
    if (self && self->incarnation == made->incarnation)
        replica_note_output(self->replica, made->index, made->output, world.now);
    release_blob(made->output.outputs);
    free(made);
}

static void schedule_outputs(node *self, size_t index, uint64_t job_ns) {
    const job_input *call = &self->job->inputs[index];
    uint64_t state = value_in(call->reply);
    state = call->entry->writes_state ? world.history[state].parent : state;
    for (uint64_t step = 1; step <= ITERATIONS; step++) {
        pending_output *made = malloc(sizeof *made);
        ensure(made);
        bool is_last = step == ITERATIONS;
        *made = (pending_output){
            self->incarnation,
            index,
            {step, is_last, is_last ? retain_blob(call->reply) : iterated(state, step)}};
        schedule(world.now + job_ns * step / ITERATIONS, self, note_output, made);
    }
}

static bool stream(void *context, placed_call *call, step_output given) {
    (void)context;
    request *asked = ROTA_CONTAINER(call, request, call);
    if (given.number == 1)
        asked->streamed_from = value_in(given.outputs);
    blob *wanted = iterated(asked->streamed_from, ++asked->steps);
    ensure(given.number == asked->steps &&
           !memcmp(given.outputs->data, wanted->data, wanted->size));
    release_blob(wanted);
    world.streamed++;
    return true;
}

/* Only a numbered repeat has no steps. */
void check_stream(const request *asked, uint64_t state) {
    if (asked->steps > 0)
        ensure(asked->steps == ITERATIONS - 1 && asked->streamed_from == state);
    else
        ensure(!asked->call.input.streams || asked->call.input.client.words[0] == 1);
}

static void cancel_input(void *context, size_t index) {
    const node *self = context;
    if (below(2))
        fail_input(&self->job->inputs[index], &(rota_error){ROTA_CANCELLED, "it was cancelled"});
}

static void start_job(void *context, engine_job *job) {
    node *self = context;
    ensure(!self->job);
    self->job = job;
    uint64_t epoch = describe_replica(self->replica).epoch;
    if (job->count > 0 && epoch) {
        uint64_t *owner = &epochs[note_epoch(self, epoch)].owner;
        ensure(!*owner || *owner == self->incarnation);
        *owner = self->incarnation;
        check_step(self, value_in(job->state));
    }
    uint64_t job_ns = do_job(self, job);
    for (size_t i = 0; i < job->done && i < job->count; i++)
        if (job->inputs[i].streams && job->inputs[i].status == ROTA_OK)
            schedule_outputs(self, i, job_ns);
    schedule(world.now + job_ns, self, finish_job, (void *)self->incarnation);
}

static void show(void *context, const frame *shown) {
    node *self = context;
    const rota_frame_info *info = &shown->info;
    uint64_t state = check_frame(shown);
    ensure(world.options.parts == 0 || info->number == world.history[state].number);
    if (info->epoch) {
        uint64_t era = describe_replica(self->replica).era;
        ensure(era != self->shown_era || info->epoch > self->shown_epoch ||
               (info->epoch == self->shown_epoch && info->number > self->shown_number));
        size_t index = note_epoch(self, info->epoch);
        size_t slot = info->number % ROTA_COUNT(epochs->numbers);
        ensure(epochs[index].numbers[slot] != info->number || epochs[index].nodes[slot] == state);
        epochs[index].numbers[slot] = info->number;
        epochs[index].nodes[slot] = state;
        self->shown_era = era;
        self->shown_epoch = info->epoch;
        self->shown_number = info->number;
    }
    self->longest_gap = rota_max(self->longest_gap, world.now - self->shown_at);
    self->shown_at = world.now;
    self->shown_node = state;
    self->frames++;
}

static void check_answer(node *self, const request *asked) {
    const placed_call *call = &asked->call;
    if (call->outcome.status != ROTA_OK) {
        world.failed++;
        ensure(call->outcome.status == ROTA_CLOSED || call->outcome.status == ROTA_CANCELLED ||
               (call->outcome.status == ROTA_FAILED &&
                (asked->input & FAILING_INPUT || world.options.has_failing_parts)));
        return;
    }
    world.answered++;
    world.provisional += call->is_provisional;
    ensure(!call->is_provisional || world.options.alone == ALONE_RUNS);
    if (call->input.kind == SETS_RUN_INPUT)
        return;
    uint64_t state = check_frame(&call->reply);
    bool writes = call->input.entry->writes_state;
    ensure(!writes || world.history[state].input == asked->input);
    check_stream(asked, state);
    if (!writes)
        check_read(self, asked, state);
    else if (!call->is_provisional)
        note_acknowledged(self, asked->input, state);
}

static void answer(void *context, placed_call *call) {
    request *asked = ROTA_CONTAINER(call, request, call);
    if (asked->robot)
        check_session_answer(asked);
    else
        check_answer(context, asked);
    clients[asked->client].is_out = false;
    if (call->outcome.status != ROTA_CLOSED)
        clients[asked->client].input = 0;
    world.calls_out--;
    ((node *)context)->calls_out--;
    latest_call = latest_call == call ? NULL : latest_call;
    clear_frame(&call->reply);
    release_blob(call->input.data);
    free(asked);
}

/* A host makes a checkpoint of it. */
static void give_state(void *context, blob *state) {
    if (state && state->size > 0)
        store_on_disk(context, &(state_change){state});
}

static blob *make_initial_state(void *context) {
    (void)context;
    return blob_with(0);
}

placed_call *hand_in(node *origin, request wanted) {
    request *asked = malloc(sizeof *asked);
    ensure(asked);
    *asked = wanted;
    placed_input *given = &asked->call.input;
    const rota_entry *entry = given->entry ? given->entry : simulated_entry(WRITES);
    given->entry = given->kind == CALLS_ENTRY ? entry : NULL;
    given->data = copy_to_blob((uint64_t[2]){asked->input}, entry->inputs.size);
    note_tip(asked);
    world.calls_out++;
    origin->calls_out++;
    replica_call(origin->replica, latest_call = &asked->call, world.now);
    after_event(origin);
    return latest_call;
}

bool is_up(const node *self) {
    return self->replica && self->thaws_at <= world.now;
}

uint64_t new_input(void) {
    world.inputs = grown(world.inputs, world.input_count, sizeof *world.inputs);
    world.inputs[world.input_count] = (tracked_input){0};
    return world.input_count++;
}

placed_call *call_from(node *origin, unsigned client, bool fails) {
    if (!is_up(origin) || origin->is_holding || (client && clients[client].is_out))
        return NULL;
    if (!client || !clients[client].input) {
        clients[client].input = new_input() | (fails ? FAILING_INPUT : 0);
        clients[client].sequence++;
    }
    clients[client].is_out = true;
    return hand_in(origin, (request){{{{{0, client}}, client ? clients[client].sequence : 0}},
                                     client,
                                     clients[client].input});
}

placed_call *call_with_priority(node *origin, int32_t priority) {
    if (!is_up(origin) || origin->is_holding)
        return NULL;
    return hand_in(origin, (request){{.priority = priority}, 0, new_input()});
}

placed_call *read_from(node *origin, unsigned entry, bool streams) {
    if (!is_up(origin) || origin->is_holding)
        return NULL;
    return hand_in(origin, (request){{{.entry = simulated_entry(entry), .streams = streams}}});
}

void call_as_stranger(node *origin) {
    uint64_t input = new_input();
    hand_in(origin, (request){{{{{0, CLIENTS + input}}, 1}}, 0, input});
}

void set_run_input(node *origin, uint64_t value) {
    if (is_up(origin) && !origin->is_holding)
        hand_in(origin, (request){{.input.kind = SETS_RUN_INPUT}, 0, RUN_INPUT | value});
}

void forget_clients(void) {
    memset(clients, 0, sizeof clients);
    memset(epochs, 0, sizeof epochs);
    for (machine each = 0; each < world.options.machines; each++)
        world.nodes[each].life = UINT64_MAX;
}

void observe(node *self) {
    surroundings around = {self->knows_plan ? self->view.plan : NULL,
                           self->knows_plan ? self->number : NO_MACHINE, is_current(self),
                           self->hears};
    replica_observe(self->replica, &around, world.now);
    self->is_due_to_lead = true;
}

static void listen_for_heartbeats(node *self) {
    for (machine each = 0; each < world.options.machines; each++) {
        const node *other = &world.nodes[each];
        if (other != self && are_linked(self, other) && is_up(other)) {
            self->heard_at[each] = world.now;
            self->hears |= only(each);
        } else if (!other->replica || world.now - self->heard_at[each] > SILENCE_NS) {
            self->hears &= ~only(each);
        }
    }
}

static void tick(node *self, void *unused) {
    if (!self)
        return;
    listen_for_heartbeats(self);
    tend_versions(self);
    observe(self);
    tend_lease(self);
    if (below(40) == 0)
        replica_want_state(self->replica, world.now);
    schedule(world.now + TICK_NS / 2 + below(TICK_NS / 2), self, tick, unused);
}

static void wake(node *self, void *unused) {
    (void)unused;
    if (!self || !self->due_at || world.now < self->due_at)
        return;
    self->due_at = 0;
    replica_tick(self->replica, world.now);
    ensure(!replica_due(self->replica) || replica_due(self->replica) > world.now);
}

void after_event(node *self) {
    uint64_t due = replica_due(self->replica);
    if (due && due != self->due_at)
        schedule(self->due_at = due, self, wake, NULL);
    publish_and_lead(self);
}

static void open_replica(node *self) {
    self->incarnation = ++lives;
    self->engine_state = stored_state(self);
    replica_options options = {{self, send, start_job, show, answer, give_state, make_initial_state,
                                store_on_disk, stream, cancel_input},
                               simulated_program(self->version),
                               simulated_sizes(),
                               stored_extras(self),
                               self->engine_state == 0,
                               world.options.stores_calls,
                               10,
                               self->incarnation,
                               sessions_on(self)};
    clear_sessions(sessions_on(self));
    ensure(copy_sessions(sessions_on(self), stored_sessions(self)));
    ensure(create_replica(&options, world.now, &self->replica, NULL) == ROTA_OK);
}

void boot(node *self) {
    if (self->replica)
        return;
    self->life = ++lives;
    ensure(descends_from(stored_state(self), self->own_tip));
    open_replica(self);
    schedule(world.now + below(TICK_NS), self, tick, NULL);
}

void load_version(node *self, unsigned version) {
    close_replica(self->replica);
    if (self->job)
        finish_job(self, (void *)self->incarnation);
    destroy_replica(self->replica);
    sync_disk(self);
    if (world.shapes[version] != world.shapes[self->version]) {
        note_kept(stored_state(self));
        erase_disk(self);
    }
    self->version = version;
    open_replica(self);
}

void crash(node *self) {
    if (!self->replica)
        return;
    close_replica(self->replica);
    destroy_replica(self->replica);
    cut_power(self);
    *self = (node){self->number,
                   .cut_from = self->cut_from,
                   .lacks_etcd = self->lacks_etcd,
                   .message_ns = self->message_ns,
                   .part_ns = self->part_ns,
                   .sync_ns = self->sync_ns,
                   .version = self->version,
                   .own_tip = self->own_tip};
}
