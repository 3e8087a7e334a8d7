#include "service/counting.h"

#include "base/checked.h"
#include "service/request.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

const double latency_bounds[LATENCY_BUCKETS] = {0.000025, 0.00005, 0.0001, 0.00025, 0.0005, 0.001,
                                                0.0025,   0.005,   0.01,   0.025,   0.05,   0.1,
                                                0.25,     0.5,     1,      2.5,     10,     60};

model_counts *find_counts(const model *self, const char *name) {
    model_counts *each = self->counts;
    while (each && strcmp(each->name, name) != 0)
        each = each->next;
    return each;
}

model_counts *make_counts(model *self, const char *name) {
    model_counts *found = find_counts(self, name);
    if (found || !(found = calloc(1, sizeof *found + strlen(name) + 1)))
        return found;
    memcpy(found->name, name, strlen(name) + 1);
    found->next = self->counts;
    return self->counts = found;
}

void free_counts(model *self) {
    for (model_counts *each; (each = self->counts); free(each)) {
        self->counts = each->next;
        free(each->batches);
    }
}

static void add_histogram(histogram *sum, const histogram *more) {
    for (size_t i = 0; i <= LATENCY_BUCKETS; i++)
        sum->buckets[i] += more->buckets[i];
    sum->sum_ns += more->sum_ns;
}

static void add_counters(counters *sum, const counters *more) {
    sum->succeeded += more->succeeded;
    sum->failed += more->failed;
    sum->rejected += more->rejected;
    sum->cancelled += more->cancelled;
    sum->rows += more->rows;
    sum->steps += more->steps;
    sum->decode_ns += more->decode_ns;
    sum->encode_ns += more->encode_ns;
    sum->failure_ns += more->failure_ns;
    sum->last_ms = rota_max(sum->last_ms, more->last_ms);
    add_histogram(&sum->latency, &more->latency);
    add_histogram(&sum->queue, &more->queue);
    add_histogram(&sum->compute, &more->compute);
}

counters get_counters(const model *self, const char *name) {
    counters sum = {0};
    for (const model_counts *each = self->counts; each; each = each->next)
        if (!name || strcmp(each->name, name) == 0)
            add_counters(&sum, &each->counters);
    return sum;
}

/* Null for a size that is not listed, or if memory has run out. */
static batch_counters *batch_of(model_counts *self, size_t rows) {
    if (rows == 0 || rows > MAX_LISTED_BATCH)
        return NULL;
    if (rows >= self->batch_room) {
        size_t room = rota_min(2 * rows, MAX_LISTED_BATCH) + 1;
        batch_counters *grown = realloc(self->batches, room * sizeof *grown);
        if (!grown)
            return NULL;
        memset(grown + self->batch_room, 0, (room - self->batch_room) * sizeof *grown);
        self->batches = grown;
        self->batch_room = room;
    }
    return &self->batches[rows];
}

/* Rows that share a step are charged for it once. */
void note_step(rota_step_meter *meter, const rota_metered_step *step) {
    request *self = ROTA_CONTAINER(meter, request, call.meter);
    request_times *times = &self->times;
    uint64_t began = rota_max(step->began, times->decoded);
    uint64_t ended = rota_max(step->ended, began);
    if (!times->first_step) {
        times->first_step = began;
        times->first_rows = step->rows;
    }
    if (ended > times->last_step_end) {
        times->compute_ns += ended - rota_max(began, times->last_step_end);
        times->last_step_end = ended;
        times->last_rows = step->rows;
    }
    if (!step->is_first)
        return;
    self->counts->counters.steps++;
    batch_counters *batch = batch_of(self->counts, step->rows);
    if (batch) {
        batch->steps++;
        batch->compute_ns += ended - began;
    }
}

static void observe(histogram *self, uint64_t nanoseconds) {
    size_t bucket = 0;
    for (double seconds = (double)nanoseconds * 1e-9;
         bucket < LATENCY_BUCKETS && seconds > latency_bounds[bucket];)
        bucket++;
    self->buckets[bucket]++;
    self->sum_ns += nanoseconds;
}

static uint64_t take(uint64_t *left, uint64_t wanted) {
    uint64_t taken = rota_min(*left, wanted);
    *left -= taken;
    return taken;
}

/* The parts never pass the whole, though a worker may lie, and a stream is encoded during its later
 * steps. A repeat that was answered from its receipt has had no step. */
static void count_success(const request *self, uint64_t elapsed) {
    const request_times *times = &self->times;
    counters *into = &self->counts->counters;
    uint64_t left = elapsed;
    uint64_t decode = take(&left, times->decoded - times->decoding);
    into->succeeded++;
    into->rows += self->call.rows;
    observe(&into->latency, elapsed);
    observe(&into->queue,
            take(&left, times->first_step ? times->first_step - times->arrived - decode : 0));
    observe(&into->compute, take(&left, times->compute_ns));
    uint64_t encode = take(&left, times->encode_ns);
    into->decode_ns += decode;
    into->encode_ns += encode;
    batch_counters *batch = batch_of(self->counts, times->first_rows);
    if (batch)
        batch->decode_ns += decode;
    if ((batch = batch_of(self->counts, times->last_rows)))
        batch->encode_ns += encode;
}

/* To a client, a disk that fails is just one more way to be unavailable. */
static failure_cause find_cause(const model *of, rota_status status) {
    journal *disk = of->deployment ? of->deployment->journal : NULL;
    bool is_storage = has_storage_fault(of) || (disk && journal_has_fault(disk));
    return status == ROTA_CLOSED && is_storage && of->admission != REFUSES ? CAUSE_STORAGE
                                                                           : cause_of(status);
}

void count_request(const request *self, const rota_error *outcome, bool has_gone) {
    model *of = self->model;
    if (outcome->status != ROTA_OK && self->kind != GET_LATEST_RUN)
        note_failed_request(of, self->counts ? self->counts->name : of->name,
                            find_cause(of, outcome->status), outcome->message);
    if (!self->counts || (self->kind != INFER && self->kind != STREAM))
        return;
    counters *into = &self->counts->counters;
    uint64_t elapsed = (self->times.ended ? self->times.ended : rota_now()) - self->times.arrived;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    into->last_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
    if (outcome->status == ROTA_OK) {
        count_success(self, elapsed);
        return;
    }
    ++*(has_gone                       ? &into->cancelled
        : outcome->status == ROTA_FULL ? &into->rejected
                                       : &into->failed);
    into->failure_ns += elapsed;
}
