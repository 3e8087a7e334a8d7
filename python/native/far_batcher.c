/* A resident's one batcher, and calls that share its steps. It has no thread of its own: one of the
 * callers that wait runs its driver. */
#include "native.h"

void init_far_batcher(far_batcher *self) {
    *self = (far_batcher){.lock = PTHREAD_MUTEX_INITIALIZER, .has_news = PTHREAD_COND_INITIALIZER};
}

static rota_status make_batcher(void *context, const rota_batcher_options *options,
                                rota_batcher **batcher, rota_error *error) {
    resident_object *host = context;
    ROTA_TRY(rota_resident_create_batcher(host->resident, options, batcher, error));
    host->batching.batcher = *batcher;
    host->batching.driver = options->driver;
    return ROTA_OK;
}

static void destroy_mapper(resident_object *host) {
    far_batcher *self = &host->batching;
    if (self->mapper)
        add_mapper(&host->totals, self->mapper);
    rota_mapper_destroy(self->mapper);
    rota_program_release(self->program);
    self->mapper = NULL;
    self->program = NULL;
}

void drop_far_batcher(resident_object *host) {
    if (!host->batching.turns.first)
        destroy_mapper(host);
}

static rota_status fit(const program_object *view, rota_error *error) {
    far_batcher *self = &view->host->batching;
    ROTA_TRY(rota_resident_check(view->host->resident, error));
    if (has_far_mapper(view))
        return ROTA_OK;
    destroy_mapper(view->host);
    rota_program_retain(self->program = view->program);
    return rota_mapper_create_with(view->program, make_batcher, view->host, &self->mapper, error);
}

rota_mapper *fit_far_mapper(const program_object *view) {
    rota_error error;
    if (fit(view, &error) == ROTA_OK)
        return view->host->batching.mapper;
    raise_error(&error);
    return NULL;
}

typedef struct request {
    far_batcher *shared;
    call *call;
    rota_handle handle;
    rota_status status;
    bool is_submitted;
    bool has_ended; /* under the lock */
} request;

static void complete(const rota_result *result) {
    request *self = result->data;
    far_batcher *shared = self->shared;
    self->status = result->status;
    if (result->status != ROTA_OK)
        rota_error_set(&self->call->error, result->status, "%s", result->message);
    pthread_mutex_lock(&shared->lock);
    self->has_ended = true;
    pthread_mutex_unlock(&shared->lock);
}

/* Returns whether the request has ended by `until`. */
static bool await_end(request *self, rota_deadline until) {
    far_batcher *shared = self->shared;
    struct timespec moment = rota_timespec(until);
    pthread_mutex_lock(&shared->lock);
    while (!self->has_ended && !rota_has_passed(until)) {
        if (shared->is_driven) {
            pthread_cond_clockwait(&shared->has_news, &shared->lock, CLOCK_MONOTONIC, &moment);
            continue;
        }
        shared->is_driven = true;
        pthread_mutex_unlock(&shared->lock);
        rota_driver_run(shared->driver, until);
        pthread_mutex_lock(&shared->lock);
        shared->is_driven = false;
        pthread_cond_broadcast(&shared->has_news);
    }
    bool has_ended = self->has_ended;
    pthread_mutex_unlock(&shared->lock);
    return has_ended;
}

static rota_status submit(request *self, rota_deadline until) {
    call *asked = self->call;
    const rota_entry *entry = asked->entry;
    return rota_batcher_submit(self->shared->batcher, asked->tensors, entry->inputs.count,
                               asked->tensors + entry->inputs.count, entry->outputs.count,
                               ROTA_BATCHER_REQUEST(.data = self, .deadline = asked->deadline,
                                                    .complete = complete, .entry = entry->name,
                                                    .session = state_of(asked)),
                               rota_earlier(until, asked->deadline), &self->handle, &asked->error);
}

/* One slice of the wait for a seat, and then for the end. Returns whether the call is over. */
static bool advance(request *self) {
    rota_deadline until = rota_after(SLICE_NS);
    if (!self->is_submitted) {
        rota_status status = submit(self, until);
        if (status == ROTA_FULL && rota_has_passed(self->call->deadline))
            status = rota_fail(&self->call->error, ROTA_EXPIRED,
                               "the deadline passed while the batch was full");
        if (status != ROTA_OK) {
            self->status = status;
            return status != ROTA_FULL;
        }
        self->is_submitted = true;
    }
    return await_end(self, until);
}

static bool advance_without_gil(request *self) {
    PyThreadState *thread = PyEval_SaveThread();
    bool is_over = advance(self);
    PyEval_RestoreThread(thread);
    return is_over;
}

rota_status call_by_batcher(call *asked) {
    far_batcher *shared = &asked->owner->host->batching;
    /* A mapper that another has fitted meanwhile is no older than this version, and may be in use.
     */
    bool may_fit = !shared->mapper || !shared->turns.first->next || shared->turns.first->writes;
    if (may_fit && !fit_far_mapper(asked->owner))
        return ROTA_CLOSED;
    request self = {shared, asked};
    bool is_over = false;
    outer_claims++;
    while (!is_over && PyErr_CheckSignals() == 0)
        is_over = advance_without_gil(&self);
    outer_claims--;
    if (is_over)
        return self.status;
    if (self.is_submitted)
        rota_group_cancel(rota_batcher_group(shared->batcher), self.handle);
    while (self.is_submitted && !advance_without_gil(&self)) {
    }
    return ROTA_CANCELLED;
}
