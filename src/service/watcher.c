#include "service/watcher.h"

#include "base/checked.h"
#include "base/thread.h"
#include "formats/contents.h"
#include "formats/reserve.h"
#include "service/actions.h"
#include "service/log.h"
#include "service/service.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_POLLS_BETWEEN_TRIES = 256
};

/* A name that a listing has had. */
typedef struct watched {
    TAILQ_ENTRY(watched) link;
    json_int_t seen, tried; /* stamps: of the last poll, and of the last load */
    json_int_t rank;        /* of the source that was tried, or UNNUMBERED */
    bool is_busy;

    rota_error failure;   /* of that load */
    digest refused, kept; /* its file, and the one that served on */
    unsigned delay, wait; /* in polls, if the cause may pass */
    char name[];
} watched;

typedef struct waiter {
    STAILQ_ENTRY(waiter) link;
    listing_callback *then;
    void *context;
} waiter;

STAILQ_HEAD(waiter_list, waiter);

typedef struct watcher {
    service *service;
    listing latest;
    TAILQ_HEAD(, watched) names;
    struct event *timer;
    bool wants_poll;
    struct waiter_list waiting; /* for the next look */

    /* The look that is under way. Its thread writes only `found`. */
    bool is_looking, is_poll;
    struct waiter_list served;
    pthread_t thread;
    inbox_item done;
    listing found;
} watcher;

static watched *find_watched(const watcher *self, const char *name) {
    watched *each;
    TAILQ_FOREACH(each, &self->names, link) {
        if (strcmp(each->name, name) == 0)
            break;
    }
    return each;
}

static void add_watched(watcher *self, const char *name) {
    size_t size = strlen(name) + 1;
    watched *added = sure_malloc(sizeof *added + size);
    *added = (watched){.seen = UNNUMBERED, .tried = UNNUMBERED, .rank = UNNUMBERED};
    memcpy(added->name, name, size);
    TAILQ_INSERT_TAIL(&self->names, added, link);
}

/* Only a program keeps its name here once its source is gone. */
static void drop_absent(watcher *self) {
    for (watched *each = TAILQ_FIRST(&self->names), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (each->is_busy || json_object_get(self->latest.sources, each->name) ||
            find_model(self->service, each->name))
            continue;
        TAILQ_REMOVE(&self->names, each, link);
        free(each);
    }
}

/* What was so the last time too is not logged again. */
static void take_listing(watcher *self, listing found) {
    const char *key;
    json_t *value;
    json_object_foreach(found.notes, key, value) {
        char text[2 * PATH_MAX];
        if (json_equal(value, json_object_get(self->latest.notes, key)))
            continue;
        snprintf(text, sizeof text, "%s: %s", key, json_string_value(value));
        log_event("skipped", NULL, text);
    }
    json_object_foreach(found.sources, key, value) {
        if (!json_object_get(self->latest.sources, key) && !find_watched(self, key))
            add_watched(self, key);
    }
    clear_listing(&self->latest);
    self->latest = found;
    drop_absent(self);
}

static bool may_pass(rota_status status) {
    return status == ROTA_SYSTEM || status == ROTA_NO_MEMORY || status == ROTA_EXPIRED ||
           status == ROTA_BUSY;
}

static void note_outcome(watched *self, const job *done) {
    self->is_busy = false;
    self->tried = record_number(done->source, "stamp");
    self->rank = record_number(done->source, "rank");
    self->failure = done->outcome;
    self->refused = done->refused;
    snprintf(self->kept.text, sizeof self->kept.text, "%s",
             record_text(done->model->record, "file"));
    self->wait = self->delay = (unsigned)rota_min(2 * self->delay + 2, MOST_POLLS_BETWEEN_TRIES);
}

void note_first_load(const job *done) {
    watched *its = find_watched(done->model->service->watcher, done->model->name);
    if (its && done->source)
        note_outcome(its, done);
}

static void log_failure(const watched *self, const rota_error *cause) {
    if (self->failure.status == ROTA_OK || strcmp(self->failure.message, cause->message) != 0)
        log_event("load-failed", self->name, cause->message);
}

static void after_load(job *done) {
    if (done->outcome.status != ROTA_OK)
        log_failure(done->context, &done->outcome);
    note_outcome(done->context, done);
}

static void load(service *in, watched *self, json_t *source) {
    job wanted = {load_named,
                  .on_end = after_load,
                  .context = self,
                  .source = json_incref(source),
                  .resets = in->options->resets,
                  .is_named = true,
                  .is_watched = true};
    rota_error error;
    if ((self->is_busy = queue_job(in, self->name, wanted, &error) == ROTA_OK))
        return;
    log_failure(self, &error);
    self->failure = error;
}

/* A failure is tried again if its cause may have passed, unless the owner has loaded something else
 * since. If that is the very file, it only has to be given its number. */
static bool is_worth_retrying(const service *in, watched *self) {
    if (self->failure.status == ROTA_OK)
        return false;
    const model *of = find_model(in, self->name);
    const char *file = record_text(of ? of->record : NULL, "file");
    if (strcmp(file, self->kept.text) != 0)
        return *file && strcmp(file, self->refused.text) == 0;
    return may_pass(self->failure.status) && (self->wait == 0 || --self->wait == 0);
}

static rota_status forget_failure(job *self, rota_error *error) {
    return self->model->record ? ROTA_OK : forget_program(self, error);
}

/* A program outlasts its source, but the failure of a file that never loaded does not. */
static void miss_source(service *in, watched *self) {
    const model *of = find_model(in, self->name);
    if (of && of->record && self->seen != UNNUMBERED)
        log_event("source-gone", self->name, "it stays as it is, until it is unloaded");
    if (of && !of->record && STAILQ_EMPTY(&of->jobs))
        queue_job(in, self->name, (job){forget_failure}, NULL);
    self->seen = UNNUMBERED;
}

/* A program does not go over to a lesser source, since its own may only be unreadable for now. */
static bool is_stand_in(const service *in, const watched *self, json_t *source) {
    if (self->rank == UNNUMBERED || record_number(source, "rank") <= self->rank)
        return false;
    const model *of = find_model(in, self->name);
    return of && of->record;
}

/* A source is left alone until two polls have found it the same. */
static void poll_source(service *in, watched *self, json_t *source) {
    if (!source || is_stand_in(in, self, source)) {
        miss_source(in, self);
        return;
    }
    json_int_t stamp = record_number(source, "stamp");
    bool is_settled = stamp == self->seen;
    self->seen = stamp;
    if (!is_settled || self->is_busy)
        return;
    if (stamp != self->tried)
        self->delay = 0;
    if (stamp != self->tried || is_worth_retrying(in, self))
        load(in, self, source);
}

static void call_back(const service *in, struct waiter_list *all) {
    for (waiter *each; (each = STAILQ_FIRST(all)); free(each)) {
        STAILQ_REMOVE_HEAD(all, link);
        each->then(in, each->context);
    }
}

static void await_poll(const watcher *self) {
    struct timeval delay = as_timeval(self->service->options->watch_ns);
    if (!self->service->is_stopping)
        event_add(self->timer, &delay);
}

static void look_if_wanted(watcher *self);

static void after_look(inbox_item *done) {
    watcher *self = ROTA_CONTAINER(done, watcher, done);
    pthread_join(self->thread, NULL);
    take_listing(self, self->found);
    if (self->is_poll && !self->service->is_stopping) {
        watched *each;
        TAILQ_FOREACH(each, &self->names, link) {
            poll_source(self->service, each, json_object_get(self->latest.sources, each->name));
        }
        await_poll(self);
    }
    call_back(self->service, &self->served);
    self->is_looking = false;
    look_if_wanted(self);
}

static void *look(void *argument) {
    watcher *self = argument;
    self->found = list_sources(self->service->paths);
    inbox_post(&self->service->loop, &self->done, after_look);
    return NULL;
}

/* With no thread to be had, those who wait make do with the latest listing. */
static void look_if_wanted(watcher *self) {
    if (self->is_looking || (!self->wants_poll && STAILQ_EMPTY(&self->waiting)))
        return;
    self->is_poll = self->wants_poll;
    self->wants_poll = false;
    STAILQ_CONCAT(&self->served, &self->waiting);
    self->is_looking =
        rota_thread_start(&self->thread, "rota-watch", look, self, &(rota_error){0}) == ROTA_OK;
    if (self->is_looking)
        return;
    if (self->is_poll)
        await_poll(self);
    call_back(self->service, &self->served);
}

static void want_poll(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    (void)what;
    watcher *self = argument;
    self->wants_poll = true;
    look_if_wanted(self);
}

void begin_watching(service *in) {
    if (in->options->watch_ns)
        await_poll(in->watcher);
}

bool serves_directory(const service *in) {
    size_t index;
    json_t *each;
    json_array_foreach(in->paths, index, each) {
        if (json_is_true(json_object_get(each, "is_directory")))
            return true;
    }
    return false;
}

const listing *latest_listing(const service *in) {
    return &in->watcher->latest;
}

void after_listing(service *in, listing_callback *then, void *context) {
    if (!serves_directory(in)) {
        then(in, context);
        return;
    }
    waiter *added = sure_malloc(sizeof *added);
    *added = (waiter){.then = then, .context = context};
    STAILQ_INSERT_TAIL(&in->watcher->waiting, added, link);
    look_if_wanted(in->watcher);
}

json_t *unloaded_sources(const service *in) {
    json_t *reasons = json_object();
    const watched *each;
    TAILQ_FOREACH(each, &in->watcher->names, link) {
        const model *of = find_model(in, each->name);
        if (serves_directory(in) && json_object_get(in->watcher->latest.sources, each->name) &&
            !(of && (of->record || is_loaded(of))))
            json_object_set_new(
                reasons, each->name,
                json_text(each->failure.status ? each->failure.message : "unloaded"));
    }
    return reasons;
}

rota_status watcher_open(service *in, rota_error *error) {
    watcher *self = in->watcher = sure_malloc(sizeof *self);
    *self = (watcher){in};
    TAILQ_INIT(&self->names);
    STAILQ_INIT(&self->waiting);
    STAILQ_INIT(&self->served);
    take_listing(self, list_sources(in->paths));
    self->timer = evtimer_new(in->base, want_poll, self);
    return self->timer ? ROTA_OK : rota_fail_memory(error);
}

void watcher_close(service *in) {
    watcher *self = in->watcher;
    if (!self)
        return;
    if (self->is_looking) {
        pthread_join(self->thread, NULL);
        clear_listing(&self->found);
    }
    call_back(self->service, &self->served);
    call_back(self->service, &self->waiting);
    if (self->timer)
        event_free(self->timer);
    for (watched *each = TAILQ_FIRST(&self->names), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        free(each);
    }
    clear_listing(&self->latest);
    free(self);
    in->watcher = NULL;
}
