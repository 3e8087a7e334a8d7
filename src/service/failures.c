#include "service/failures.h"

#include "base/text.h"
#include "formats/contents.h"
#include "service/log.h"
#include "service/service.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

static const struct {
    const char *name;
    bool may_quote; /* a client, or a kernel, which sees clients' inputs and state */
} causes[CAUSE_COUNT] = {
    [CAUSE_BAD_REQUEST] = {"bad_request", true},
    [CAUSE_NOT_FOUND] = {"not_found", true},
    [CAUSE_DENIED] = {"denied", true},
    [CAUSE_TOO_LARGE] = {"too_large"},
    [CAUSE_QUEUE_FULL] = {"queue_full"},
    [CAUSE_TIMEOUT] = {"timeout"},
    [CAUSE_CANCELLED] = {"cancelled"},
    [CAUSE_KERNEL_ERROR] = {"kernel_error", true},
    [CAUSE_CRASH] = {"crash"},
    [CAUSE_NOT_READY] = {"not_ready"},
    [CAUSE_STORAGE] = {"storage"},
    [CAUSE_OUT_OF_MEMORY] = {"out_of_memory"},
    [CAUSE_INTERNAL] = {"internal", true},
};

const char *cause_name(failure_cause cause) {
    return causes[cause].name;
}

failure_cause cause_of(rota_status status) {
    switch (status) {
    case ROTA_INVALID:
    case ROTA_BAD_PROGRAM:
    case ROTA_UNSUPPORTED:
    case ROTA_LIMIT:
        return CAUSE_BAD_REQUEST;
    case ROTA_NOT_FOUND:
        return CAUSE_NOT_FOUND;
    case ROTA_FULL:
        return CAUSE_QUEUE_FULL;
    case ROTA_EXPIRED:
        return CAUSE_TIMEOUT;
    case ROTA_CANCELLED:
        return CAUSE_CANCELLED;
    case ROTA_FAILED:
        return CAUSE_KERNEL_ERROR;
    case ROTA_CRASHED:
        return CAUSE_CRASH;
    case ROTA_BUSY:
    case ROTA_CLOSED:
        return CAUSE_NOT_READY;
    case ROTA_NO_MEMORY:
        return CAUSE_OUT_OF_MEMORY;
    default:
        return CAUSE_INTERNAL;
    }
}

static bool is_repeat(const kept_failure *of, const kept_failure *given) {
    return of->cause == given->cause && strcmp(of->model, given->model) == 0 &&
           of->is_run == given->is_run && strcmp(of->message, given->message) == 0;
}

/* The oldest of the cause that has most, so that a flood whose messages differ spares the rest. */
static kept_failure *choose_to_drop(failure_list *self) {
    size_t shares[CAUSE_COUNT] = {0};
    for (size_t i = 0; i < KEPT_FAILURES; i++)
        shares[self->kept[i].cause]++;
    kept_failure *chosen = self->kept;
    for (kept_failure *each = self->kept; each < self->kept + KEPT_FAILURES; each++)
        if (shares[each->cause] != shares[chosen->cause]
                ? shares[each->cause] > shares[chosen->cause]
                : each->order < chosen->order)
            chosen = each;
    return chosen;
}

static kept_failure *keep(failure_list *self, const kept_failure *given) {
    for (kept_failure *each = self->kept; each < self->kept + self->kept_count; each++)
        if (is_repeat(each, given))
            return each;
    kept_failure *place =
        self->kept_count < KEPT_FAILURES ? &self->kept[self->kept_count++] : choose_to_drop(self);
    *place = *given;
    return place;
}

void copy_without_session_id(char *into, size_t room, const char *message) {
    const char *rest = after_session_id(message);
    snprintf(into, room, "%s%s", rest ? "a session" : "", rest ? rest : message);
}

/* Whose list a failure goes to, and what the log calls it. */
typedef struct failure_source {
    failure_list *list;
    const char *event, *program;
    const char *model;
    bool is_run;
} failure_source;

static bool log_failure(const failure_source *from, const kept_failure *given) {
    const log_field fields[] = {{"program", from->program},
                                {"model", strcmp(from->model, from->program) ? from->model : NULL},
                                {"cause", cause_name(given->cause)},
                                {"text", given->message},
                                {0}};
    return log_if_room(from->event, fields);
}

static void add_failure(const failure_source *from, failure_cause cause, const char *message) {
    failure_list *self = from->list;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    kept_failure given = {cause, from->model, from->is_run,
                          .first_time = (double)now.tv_sec + (double)now.tv_nsec / 1e9};
    copy_without_session_id(given.message, sizeof given.message, message);
    rota_copy_foreign_text(given.message, sizeof given.message, given.message);
    pthread_mutex_lock(&self->lock);
    self->counts[cause]++;
    kept_failure *kept = keep(self, &given);
    kept->count++;
    kept->order = ++self->total;
    kept->time = given.first_time;
    bool logs = !kept->is_logged && self->logged[cause] < LOGGED_FAILURES;
    kept->is_logged |= logs;
    self->logged[cause] += logs;
    self->omitted[cause] += !logs;
    pthread_mutex_unlock(&self->lock);
    if (!logs || log_failure(from, &given))
        return;
    pthread_mutex_lock(&self->lock);
    self->omitted[cause]++;
    pthread_mutex_unlock(&self->lock);
}

void note_failed_request(model *of, const char *name, failure_cause cause, const char *message) {
    add_failure(&(failure_source){&of->failures, "request-failed", of->name, name}, cause, message);
}

void note_refusal(service *in, failure_cause cause, const char *message) {
    add_failure(&(failure_source){&in->refusals, "refused", "", ""}, cause, message);
}

void note_failed_run(void *of, const rota_error *outcome) {
    model *self = of;
    add_failure(&(failure_source){&self->failures, "run-failed", self->name, self->name, true},
                cause_of(outcome->status), outcome->message);
}

void end_log_period(failure_list *self, const char *program) {
    uint64_t omitted[CAUSE_COUNT];
    pthread_mutex_lock(&self->lock);
    memcpy(omitted, self->omitted, sizeof omitted);
    memset(self->logged, 0, sizeof self->logged);
    for (size_t i = 0; i < self->kept_count; i++)
        self->kept[i].is_logged = false;
    pthread_mutex_unlock(&self->lock);
    char text[CAUSE_COUNT * 40];
    size_t used = 0;
    for (failure_cause each = 0; each < CAUSE_COUNT; each++)
        if (omitted[each] > 0)
            used += (size_t)snprintf(text + used, sizeof text - used, "%s%" PRIu64 " %s",
                                     used ? ", " : "", omitted[each], cause_name(each));
    if (used == 0 ||
        !log_if_room("failures-omitted", (log_field[]){{"program", program}, {"text", text}, {0}}))
        return;
    pthread_mutex_lock(&self->lock);
    for (failure_cause each = 0; each < CAUSE_COUNT; each++)
        self->omitted[each] -= omitted[each];
    pthread_mutex_unlock(&self->lock);
}

void end_log_periods(service *in) {
    end_log_period(&in->refusals, NULL);
    model *each;
    TAILQ_FOREACH(each, &in->models, link) {
        end_log_period(&each->failures, each->name);
    }
}

static json_t *describe_failure(const kept_failure *self, disclosure shown) {
    bool is_shown = shown == ALL_MESSAGES || (shown == OWN_WORDS && !causes[self->cause].may_quote);
    return json_pack("{sf sf sI so? ss ss? sb}", "time", self->time, "first_time", self->first_time,
                     "count", (json_int_t)self->count, "model",
                     *self->model ? json_text(self->model) : NULL, "cause", cause_name(self->cause),
                     "message", is_shown ? self->message : NULL, "run", self->is_run);
}

static const kept_failure *latest_before(const failure_list *self, uint64_t order) {
    const kept_failure *latest = NULL;
    for (const kept_failure *each = self->kept; each < self->kept + self->kept_count; each++)
        if (each->order < order && (!latest || each->order > latest->order))
            latest = each;
    return latest;
}

json_t *describe_failures(failure_list *self, size_t most, disclosure shown) {
    json_t *counts = json_object(), *recent = json_array();
    pthread_mutex_lock(&self->lock);
    uint64_t total = self->total;
    for (failure_cause each = 0; each < CAUSE_COUNT; each++)
        if (self->counts[each] > 0)
            json_object_set_new(counts, cause_name(each),
                                json_integer((json_int_t)self->counts[each]));
    for (const kept_failure *each = latest_before(self, UINT64_MAX); each && most-- > 0;
         each = latest_before(self, each->order))
        json_array_append_new(recent, describe_failure(each, shown));
    pthread_mutex_unlock(&self->lock);
    return json_pack("{sI so so}", "total", (json_int_t)total, "causes", counts, "recent", recent);
}
