/* Clients that each keep a session, and what they may be told. Each call must go on from the state
 * of the last that was answered, and a session may be gone only if it was idle for long enough. */
#include "world.h"

typedef struct robot {
    uint64_t id;      /* of its session; 0 if it has none */
    uint64_t tip;     /* the state that it was last answered from */
    uint64_t used_at; /* when that call was made */
    bool is_live;
    size_t calls_out;
    uint64_t last_turn, sequence;
    request unanswered; /* a numbered call that it will make again, if that has an input */
} robot;

static robot robots[ROBOTS];
static session_table tables[MAX_MACHINES];
static uint64_t ids;

session_table *sessions_on(const node *self) {
    return &tables[self->number];
}

void begin_sessions(void) {
    memset(robots, 0, sizeof robots);
    for (machine each = 0; each < world.options.machines; each++)
        open_sessions(&tables[each]);
}

void end_sessions(void) {
    for (machine each = 0; each < world.options.machines; each++)
        clear_sessions(&tables[each]);
}

void abandon_sessions(void) {
    for (robot *each = robots; each < robots + ROBOTS; each++)
        each->id = each->calls_out = each->unanswered.input = 0;
}

bool has_same_sessions(const session_table *a, const session_table *b) {
    const session *each;
    TAILQ_FOREACH(each, &a->all, link) {
        const session *other = find_session(b, &each->id);
        if (!other || value_in(other->state) != value_in(each->state))
            return false;
    }
    return a->count == b->count;
}

static bool may_have_expired(const robot *self) {
    return world.now - self->used_at >= world.options.sessions.idle_ns;
}

void check_live_sessions(const session_table *stored) {
    for (const robot *each = robots; each < robots + ROBOTS; each++) {
        session_id id = session_id_of_number(each->id);
        if (!each->id || !each->is_live || each->unanswered.input)
            continue;
        const session *found = find_session(stored, &id);
        ensure(found ? value_in(found->state) == each->tip : may_have_expired(each));
    }
}

static request request_of(robot *self, unsigned entry, bool starts, bool ends) {
    if (!self->id)
        *self = (robot){++ids, .sequence = self->sequence};
    return (request){{{.entry = simulated_entry(entry),
                       {session_id_of_number(self->id), starts, ends},
                       .streams = entry == ITERATES && below(2)}},
                     .input = new_input(),
                     .robot = self,
                     self->id};
}

static void send_request(node *origin, request asked) {
    asked.robot->calls_out++;
    hand_in(origin, asked);
}

void call_on_session(node *origin, unsigned number, unsigned entry, bool starts, bool ends) {
    robot *self = &robots[number];
    if (!is_up(origin) || origin->is_holding || self->calls_out > 0)
        return;
    if (!self->unanswered.input) {
        request made = request_of(self, entry, starts, ends);
        made.call.input.client = (client_id){{1, number}};
        made.call.input.sequence = ++self->sequence;
        made.input |= world.options.has_failing_parts && below(20) == 0 ? FAILING_INPUT : 0;
        made.made_at = world.now;
        self->unanswered = made;
    }
    send_request(origin, self->unanswered);
}

void burst_on_session(node *origin, unsigned number, unsigned count) {
    robot *self = &robots[number];
    if (!is_up(origin) || origin->is_holding || self->calls_out > 0 || self->unanswered.input)
        return;
    for (uint64_t id = self->id; count > 0 && id && self->id == id; count--) {
        request made = request_of(self, (unsigned)below(ENTRIES), false, false);
        made.call.priority = (int32_t)below(5) - 2;
        made.made_at = world.now;
        send_request(origin, made);
    }
}

void use_any_session(node *origin) {
    unsigned number = (unsigned)below(ROBOTS);
    bool is_live = robots[number].id && robots[number].is_live;
    if (is_live && below(6) == 0)
        burst_on_session(origin, number, 2 + (unsigned)below(4));
    else
        call_on_session(origin, number, (unsigned)below(ENTRIES),
                        is_live ? below(30) == 0 : below(4) > 0, below(12) == 0);
}

static void check_success(robot *self, const request *asked) {
    const placed_input *given = &asked->call.input;
    uint64_t state = check_frame(&asked->call.reply);
    uint64_t before = given->entry->writes_state ? world.history[state].parent : state;
    ensure(!given->entry->writes_state || world.history[state].input == asked->input);
    check_stream(asked, before);
    ensure(given->session.starts ? before == 0
                                 : !world.has_one_line || (self->is_live && before == self->tip));
    self->tip = state;
    self->used_at = asked->made_at;
    self->is_live = !given->session.ends;
    world.answered++;
}

static void check_refusal(robot *self, const request *asked) {
    rota_status status = asked->call.outcome.status;
    bool starts = asked->call.input.session.starts;
    world.failed++;
    if (status == ROTA_INVALID) {
        ensure(!world.has_one_line || (!starts && (!self->is_live || may_have_expired(self))));
        world.expired += self->is_live;
        self->is_live = false;
    } else if (status == ROTA_FULL) {
        ensure(starts && (!world.has_one_line || !self->is_live || may_have_expired(self)));
        world.crowded_out++;
        self->is_live = false;
    } else {
        ensure(status == ROTA_FAILED && asked->input & FAILING_INPUT);
    }
}

/* A call with no number that may have been applied leaves its session's state unknown. */
void check_session_answer(const request *asked) {
    robot *self = asked->robot;
    rota_status status = asked->call.outcome.status;
    if (self->id != asked->session)
        return;
    self->calls_out--;
    if (status == ROTA_CLOSED || status == ROTA_CANCELLED) {
        world.failed++;
        if (!self->unanswered.input)
            self->id = self->calls_out = 0;
        return;
    }
    self->unanswered.input = 0;
    ensure((asked->input & ~FAILING_INPUT) > self->last_turn);
    self->last_turn = asked->input & ~FAILING_INPUT;
    if (status == ROTA_OK)
        check_success(self, asked);
    else
        check_refusal(self, asked);
}
