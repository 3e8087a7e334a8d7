/* A machine: its member's host, its links, and the clients that call it. */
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

typedef struct request {
    placed_call call;
    unsigned client;
    uint64_t input;
} request;

static struct {
    uint64_t sequence, input; /* the input is 0 once it has its answer */
    bool is_out;
} clients[CLIENTS];

/* Who stepped each epoch, and which state each of its frames showed. */
static struct { uint64_t epoch, life, numbers[256], nodes[256]; } epochs[64];

static uint64_t lives;

static bool are_linked(const node *a, const node *b) {
    return b->member && !is_among(b->number, a->cut_from) && !is_among(a->number, b->cut_from);
}

static void deliver(node *to, void *data) {
    packet *sent = data;
    if (to)
        ensure(member_receive(to->member, sent->from, sent->pieces, sent->count, world.now, NULL) ==
               ROTA_OK);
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

static size_t note_epoch(uint64_t epoch) {
    size_t index = rota_mix(epoch) % ROTA_COUNT(epochs);
    if (epochs[index].epoch != epoch)
        memset(&epochs[index], 0, sizeof *epochs);
    epochs[index].epoch = epoch;
    return index;
}

static void finish_job(node *self, void *unused) {
    (void)unused;
    if (!self)
        return;
    self->job = NULL;
    member_finish_job(self->member, world.now);
}

static void start_job(void *context, engine_job *job) {
    node *self = context;
    ensure(!self->job);
    self->job = job;
    if (job->count > 0 && strcmp(describe_member(self->member).role, "owner") == 0) {
        uint64_t *owner = &epochs[note_epoch(member_report(self->member)->position.epoch)].life;
        ensure(!*owner || *owner == self->life);
        *owner = self->life;
    }
    schedule(world.now + do_job(self, job), self, finish_job, NULL);
}

static void show(void *context, const frame *shown) {
    node *self = context;
    const rota_frame_info *info = &shown->info;
    uint64_t state = check_frame(shown);
    ensure(world.options.parts == 0 || info->number == world.history[state].number);
    if (info->epoch) {
        ensure(info->epoch > self->shown_epoch ||
               (info->epoch == self->shown_epoch && info->number > self->shown_number));
        size_t index = note_epoch(info->epoch);
        size_t slot = info->number % ROTA_COUNT(epochs->numbers);
        ensure(epochs[index].numbers[slot] != info->number || epochs[index].nodes[slot] == state);
        epochs[index].numbers[slot] = info->number;
        epochs[index].nodes[slot] = state;
        self->shown_epoch = info->epoch;
        self->shown_number = info->number;
    }
    self->longest_gap = rota_max(self->longest_gap, world.now - self->shown_at);
    self->shown_at = world.now;
    self->shown_node = state;
    self->frames++;
}

static void check_answer(const node *self, const request *asked) {
    const placed_call *call = &asked->call;
    if (call->outcome.status != ROTA_OK) {
        world.failed++;
        ensure(call->outcome.status == ROTA_CLOSED ||
               (call->outcome.status == ROTA_FAILED &&
                (asked->input & FAILING_INPUT || world.options.has_failing_parts)));
        return;
    }
    world.answered++;
    world.provisional += call->is_provisional;
    if (call->sets_run_input)
        return;
    uint64_t state = check_frame(&call->reply);
    ensure(world.history[state].input == asked->input);
    if (!call->is_provisional && strcmp(describe_member(self->member).role, "local") != 0)
        world.inputs[asked->input] = (tracked_input){true, state};
}

static void answer(void *context, placed_call *call) {
    request *asked = ROTA_CONTAINER(call, request, call);
    check_answer(context, asked);
    clients[asked->client].is_out = false;
    if (call->outcome.status != ROTA_CLOSED)
        clients[asked->client].input = 0;
    world.calls_out--;
    clear_frame(&call->reply);
    release_blob(call->input);
    free(asked);
}

static void give_state(void *context, blob *state) {
    if (state)
        ((node *)context)->stored_state = value_in(state);
}

static void hand_in(node *origin, request wanted) {
    request *asked = malloc(sizeof *asked);
    ensure(asked);
    *asked = wanted;
    asked->call.input = blob_with(asked->input);
    world.calls_out++;
    member_call(origin->member, &asked->call, world.now);
    after_event(origin);
}

static bool is_up(const node *self) {
    return self->member && self->thaws_at <= world.now;
}

void call_from(node *origin, unsigned client, bool fails) {
    if (!is_up(origin) || (client && clients[client].is_out))
        return;
    if (!client || !clients[client].input) {
        world.inputs = grown(world.inputs, world.input_count, sizeof *world.inputs);
        world.inputs[world.input_count] = (tracked_input){0};
        clients[client].input = world.input_count++ | (fails ? FAILING_INPUT : 0);
        clients[client].sequence++;
    }
    clients[client].is_out = true;
    hand_in(origin, (request){{{{0, client}}, client ? clients[client].sequence : 0},
                              client,
                              clients[client].input});
}

void set_run_input(node *origin) {
    if (is_up(origin))
        hand_in(origin, (request){{.sets_run_input = true}, 0, RUN_INPUT | below(1000)});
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
    member_observe(self->member, &around, world.now);
    self->is_due_to_lead = true;
}

static void listen_for_heartbeats(node *self) {
    for (machine each = 0; each < world.options.machines; each++) {
        const node *other = &world.nodes[each];
        if (other != self && are_linked(self, other) && is_up(other)) {
            self->heard_at[each] = world.now;
            self->hears |= only(each);
        } else if (!other->member || world.now - self->heard_at[each] > SILENCE_NS) {
            self->hears &= ~only(each);
        }
    }
}

static void tick(node *self, void *unused) {
    if (!self)
        return;
    listen_for_heartbeats(self);
    observe(self);
    tend_lease(self);
    if (below(40) == 0)
        member_want_state(self->member, world.now);
    schedule(world.now + TICK_NS / 2 + below(TICK_NS / 2), self, tick, unused);
}

static void wake(node *self, void *unused) {
    (void)unused;
    if (!self || !self->due_at || world.now < self->due_at)
        return;
    self->due_at = 0;
    member_tick(self->member, world.now);
    ensure(!member_due(self->member) || member_due(self->member) > world.now);
}

void after_event(node *self) {
    uint64_t due = member_due(self->member);
    if (due && due != self->due_at)
        schedule(self->due_at = due, self, wake, NULL);
    publish_and_lead(self);
}

void boot(node *self) {
    if (self->member)
        return;
    self->life = ++lives;
    self->engine_state = self->stored_state;
    member_options options = {{self, send, start_job, show, answer, give_state},
                              simulated_program(),
                              simulated_sizes(),
                              blob_with(0),
                              self->life};
    ensure((self->member = create_member(&options, world.now)));
    release_blob(options.run_input);
    schedule(world.now + below(TICK_NS), self, tick, NULL);
}

void crash(node *self) {
    if (!self->member)
        return;
    blob *kept[2];
    close_member(self->member, &kept[0], &kept[1]);
    release_blob(kept[0]);
    release_blob(kept[1]);
    destroy_member(self->member);
    *self = (node){self->number,
                   .cut_from = self->cut_from,
                   .lacks_etcd = self->lacks_etcd,
                   .message_ns = self->message_ns,
                   .part_ns = self->part_ns,
                   .stored_state = self->stored_state};
}
