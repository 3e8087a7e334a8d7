/* One program's records in etcd, as a list: the plan, the wish, and each machine's report. Those
 * that are accepted are written back the same, and are then acted on by a leader and by replicas.
 */
#include "fleet/records.h"
#include "fleet/registry/etcd_json.h"
#include "placement/leader.h"
#include "placement/provenance.h"
#include "placement/quorum.h"
#include "rig/replicas.h"

#define MACHINES 3

enum {
    PLAN_REVISION = 20,
    WISH_REVISION = 10
};

typedef struct records {
    plan plan;
    wish wish;
    report reports[MACHINES];
    size_t report_count;
} records;

static bool read_records(json_t *list, records *read) {
    bool is_sound = read_plan(json_array_get(list, 0), PLAN_REVISION, &read->plan) &&
                    read_wish(json_array_get(list, 1), WISH_REVISION, &read->wish);
    read->report_count = is_sound ? rota_min(json_array_size(list) - 2, MACHINES) : 0;
    for (size_t i = 0; i < read->report_count; i++)
        is_sound &= read_report(json_array_get(list, 2 + i), &read->reports[i]);
    return is_sound;
}

static json_t *write_records(const records *self) {
    json_t *list = json_pack("[oo]", write_plan(&self->plan), write_wish(&self->wish));
    for (size_t i = 0; i < self->report_count; i++)
        ensure(json_array_append_new(list, write_report(&self->reports[i])) == 0);
    ensure(list);
    return list;
}

static void check_round_trip(const records *self) {
    records again;
    json_t *first = write_records(self);
    ensure(read_records(first, &again));
    json_t *second = write_records(&again);
    ensure(json_equal(first, second));
    json_decref(first);
    json_decref(second);
}

static bool lead(records *self, leader_clock *clock, uint64_t now) {
    static const machine_names names = {{"a", "b", "c"}};
    fleet_view view = {&self->plan, &self->wish, only(MACHINES) - 1, .hears = only(MACHINES) - 1,
                       &names};
    for (size_t i = 0; i < self->report_count; i++)
        view.reports[i] = &self->reports[i];
    list_machines(&view, awaited_holders(&view));
    for (machine each = 0; each < MACHINES; each++)
        ensure(*why_left_out(&view, each));
    plan next;
    if (!decide(&view, clock, now, &next))
        return false;
    self->plan = next;
    return true;
}

/* Replicas take the plan for the outcome of a stop that they obeyed. */
static void follow(const plan *given) {
    for (machine each = 0; each < 2; each++) {
        host self;
        open_host(&self, each, each ? 4 : 0, false);
        plan stop = *given;
        stop.phase = STOPPING;
        stop.serial = given->epoch;
        stop.epoch = 0;
        if (!is_possible_plan(&stop))
            stop = *given;
        show_plan(&self, &stop);
        show_plan(&self, given);
        make_call(&self);
        work(&self, TICK_NS);
        close_host(&self);
    }
}

static void check_base64(const uint8_t *data, size_t size) {
    char *text = as_text(data, size);
    size_t decoded_size = 0;
    char *decoded = from_base64(text, &decoded_size);
    ensure(!decoded || decoded_size <= size);
    free(decoded);
    free(text);
    text = to_base64((const char *)data, size);
    decoded = from_base64(text, &decoded_size);
    ensure(decoded && decoded_size == size && memcmp(decoded, data, size) == 0);
    free(decoded);
    free(text);
}

static void check_provenance(const uint8_t *data, size_t size) {
    provenance read;
    if (read_provenance(&(blob){.data = (char *)data, size}, &read, NULL) != ROTA_OK)
        return;
    blob *again = write_provenance(&read);
    ensure(again && again->size == size && memcmp(again->data, data, size) == 0);
    release_blob(again);
    accepted_count++;
    follow(&read.plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_base64(data, size);
    check_provenance(data, size);
    json_t *list = json_loadb((const char *)data, size, 0, NULL);
    records read;
    bool is_sound = read_records(list, &read);
    json_decref(list);
    if (!is_sound)
        return 0;
    accepted_count++;
    check_round_trip(&read);
    follow(&read.plan);
    leader_clock clock = {0};
    for (uint64_t turn = 1; turn <= 4; turn++)
        if (lead(&read, &clock, turn * turn * MILLISECONDS(5000)))
            check_round_trip(&read);
    return 0;
}

static void add_records(const records *self) {
    json_t *list = write_records(self);
    char *text = json_dumps(list, JSON_COMPACT);
    add_seed((rota_bytes){text, strlen(text)});
    free(text);
    json_decref(list);
}

/* Each plan that a leader makes of the wish is a seed. */
static void add_change(records *self, wish wanted) {
    self->wish = wanted;
    self->plan.answered = 0;
    leader_clock clock = {0};
    do {
        self->plan.serial = rota_max(self->plan.serial, PLAN_REVISION);
        for (machine each = 0; each < MACHINES; each++)
            self->reports[each] =
                (report){wanted.program, true, .hears = (only(MACHINES) - 1) & ~only(each),
                         .stopped = self->plan.serial, .position = {self->plan.epoch, 7}};
        add_records(self);
    } while (lead(self, &clock, MILLISECONDS(1000)));
    ensure(self->plan.answered == wanted.id && !*self->plan.refusal);
}

void make_seeds(void) {
    records self = {.report_count = MACHINES};
    offer frames = offer_with(4);
    add_change(&self, (wish){WISH_REVISION, ROTA_PLACE_SPLIT, {PER_PART, 4, {1, 1, 0, 2}}, frames});
    add_change(&self, (wish){WISH_REVISION, ROTA_PLACE_SPLIT, {MEASURED}, frames});
    add_change(&self, (wish){WISH_REVISION, ROTA_PLACE_LOCAL, .program = frames});
    add_change(&self, (wish){WISH_REVISION, ROTA_PLACE_PIN, {LISTED, 1, {1}}, offer_with(0), 2});
    blob *stored = write_provenance(&(provenance){.plan = self.plan});
    add_seed((rota_bytes){stored->data, stored->size});
    release_blob(stored);
    for (machine each = 0; each < MACHINES; each++) {
        self.reports[each].remembered = self.plan;
        self.reports[each].number = each;
    }
    self.plan = (plan){0};
    add_records(&self);
}
