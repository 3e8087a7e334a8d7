/* What a user asks of the fleet, from any member: it is written to etcd, and then waited for. */
#include "fleet/fleet_state.h"
#include "fleet/records.h"
#include "placement/reports.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ORDERS 64
#define LOOKING_NS MILLISECONDS(1000)  /* for etcd, and for news of a program just loaded */
#define SETTLING_NS MILLISECONDS(2000) /* for the slowest member to get the state */
#define ORDER_NS MILLISECONDS(120000)

struct order {
    inbox_item item;
    TAILQ_ENTRY(order) link;
    fleet *fleet;
    order_callback *on_end;
    void *context;
    bool is_writing;
    uint64_t placed_era; /* of the plan that it met, if that was placed */
    uint64_t began_at, answered_at, revision;
    rota_error outcome;
    json_t *description;

    char name[MAX_PROGRAM_NAME + 1]; /* empty to forget a machine */
    wish wanted;                     /* its mode, or all of an upgrade */
    uint64_t *written;               /* or null */
    char base[HASH_ROOM];            /* of an upgrade, or empty */
    char from[MAX_MACHINE_NAME + 2];
    char text[];
};

/* This machine's own report may not have come back from etcd yet. */
static const offer *offer_of(const placement *about, machine number) {
    const report *said = number < MAX_MACHINES ? about->reports[number] : NULL;
    if (number == about->fleet->self)
        said = about->hosted ? replica_report(about->hosted->replica) : NULL;
    return said && said->is_ready ? &said->program : NULL;
}

static rota_status read_target(const order *self, wish *into, rota_error *error) {
    const machine_names *names = &self->fleet->names;
    if (self->wanted.mode > into->program.place)
        return rota_fail(error, ROTA_INVALID,
                         "\"%s\" can be pinned but not split: only a frames program that is made "
                         "with the place \"split\" can",
                         self->name);
    if (self->wanted.mode == ROTA_PLACE_SPLIT)
        return parse_spec(self->text, names, into->program.part_count, &into->spec, error);
    into->spec = (spec){LISTED, 1};
    return find_machine(names, self->text, into->spec.machines, error);
}

static rota_status fail_unknown(const order *self, rota_error *error) {
    return rota_fail(error, ROTA_NOT_FOUND,
                     "no member runs a program named \"%s\" that can be placed", self->name);
}

/* One that has taken calls, or else this machine, or any. */
static machine choose_donor(const placement *about) {
    const fleet *in = about->fleet;
    machine donor = offer_of(about, in->self) ? in->self : NO_MACHINE;
    EACH_MACHINE (each, in->present)
        if (offer_of(about, each) &&
            (donor == NO_MACHINE || (about->reports[each] && about->reports[each]->has_own_calls)))
            donor = each;
    return donor;
}

/* The new owner's copy is the one to go on with, if it has one. */
static rota_status make_wish_from_local(const order *self, const placement *about, wish *made,
                                        rota_error *error) {
    if ((made->donor = choose_donor(about)) == NO_MACHINE)
        return fail_unknown(self, error);
    made->program = *offer_of(about, made->donor);
    ROTA_TRY(read_target(self, made, error));
    machine owner =
        made->spec.count ? made->spec.machines[0] : first_machine(about->fleet->present);
    if (!offer_of(about, owner))
        return ROTA_OK;
    made->donor = owner;
    made->program = *offer_of(about, owner);
    return read_target(self, made, error);
}

static rota_status make_forced_wish(const order *self, const placement *about, wish *made,
                                    rota_error *error) {
    ROTA_TRY(find_machine(&about->fleet->names, self->from, &made->donor, error));
    if (!offer_of(about, made->donor))
        return rota_fail(error, ROTA_CLOSED, "%s runs no copy of \"%s\" to go on from",
                         about->fleet->names.of[made->donor], self->name);
    made->program = *offer_of(about, made->donor);
    made->is_forced = true;
    return made->mode == ROTA_PLACE_LOCAL ? ROTA_OK : read_target(self, made, error);
}

static rota_status make_wish(const order *self, wish *made, rota_error *error) {
    const fleet *in = self->fleet;
    const placement *about = find_placement(in, self->name);
    *made = self->wanted;
    made->donor = in->self;
    if (!about)
        return fail_unknown(self, error);
    if (*self->from)
        return make_forced_wish(self, about, made, error);
    if (made->mode == ROTA_PLACE_LOCAL) /* as an upgrade's is */
        return ROTA_OK;
    fleet_view view = view_of(about);
    if (is_local(&about->plan) || !able_machines(&view, planned_program(&about->plan)))
        return make_wish_from_local(self, about, made, error);
    made->program = *planned_program(&about->plan);
    ROTA_TRY(read_target(self, made, error));
    made->donor = made->spec.count ? made->spec.machines[0] : in->self;
    return ROTA_OK;
}

/* The next machine to get its number would be taken for it. */
static rota_status check_is_unnamed(const fleet *in, machine number, rota_error *error) {
    const placement *each;
    TAILQ_FOREACH(each, &in->placements, link) {
        const spec *named = &each->plan.wish.spec;
        if (is_among(number,
                     machines_in(named->machines, named->count) | each->plan.layout.members))
            return rota_fail(error, ROTA_INVALID,
                             "the placement of \"%s\" names %s: place that elsewhere first",
                             each->name, in->names.of[number]);
    }
    return ROTA_OK;
}

static void note_written(void *context, uint64_t revision, const rota_error *outcome) {
    order *self = context;
    self->is_writing = false;
    self->revision = revision;
    if (self->written && outcome->status == ROTA_OK)
        *self->written = revision;
    self->fleet->has_news = true;
    if (outcome->status == ROTA_BUSY)
        rota_error_set(&self->outcome, ROTA_BUSY, "another order came first: try again");
    else if (outcome->status != ROTA_OK)
        rota_error_set(&self->outcome, ROTA_CLOSED, "etcd may or may not have taken the order: %s",
                       outcome->message);
}

/* A version that was made from an older one would undo what has changed since. */
static rota_status check_base(const order *self, const placement *about, rota_error *error) {
    if (has_open_upgrade(about) || strcmp(planned_program(&about->plan)->hash, self->base) != 0)
        return rota_fail(error, ROTA_BUSY, "another change of \"%s\" came first: try again",
                         self->name);
    return ROTA_OK;
}

static rota_status write_order(order *self, rota_error *error) {
    const fleet *in = self->fleet;
    if (!in->is_current)
        return rota_fail(error, ROTA_CLOSED, "this machine is not in touch with etcd: %s",
                         in->trouble.message);
    char key[MAX_PROGRAM_NAME + 32];
    record_write wanted = {key, NULL, ANY_REVISION, false, note_written, self};
    if (*self->name) {
        wish made;
        ROTA_TRY(make_wish(self, &made, error));
        const placement *about = find_placement(in, self->name);
        if (*self->base) {
            ROTA_TRY(check_base(self, about, error));
            wanted.expected = about->wish.id;
        }
        const plan *met = &about->plan;
        self->placed_era = is_local(met) ? 0 : met->era;
        snprintf(key, sizeof key, "wishes/%s", self->name);
        if (!(wanted.value = write_wish(&made)))
            return rota_fail_memory(error);
    } else {
        machine number;
        ROTA_TRY(find_machine(&in->names, self->text, &number, error));
        if (is_among(number, in->present))
            return rota_fail(error, ROTA_INVALID,
                             "%s is a member at present: stop its server first",
                             in->names.of[number]);
        ROTA_TRY(check_is_unnamed(in, number, error));
        snprintf(key, sizeof key, "machines/%s", in->names.of[number]);
    }
    ROTA_TRY(registry_write(in->registry, wanted, error));
    self->is_writing = true;
    return ROTA_OK;
}

static bool have_all_arrived(const placement *about) {
    const plan *now = &about->plan;
    machine_set awaited = is_local(now) ? about->fleet->present : now->layout.members;
    EACH_MACHINE (each, awaited)
        if (about->reports[each] &&
            (is_local(now) ? !about->reports[each]->runs_locally && about->reports[each]->is_ready
                           : about->reports[each]->position.epoch != now->epoch))
            return false;
    fleet_view view = view_of(about);
    return now->phase == RUNNING && (is_local(now) || !has_newcomer(&view));
}

static bool are_some_fetching(const placement *about) {
    fleet_view view = view_of(about);
    return !is_local(&about->plan) && preparing_machines(&view, planned_program(&about->plan));
}

static json_t *describe_outcome(const order *self, const placement *about) {
    json_t *description = fleet_describe(self->fleet, self->name);
    if (*self->from && self->placed_era == about->plan.era)
        json_object_set_new(description, "note",
                            json_string("the fleet had the state already, so --from was not used"));
    return description;
}

/* Returns whether the wish has come to an end. */
static bool look_at_plan(order *self) {
    const fleet *in = self->fleet;
    const placement *about = find_placement(in, self->name);
    self->revision = self->written ? *self->written : self->revision;
    /* The later one cannot be answered while this upgrade's job holds the program. */
    bool is_passed_over = about && self->wanted.is_upgrade && about->wish.id > self->revision &&
                          about->plan.answered < self->revision &&
                          about->plan.trying.id != self->revision;
    if (is_passed_over)
        return rota_fail(&self->outcome, ROTA_BUSY, "a later order has taken this one's place");
    if (!about || about->plan.answered < self->revision)
        return false;
    bool is_early = about->plan.wish.id == self->revision && are_some_fetching(about) &&
                    in->now - self->began_at < NAMED_FETCH_NS;
    if (!self->answered_at || is_early)
        self->answered_at = in->now;
    if ((is_early || !have_all_arrived(about)) && in->now - self->answered_at < SETTLING_NS &&
        about->plan.answered == self->revision)
        return false;
    if (about->plan.wish.id == self->revision)
        self->description = describe_outcome(self, about);
    else if (about->plan.answered == self->revision)
        rota_error_set(&self->outcome, ROTA_BUSY, "the %s stays as it was, since %s",
                       self->wanted.is_upgrade ? "program" : "placement", about->plan.refusal);
    else
        rota_error_set(&self->outcome, ROTA_BUSY, "a later order has taken this one's place");
    return true;
}

static bool has_ended(order *self) {
    fleet *in = self->fleet;
    uint64_t age = in->now - self->began_at;
    if (self->is_writing)
        return false;
    if (self->outcome.status == ROTA_OK && (in->is_leaving || age >= ORDER_NS))
        rota_error_set(&self->outcome, ROTA_CLOSED, "%s, and the change may yet happen",
                       in->is_leaving ? "the server is shutting down" : "two minutes have passed");
    if (self->outcome.status != ROTA_OK)
        return true;
    if (self->revision && *self->name)
        return look_at_plan(self);
    if (self->revision) {
        if (find_machine(&in->names, self->text, &(machine){0}, NULL) == ROTA_OK &&
            age < LOOKING_NS)
            return false;
        self->description = fleet_describe(in, NULL);
        return true;
    }
    rota_error refusal;
    rota_status status = write_order(self, &refusal);
    if (status == ROTA_OK ||
        ((status == ROTA_NOT_FOUND || status == ROTA_CLOSED) && age < LOOKING_NS))
        return false;
    self->outcome = refusal;
    return true;
}

static void come_back(inbox_item *opened) {
    order *self = ROTA_CONTAINER(opened, order, item);
    self->on_end(self->context, &self->outcome, self->description);
    json_decref(self->description);
    free(self);
}

void tend_orders(fleet *self) {
    for (order *each = TAILQ_FIRST(&self->orders), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (!has_ended(each))
            continue;
        TAILQ_REMOVE(&self->orders, each, link);
        self->order_count--;
        inbox_post(self->host.box, &each->item, come_back);
    }
}

static void arrive(inbox_item *opened) {
    order *self = ROTA_CONTAINER(opened, order, item);
    fleet *in = self->fleet;
    self->began_at = in->now = rota_now();
    if (in->order_count++ >= MAX_ORDERS)
        rota_error_set(&self->outcome, ROTA_FULL, "%d orders are under way already", MAX_ORDERS);
    TAILQ_INSERT_TAIL(&in->orders, self, link);
}

static rota_status send_order(order wanted, const char *name, const char *text, rota_error *error) {
    order *self = malloc(sizeof *self + strlen(text) + 1);
    if (!self)
        return rota_fail_memory(error);
    *self = wanted;
    snprintf(self->name, sizeof self->name, "%s", name);
    memcpy(self->text, text, strlen(text) + 1);
    inbox_post(&self->fleet->box, &self->item, arrive);
    return ROTA_OK;
}

rota_status fleet_place(fleet *self, const char *name, const char *mode, const char *spec_text,
                        const char *from, order_callback *on_end, void *context,
                        rota_error *error) {
    order made = {.fleet = self, on_end, context};
    if (!read_mode(mode, &made.wanted.mode))
        return rota_fail(error, ROTA_INVALID, "the mode must be local, pin or split, not \"%.40s\"",
                         mode);
    if (made.wanted.mode == ROTA_PLACE_LOCAL && *spec_text)
        return rota_fail(error, ROTA_INVALID, "local takes no machines");
    if (made.wanted.mode == ROTA_PLACE_PIN && !*spec_text)
        return rota_fail(error, ROTA_INVALID, "pin needs a machine's number or name");
    snprintf(made.from, sizeof made.from, "%s", from); /* one that is cut short is no name either */
    return send_order(made, name, spec_text, error);
}

rota_status order_upgrade(fleet *self, const char *name, const wish *wanted, const char *base,
                          uint64_t *revision, order_callback *on_end, void *context,
                          rota_error *error) {
    order made = {.fleet = self, on_end, context, .wanted = *wanted, revision};
    snprintf(made.base, sizeof made.base, "%s", base ? base : "");
    return send_order(made, name, "", error);
}

rota_status fleet_forget_machine(fleet *self, const char *machine_text, order_callback *on_end,
                                 void *context, rota_error *error) {
    return send_order((order){.fleet = self, on_end, context}, "", machine_text, error);
}
