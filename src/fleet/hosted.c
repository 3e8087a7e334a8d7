/* A program that is attached: the host of its replica, and what the server asks of it. */
#include "base/ordering.h"
#include "fleet/fleet_state.h"
#include "resident/hosting.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#define CHECK_NS MILLISECONDS(1000)
#define KEEP_RETRY_NS MILLISECONDS(10000) /* since each try pauses the other members */
#define MOST_FAILED_RUNS 10               /* as a resident has it */

static void send_to_peer(void *context, machine to, lane by, blob *const *pieces, size_t count) {
    const hosted *self = context;
    blob **all = malloc((count + 1) * sizeof *all);
    if (!all)
        return;
    all[0] = self->heading;
    memcpy(all + 1, pieces, count * sizeof *all);
    mesh_send(self->fleet->mesh, to, by, all, count + 1);
    free(all);
}

static void start_job(void *context, engine_job *job) {
    give_job(&((hosted *)context)->engine, job);
}

static void cancel_input(void *context, size_t index) {
    cancel_in_batch(&((hosted *)context)->engine.batch, index);
}

static void note_failed_run(void *context, const rota_error *failure) {
    const hosted *self = context;
    self->on_failed_run(self->run_context, failure);
}

typedef struct posted_output {
    inbox_item item;
    hosted *hosted;
    size_t index;
    step_output output;
} posted_output;

static void take_output(inbox_item *opened) {
    posted_output *self = ROTA_CONTAINER(opened, posted_output, item);
    replica_note_output(self->hosted->replica, self->index, self->output, rota_now());
    release_blob(self->output.outputs);
    free(self);
}

/* One that is dropped is a gap, by which its stream fails. */
static void post_output(engine_batch *from, size_t index, step_output given) {
    hosted *self = ROTA_CONTAINER(from, hosted, engine.batch);
    posted_output *made = malloc(sizeof *made);
    if (!made)
        return;
    *made = (posted_output){.hosted = self, index, given};
    retain_blob(given.outputs);
    inbox_post(&self->fleet->box, &made->item, take_output);
}

static rota_status keep(engine *from, const blob *state, rota_error *error) {
    hosted *self = ROTA_CONTAINER(from, hosted, engine);
    const fleet_host *host = &self->fleet->host;
    if (host->keep(host->context, self->placement->name, self->program,
                   (rota_bytes){state->data, state->size}, error))
        self->keeping = *error;
    return self->keeping.status;
}

static void finish_job(inbox_item *done) {
    hosted *self = ROTA_CONTAINER(done, hosted, engine.done);
    if (self->keeping.status != ROTA_OK) {
        rota_error_set(&self->fault, ROTA_CLOSED, "%s", self->keeping.message);
        self->keeping.status = ROTA_OK;
        self->retry_at = rota_after(KEEP_RETRY_NS);
    }
    replica_finish_job(self->replica, rota_now());
    self->is_faulty = !describe_replica(self->replica).is_serving;
}

static void show(void *context, const frame *shown) {
    hosted *self = context;
    const rota_buffers *outputs = &self->program->main->outputs;
    char *buffer = rota_show_writer_begin(self->show);
    for (size_t i = 0; i < outputs->count; i++)
        unpack_output(self->program, shown, i, buffer + outputs->items[i].offset);
    rota_show_writer_commit(self->show, shown->info);
    pthread_mutex_lock(&self->lock);
    copy_frame(&self->latest, shown);
    self->frames++;
    pthread_mutex_unlock(&self->lock);
}

static void give_state(void *context, blob *state) {
    hosted *self = context;
    replace_blob(&self->given_state, state);
    if (state && self->wants_mark)
        self->given_mark = journal_mark(self->journal, state);
    rota_timeline_signal(self->states_given, self->states_asked, NULL);
}

static blob *make_initial_state(void *context) {
    return new_initial_state(((const hosted *)context)->program);
}

/* A change that is awaited breaks a journal with a fault. One that holds no call can wait instead.
 */
static uint64_t store_in_journal(void *context, const state_change *change) {
    hosted *self = context;
    if (!change) {
        journal_break(self->journal, &(rota_error){ROTA_NO_MEMORY, "out of memory"});
        return UINT64_MAX;
    }
    state_change given = *change;
    if (given.is_awaited && !given.receipts && journal_has_fault(self->journal)) {
        given.is_awaited = false;
        self->owes_sync = true;
    }
    return journal_append(self->journal, &given);
}

static void take_sync_news(inbox_item *opened) {
    hosted *self = ROTA_CONTAINER(opened, hosted, sync_news);
    ROTA_STORE_FIRST(&self->has_sync_news, false);
    replica_note_stored(self->replica, journal_safe_serial(self->journal), rota_now());
}

static void hear_of_sync(void *context) {
    hosted *self = context;
    if (!atomic_exchange(&self->has_sync_news, true))
        inbox_post(&self->fleet->box, &self->sync_news, take_sync_news);
}

/* A plan that is damaged counts as lost. */
void observe_surroundings(hosted *self) {
    const fleet *in = self->fleet;
    const plan *given = in->was_ever_current ? &self->placement->plan : NULL;
    replica_observe(self->replica, &(surroundings){given, in->self, in->is_current, in->hears},
                    rota_now());
}

/* A machine that cannot store must leave its epoch, or calls elsewhere would wait for its disk. */
void check_resident(hosted *self) {
    rota_resident_status status = {sizeof status};
    rota_error fault = {0};
    rota_resident_get_status(self->engine.resident, &status, &fault);
    bool can_store = !journal_has_fault(self->journal);
    if (status.state == ROTA_GIVEN_UP)
        rota_error_set(&fault, ROTA_CLOSED, "the program has failed: %s", status.reason.message);
    else if (status.state == ROTA_STOPPED)
        rota_error_set(&fault, ROTA_CLOSED, "the program is stopped");
    else if (self->fleet->now < self->retry_at)
        fault = self->fault;
    else if (!can_store && self->is_durable && describe_replica(self->replica).is_placed)
        fault = journal_get_status(self->journal).fault;
    if (can_store && self->owes_sync)
        journal_append(self->journal, &(state_change){.is_awaited = true});
    self->owes_sync &= !can_store;
    self->is_faulty = fault.status != ROTA_OK || !can_store || self->owes_sync;
    self->check_at = self->fleet->now + CHECK_NS;
    replica_set_fault(self->replica, &fault, rota_now());
}

void publish_status(hosted *self) {
    replica_status now = describe_replica(self->replica);
    hosted_status status = {now.role,
                            now.refusal,
                            .has_runs = now.period_ns != ROTA_NO_RUNS,
                            now.runs,
                            now.overruns,
                            now.steps,
                            now.queued,
                            now.active,
                            now.sessions,
                            now.expired_sessions};
    if (now.has_given_up)
        rota_error_set(&status.failure, ROTA_FAILED, "%s",
                       *now.trouble ? now.trouble : now.refusal);
    if (now.role != self->status.role || now.refusal != self->status.refusal ||
        self->had_trouble != (*now.trouble != '\0'))
        forget_description(self->placement);
    self->had_trouble = *now.trouble;
    pthread_mutex_lock(&self->lock);
    self->status = status;
    pthread_mutex_unlock(&self->lock);
}

void log_role(hosted *self) {
    const char *role = describe_replica(self->replica).role;
    if (strcmp(role, "waiting") == 0 || (self->logged_role && !strcmp(role, self->logged_role)))
        return;
    self->logged_role = role;
    self->fleet->host.log("role", self->placement->name, role);
}

static void free_hosted(hosted *self) {
    end_engine(&self->engine);
    destroy_replica(self->replica);
    rota_show_writer_destroy(self->show);
    clear_frame(&self->latest);
    release_blob(self->heading);
    close_shared_file(&self->file);
    release_blob(self->given_state);
    rota_timeline_release(self->states_given);
    rota_program_release(self->program);
    free(self);
}

static rota_status compare_with_initial(hosted *self, bool *is_initial, rota_error *error) {
    const rota_buffers *ports = &self->program->state;
    blob *initial = make_initial_state(self);
    blob *present = initial ? new_blob_for(ports) : NULL;
    rota_status status = present ? ROTA_OK : rota_fail_memory(error);
    if (present) {
        rota_describe_buffers(ports, present->data, self->engine.tensors);
        status = rota_resident_get_state(self->engine.resident, self->engine.tensors, ports->count,
                                         ROTA_NO_DEADLINE, error);
        *is_initial = status == ROTA_OK && memcmp(initial->data, present->data, ports->size) == 0;
    }
    release_blob(initial);
    release_blob(present);
    return status;
}

static rota_status make_replica(hosted *self, const attachment *given, rota_error *error) {
    const state_extras *stored = given->stored;
    replica_options options = {
        {self, send_to_peer, start_job, show, return_call, give_state, make_initial_state,
         store_in_journal, return_step, cancel_input, note_failed_run},
        self->file.program,
        sizes_of(self->program),
        stored,
        .stores_calls = sizes_of(self->program).state > ROTA_SMALL_STATE_BYTES,
        MOST_FAILED_RUNS,
        .sessions = given->sessions};
    if (getrandom(&options.incarnation, sizeof options.incarnation, 0) < 0)
        return rota_fail_errno(error, "cannot get random bytes");
    if (self->program->has_sessions)
        options.is_initial = given->sessions->count == 0;
    else if (!stored->placement || stored->placement->size == 0)
        ROTA_TRY(compare_with_initial(self, &options.is_initial, error));
    return create_replica(&options, rota_now(), &self->replica, error);
}

static rota_status prepare(hosted *self, const attachment *given, rota_error *error) {
    ROTA_TRY(open_shared_file(&self->file, &given->version, error));
    ROTA_TRY(check_sizes(self->program, error));
    if (!(self->heading = new_heading(FOR_THE_REPLICA, given->version.name)))
        return rota_fail_memory(error);
    ROTA_TRY(rota_timeline_create(0, NULL, &self->states_given, error));
    const rota_entry *shown = sizes_of(self->program).main;
    if (shown)
        ROTA_TRY(rota_show_writer_create(given->show, &shown->outputs, &self->show, error));
    ROTA_TRY(start_engine(&self->engine, error));
    return make_replica(self, given, error);
}

/* What another thread hands to the fleet's, and gets back. */
typedef struct visit {
    hosted *hosted;
    const char *name;
    blob *state;
    session_table *sessions;
    const session_id *only;
    bool wants_mark, is_copied;
    uint64_t count, mark;
} visit;

static void move_in(void *argument) {
    const visit *given = argument;
    hosted *self = given->hosted;
    if (!(self->placement = make_placement(self->fleet, given->name)))
        return;
    self->placement->hosted = self;
    self->placement->has_news = true;
    pthread_mutex_lock(&self->fleet->lock);
    LIST_INSERT_HEAD(&self->fleet->attached, self, link);
    pthread_mutex_unlock(&self->fleet->lock);
    journal_watch(self->journal, hear_of_sync, self);
    check_resident(self);
    observe_surroundings(self);
    publish_status(self);
}

rota_status fleet_attach(fleet *in, const attachment *given, hosted **attached, rota_error *error) {
    hosted *self = malloc(sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    rota_program *program = rota_resident_program(given->resident);
    *self = (hosted){in,
                     .program = program,
                     .engine = {given->resident,
                                program,
                                &in->box,
                                finish_job,
                                keep,
                                {program, given->batcher, in->host.box, post_output}},
                     .on_failed_run = given->on_failed_run,
                     .run_context = given->context,
                     .journal = given->journal,
                     .is_durable = given->is_durable,
                     .lock = PTHREAD_MUTEX_INITIALIZER};
    rota_status status = prepare(self, given, error);
    if (status == ROTA_OK)
        inbox_call(&in->box, move_in, &(visit){self, given->version.name});
    if (status == ROTA_OK && !self->placement)
        status = rota_fail(error, ROTA_LIMIT, "the fleet has %d programs, which is the limit",
                           MAX_FLEET_PROGRAMS);
    if (status == ROTA_OK)
        *attached = self;
    else
        free_hosted(self);
    return status;
}

static void close_down(void *self) {
    close_replica(((hosted *)self)->replica);
}

static void move_out(void *argument) {
    visit *given = argument;
    hosted *self = given->hosted;
    given->state = retain_blob(replica_state(self->replica));
    self->placement->hosted = NULL;
    self->placement->has_news = true;
    pthread_mutex_lock(&self->fleet->lock);
    LIST_REMOVE(self, link);
    pthread_mutex_unlock(&self->fleet->lock);
}

/* The next checkpoint takes the resident's state for the journal's. */
static void leave_in_resident(const hosted *self, blob *state, rota_deadline until) {
    const rota_buffers *ports = &self->program->state;
    rota_error error;
    if (!state || state == self->engine.loaded || self->program->has_sessions)
        return;
    rota_describe_buffers(ports, state->data, self->engine.tensors);
    if (rota_resident_set_state(self->engine.resident, self->engine.tensors, ports->count, until,
                                &error) != ROTA_OK)
        journal_break(self->journal, &error);
}

void fleet_detach(hosted *self, rota_deadline until) {
    if (!self)
        return;
    visit left = {self};
    inbox_call(&self->fleet->box, close_down, self);
    halt_engine(&self->engine, until);
    journal_watch(self->journal, NULL, NULL);
    inbox_call(&self->fleet->box, move_out, &left);
    leave_in_resident(self, left.state, until ? rota_max(until, rota_after(PATIENCE_NS)) : until);
    release_blob(left.state);
    free_hosted(self);
}

static void refresh(void *argument) {
    hosted *self = argument;
    check_resident(self);
    replica_revive(self->replica, rota_now());
    publish_status(self);
}

void hosted_refresh(hosted *self) {
    inbox_call(&self->fleet->box, refresh, self);
}

static void want_state(void *argument) {
    visit *given = argument;
    given->count = ++given->hosted->states_asked;
    given->hosted->wants_mark = given->wants_mark;
    replica_want_state(given->hosted->replica, rota_now());
}

static void take_state(void *argument) {
    visit *given = argument;
    given->state = given->hosted->given_state;
    given->mark = given->hosted->given_mark;
    given->hosted->given_state = NULL;
}

rota_status hosted_get_state(hosted *self, rota_deadline until, blob **state, uint64_t *mark,
                             rota_error *error) {
    visit asked = {self, .wants_mark = mark != NULL};
    inbox_call(&self->fleet->box, want_state, &asked);
    if (rota_timeline_wait(self->states_given, asked.count, until, NULL) != ROTA_OK)
        return rota_fail(error, ROTA_EXPIRED, "the deadline passed while a task was still running");
    inbox_call(&self->fleet->box, take_state, &asked);
    *state = asked.state;
    if (mark)
        *mark = asked.mark;
    return *state ? ROTA_OK : rota_fail(error, ROTA_FAILED, "the worker did not give its state");
}

static void copy_live_sessions(void *argument) {
    visit *given = argument;
    given->is_copied =
        replica_copy_sessions(given->hosted->replica, given->only, given->sessions, rota_now());
}

rota_status hosted_get_sessions(hosted *self, const session_id *only, session_table *into,
                                rota_error *error) {
    visit asked = {self, .sessions = into, only};
    inbox_call(&self->fleet->box, copy_live_sessions, &asked);
    return asked.is_copied ? ROTA_OK : rota_fail_memory(error);
}

rota_status hosted_get_frame(hosted *self, char *const *outputs, rota_frame_info *info,
                             rota_error *error) {
    frame shown = {0};
    pthread_mutex_lock(&self->lock);
    copy_frame(&shown, &self->latest);
    pthread_mutex_unlock(&self->lock);
    if (shown.count == 0)
        return rota_fail(error, ROTA_NOT_FOUND, "no run has succeeded yet");
    for (size_t i = 0; i < self->program->main->outputs.count; i++)
        unpack_output(self->program, &shown, i, outputs[i]);
    *info = shown.info;
    clear_frame(&shown);
    return ROTA_OK;
}

hosted_status hosted_get_status(hosted *self) {
    pthread_mutex_lock(&self->lock);
    hosted_status status = self->status;
    pthread_mutex_unlock(&self->lock);
    return status;
}
