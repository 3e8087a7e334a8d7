#include "service/request.h"

#include "base/checked.h"
#include "base/invariant.h"
#include "base/wait.h"
#include "service/service.h"
#include "store/models.h"

static void stop_timer(request *self) {
    if (self->timer)
        event_free(self->timer);
    self->timer = NULL;
}

static void answer(request *self, const rota_error *outcome, bool has_gone) {
    if (self->is_answered)
        return;
    self->is_answered = true;
    stop_timer(self);
    count_request(self, outcome, has_gone);
    self->handlers->on_reply(self, outcome);
}

static void answer_and_release(request *self, const rota_error *cause, bool has_gone) {
    answer(self, cause, has_gone);
    self->handlers->on_release(self);
}

static request *request_of(work_item *item) {
    return ROTA_CONTAINER(item, request, work);
}

static void take_room(request *self, size_t rows, size_t bytes) {
    self->deployment->rows += rows - self->counted_rows;
    self->model->service->bytes_in_flight += bytes - self->counted_bytes;
    self->counted_rows = rows;
    self->counted_bytes = bytes;
}

/* Until it leaves, the deployment keeps its program and its executor. */
static void join(request *self, deployment *serving) {
    self->deployment = serving;
    TAILQ_INSERT_TAIL(&serving->requests, self, link);
    TAILQ_INSERT_TAIL(&serving->arrivals, self, arrival);
    serving->request_count++;
    self->model->service->request_count++;
}

static void leave(request *self) {
    deployment *serving = self->deployment;
    ROTA_ASSERT(serving->request_count > 0 && serving->rows >= self->counted_rows);
    TAILQ_REMOVE(&serving->requests, self, link);
    take_room(self, 0, 0);
    self->model->service->request_count--;
    if (self->is_evicted && self->call.outcome.status == ROTA_CANCELLED)
        rota_error_prefix(&self->call.outcome, "%s",
                          self->model->fault.status ? self->model->fault.message
                                                    : "the program is stopping");
    answer_and_release(self, &self->call.outcome, false);
    /* Last, since a job may then free it. A wake does not touch its memory. */
    bool is_awaited = serving->model->admission != ADMITS || serving->model->deployment != serving;
    if (--serving->request_count == 0 && is_awaited)
        rota_shared_wake(&serving->request_count, INT32_MAX);
}

static void encode(work_item *item) {
    request *self = request_of(item);
    uint64_t began = rota_now();
    self->handlers->encode(self, &self->call.outcome);
    uint64_t ended = rota_now();
    self->times.encode_ns = ended - began;
    if (self->reply_size < LARGE_WORK_BYTES) /* its reply follows at once */
        self->times.ended = ended;
}

static void after_encoding(work_item *item) {
    leave(request_of(item));
}

static void convert(request *self, size_t bytes, void (*work)(work_item *),
                    void (*after)(work_item *)) {
    if (bytes >= LARGE_WORK_BYTES) {
        work_queue_post(self->model->service->work, &self->work, bytes, work, after);
    } else {
        work(&self->work);
        after(&self->work);
    }
}

/* A call that has succeeded may have changed the state, so no deadline takes its answer away. */
static void end(executor_call *call) {
    request *self = ROTA_CONTAINER(call, request, call);
    if (self->is_answered || call->outcome.status != ROTA_OK || self->kind == STREAM) {
        leave(self);
        return;
    }
    self->stage = REQUEST_ENCODING;
    stop_timer(self);
    convert(self, self->reply_size, encode, after_encoding);
}

/* Its step may run on, for the others in its batch or because it cannot be stopped. */
static void abandon(request *self, const rota_error *cause, bool has_gone) {
    if (self->stage == REQUEST_HELD) {
        TAILQ_REMOVE(&self->model->held, self, link);
        self->model->held_count--;
        answer_and_release(self, cause, has_gone);
        return;
    }
    if (self->is_answered || self->stage == REQUEST_ENCODING)
        return;
    executor *running = self->deployment->executor;
    answer(self, cause, has_gone);
    if (self->stage == REQUEST_RUNNING && !self->is_evicted)
        running->methods->cancel(running, &self->call);
}

static void stream(executor_call *call, size_t row, uint64_t step) {
    request *self = ROTA_CONTAINER(call, request, call);
    if (self->is_answered)
        return;
    rota_error error;
    uint64_t began = rota_now();
    rota_status status = self->handlers->on_step(self, row, step, &error);
    self->times.encode_ns += rota_now() - began;
    if (status != ROTA_OK)
        abandon(self, &error, false);
}

/* The loop's clock is coarse, and stands still during a callback, so its timers can be early. */
static void expire(evutil_socket_t fd, short what, void *argument) {
    (void)fd;
    (void)what;
    request *self = argument;
    uint64_t now = rota_now();
    struct timeval rest = as_timeval(self->deadline - now);
    if (now >= self->deadline || evtimer_add(self->timer, &rest) != 0)
        abandon(self, &(rota_error){ROTA_EXPIRED, "the request's deadline passed"}, false);
}

void cancel_request(request *self) {
    abandon(self, &(rota_error){ROTA_CANCELLED, "the client closed its side of the connection"},
            true);
}

void evict_requests(deployment *of, bool only_run_inputs) {
    /* One that ends may end others, so the list is turned rather than walked. */
    for (size_t left = of->request_count; left > 0 && !TAILQ_EMPTY(&of->requests); left--) {
        request *first = TAILQ_FIRST(&of->requests);
        TAILQ_REMOVE(&of->requests, first, link);
        TAILQ_INSERT_TAIL(&of->requests, first, link);
        if (first->is_answered || first->is_evicted ||
            (only_run_inputs && first->kind != SET_RUN_INPUT))
            continue;
        first->is_evicted = true;
        if (first->stage == REQUEST_RUNNING)
            of->executor->methods->cancel(of->executor, &first->call);
    }
}

static rota_status check_is_open(const model *of, rota_error *error) {
    if (of->admission == REFUSES)
        return rota_fail(error, ROTA_CLOSED, "%s", of->refusal.message);
    if (of->fault.status != ROTA_OK)
        return rota_fail(
            error, ROTA_CLOSED, "%s%s",
            has_storage_fault(of) ? "" : "the program has failed: ", of->fault.message);
    if (!of->deployment)
        return rota_fail(error, ROTA_CLOSED, "the program is %s",
                         of->is_starting ? "starting" : "not loaded");
    return ROTA_OK;
}

static rota_status check_has_runs(const deployment *of, rota_error *error) {
    executor *running = of->executor;
    if (!running->methods->get_status(running, &(rota_resident_status){0}).has_runs)
        return rota_fail(error, ROTA_INVALID,
                         "the program does not run by itself: load it with a rate");
    return ROTA_OK;
}

static rota_status fail_full(const deployment *serving, rota_error *error) {
    return rota_fail(error, ROTA_FULL, "the program's queue of %u is full", serving->capacity);
}

static rota_status check_session(const executor_call *call, const rota_program *program,
                                 rota_error *error) {
    const session_call *asked = &call->session;
    bool has_id = asked->id.size > 0, is_in_one = has_id || asked->starts || asked->ends;
    if (is_in_one && (!program->has_sessions || call->sets_run_input))
        return rota_fail(error, ROTA_INVALID, "%s",
                         program->has_sessions
                             ? "runs belong to no session, so their inputs take no sequence"
                             : "sequences are not supported by this program, whose callers share "
                               "any state: export it with sessions=True");
    if (!has_id && (is_in_one || (program->has_sessions && call->entry->reads_state)))
        return rota_fail(error, ROTA_INVALID,
                         "the call needs a session: give \"sequence_id\", a number other than 0 or "
                         "a string that is not empty, and in the first call \"sequence_start\"; or "
                         "to `rota call`, --session and --start");
    if (has_id && call->rows != 1)
        return rota_fail(error, ROTA_INVALID, "a call on a session takes one row, not %zu",
                         call->rows);
    return ROTA_OK;
}

/* With durable=false only starts are refused, once the journal holds too many ends. */
static rota_status check_can_store(const executor_call *call, const deployment *serving,
                                   rota_error *error) {
    bool changes = call->sets_run_input || changes_state(call->entry, &call->session);
    if (!changes || !journal_has_fault(serving->journal))
        return ROTA_OK;
    journal_status disk = journal_get_status(serving->journal);
    if (!serving->is_durable && !(call->session.starts && disk.is_long))
        return ROTA_OK;
    *error = disk.fault;
    return error->status;
}

/* It has no timer yet, or one for a later time. */
static rota_status start_timer(request *self, rota_error *error) {
    uint64_t now = rota_now();
    struct timeval wait = as_timeval(self->deadline - rota_min(now, self->deadline));
    if (!self->timer)
        self->timer = evtimer_new(self->model->service->base, expire, self);
    return self->timer && evtimer_add(self->timer, &wait) == 0 ? ROTA_OK : rota_fail_memory(error);
}

static rota_status get_latest(request *self, rota_error *error) {
    executor *running = self->deployment->executor;
    return running->methods->get_latest(running, self->call.outputs, &self->run, error);
}

/* Other requests may have taken the room while this one was decoded. */
static rota_status prepare(request *self, rota_error *error) {
    const executor_call *call = &self->call;
    const deployment *serving = self->deployment;
    ROTA_TRY(check_session(call, serving->program, error));
    ROTA_TRY(check_can_store(call, serving, error));
    if (!call->sets_run_input && serving->rows + call->rows > serving->capacity)
        return fail_full(serving, error);
    if (call->sets_run_input && call->rows != 1)
        return rota_fail(error, ROTA_INVALID, "a run takes one row, not %zu", call->rows);
    return ROTA_OK;
}

/* Its tensors and its timeout count from here, since it may now wait for an earlier request. */
static rota_status enqueue(request *self, rota_error *error) {
    if (self->model->service->bytes_in_flight + self->bytes > MAX_BYTES_IN_FLIGHT)
        return rota_fail(error, ROTA_FULL, "the server has 2 GiB of requests in flight");
    take_room(self, 1, self->bytes);
    if (!self->timeout_ns)
        return ROTA_OK;
    self->deadline = rota_earlier(self->deadline, rota_after(self->timeout_ns));
    return start_timer(self, error);
}

static void decode(work_item *item) {
    request *self = request_of(item);
    if (self->body_size >= LARGE_WORK_BYTES) /* it may have waited for a thread */
        self->times.decoding = rota_now();
    self->handlers->decode(self, self->room, &self->call.outcome);
    self->times.decoded = rota_now();
}

static void run(request *self) {
    executor_call *call = &self->call;
    TAILQ_REMOVE(&self->deployment->arrivals, self, arrival);
    take_room(self, 0, 0);
    if (self->is_evicted && call->outcome.status == ROTA_OK)
        rota_error_set(&call->outcome, ROTA_CANCELLED, "the request was cancelled");
    bool is_call = self->kind != GET_LATEST_RUN;
    if (self->is_answered || call->outcome.status != ROTA_OK ||
        (is_call ? prepare : get_latest)(self, &call->outcome) != ROTA_OK || !is_call) {
        end(call);
        return;
    }
    self->stage = REQUEST_RUNNING;
    take_room(self, call->rows, self->bytes);
    if (self->handlers->on_queued)
        self->handlers->on_queued(self);
    call->deadline = self->deadline;
    call->on_step = self->kind == STREAM ? stream : NULL;
    call->on_end = end;
    call->meter.note = note_step;
    executor *running = self->deployment->executor;
    running->methods->submit(running, call);
}

/* Only state or a run's inputs can show the order of two calls, so one that has failed does not
 * wait. The deployment outlives this, since its executor is taken on the loop. */
static void after_decoding(work_item *item) {
    request *self = request_of(item);
    const deployment *serving = self->deployment;
    rota_error *outcome = &self->call.outcome;
    bool keeps_order = serving->journal;
    self->stage = REQUEST_DECODED;
    if (self->is_answered || outcome->status != ROTA_OK || enqueue(self, outcome) != ROTA_OK ||
        !keeps_order)
        run(self);
    while (keeps_order && (self = TAILQ_FIRST(&serving->arrivals)) &&
           self->stage == REQUEST_DECODED)
        run(self);
}

static rota_status check_can_take(const request *self, const deployment *serving,
                                  rota_error *error) {
    /* A fleet also shows the frames that calls have made. */
    if (self->kind == GET_LATEST_RUN && serving->executor->is_placed &&
        serving->program->frames.part_count > 0)
        return ROTA_OK;
    if (self->kind == GET_LATEST_RUN || self->kind == SET_RUN_INPUT)
        return check_has_runs(serving, error);
    return serving->rows < serving->capacity ? ROTA_OK : fail_full(serving, error);
}

static rota_status admit(request *self, rota_error *error) {
    model *to = self->model;
    if (self->deadline && !self->timer)
        ROTA_TRY(start_timer(self, error));
    if (to->admission != HOLDS)
        ROTA_TRY(check_is_open(to, error));
    deployment *serving = to->deployment;
    if (to->admission == HOLDS) {
        if (to->held_count >= serving->capacity)
            return fail_full(serving, error);
        TAILQ_INSERT_TAIL(&to->held, self, link);
        to->held_count++;
        return ROTA_OK;
    }
    if (!(self->call.entry = entry_of_model(serving->program, to->name, self->counts->name)))
        return fail_no_model(to, self->counts->name, error);
    ROTA_TRY(check_can_take(self, serving, error));
    to->service->last_arrival = self->times.decoding;
    self->stage = REQUEST_DECODING;
    self->room = (request_room){self->call.entry, serving->capacity,
                                MAX_BYTES_IN_FLIGHT - to->service->bytes_in_flight};
    join(self, serving);
    take_room(self, 1, 0); /* so that the queue bounds those that wait to be decoded */
    convert(self, self->body_size, decode, after_decoding);
    return ROTA_OK;
}

static void admit_or_refuse(request *self) {
    rota_error error;
    if (admit(self, &error) != ROTA_OK)
        answer_and_release(self, &error, false);
}

void submit_request(model *to, const char *name, request *self) {
    self->model = to;
    self->times.arrived = self->times.decoding = rota_now();
    self->call.sets_run_input = self->kind == SET_RUN_INPUT;
    if (!(self->counts = make_counts(to, name))) {
        answer_and_release(self, &(rota_error){ROTA_NO_MEMORY, "out of memory"}, false);
        return;
    }
    if (to->admission == ADMITS && STAILQ_EMPTY(&to->jobs) && lacks_only_executor(to)) {
        to->admission = HOLDS;
        request_upkeep(to->service);
    }
    admit_or_refuse(self);
}

void admit_held_requests(model *of) {
    for (request *first; of->admission != HOLDS && (first = TAILQ_FIRST(&of->held));) {
        TAILQ_REMOVE(&of->held, first, link);
        of->held_count--;
        first->times.decoding = rota_now();
        admit_or_refuse(first);
    }
}
