/* Upgrade and rollback. The old worker stays, halted, until the new one holds the block. */
#include "base/sized.h"
#include "program/compare.h"
#include "program/params.h"
#include "resident/options.h"
#include "resident/resident.h"
#include "resident/shared_memory.h"

typedef struct upgrade {
    rota_resident_version *version; /* the new one, until it is staged; null to roll back */
    rota_deadline until;
    bool resets;
    bool switches;     /* at once */
    uint64_t based_on; /* the version that it was made from, and has to follow; or 0 */
    bool is_outdated;  /* another has come between */
} upgrade;

static bool has_replied(rota_resident *self) {
    const rota_child *candidate = &self->own.candidate;
    return candidate->doom.status || candidate->phase == ROTA_PHASE_LOADED ||
           candidate->phase == ROTA_PHASE_HALTED;
}

static rota_status await_candidate(rota_resident *self, rota_deadline until, rota_error *error) {
    rota_child *candidate = &self->own.candidate;
    if (!rota_supervise_until(self, has_replied, until))
        return rota_fail(error, ROTA_EXPIRED, "the deadline passed while the new version loaded");
    if (!candidate->doom.status)
        return ROTA_OK;
    if (candidate->phase != ROTA_PHASE_ABSENT)
        rota_child_end(candidate, NULL);
    return rota_fail(error, candidate->doom.status, "%s", candidate->doom.message);
}

static rota_status load_candidate(rota_resident *self, rota_resident_version *version,
                                  rota_deadline until, rota_error *error) {
    rota_child *candidate = &self->own.candidate;
    rota_error cause;
    do {
        ROTA_TRY(rota_child_spawn(candidate, version, error));
        if (await_candidate(self, until, &cause) == ROTA_OK)
            return ROTA_OK;
    } while (candidate->phase == ROTA_PHASE_ABSENT && rota_version_try_next(version, &cause));
    return rota_fail(error, cause.status, "%s", cause.message);
}

static bool has_drained(rota_resident *self) {
    pthread_mutex_lock(&self->lock);
    bool has = self->ring.ringed == 0 && !self->ring.has_members;
    pthread_mutex_unlock(&self->lock);
    return has || self->own.is_halted || self->own.candidate.doom.status;
}

static bool has_stood_aside(rota_resident *self) {
    rota_phase phase = self->own.child.phase;
    return !self->ring.is_away && !rota_owes_state(self) &&
           (phase == ROTA_PHASE_HALTED || phase == ROTA_PHASE_ABSENT);
}

/* Returns whether the worker holds iterative requests. */
static bool set_draining(rota_resident *self, bool is_draining) {
    pthread_mutex_lock(&self->lock);
    self->ring.is_draining = is_draining;
    rota_ring_write_orders(self);
    bool has_members = self->ring.has_members;
    pthread_mutex_unlock(&self->lock);
    return has_members;
}

static rota_status drain(rota_resident *self, rota_deadline until, rota_error *error) {
    if (set_draining(self, true) && self->own.is_halted)
        return rota_fail(error, ROTA_BUSY,
                         "it is halted in the middle of requests: resume it first");
    if (rota_supervise_until(self, has_drained, until)) {
        self->own.is_replaced = true;
        if (rota_supervise_until(self, has_stood_aside, until))
            return ROTA_OK;
    }
    return rota_fail(error, ROTA_EXPIRED, "the deadline passed while the old version was busy");
}

static bool have_same_counters(const rota_program *a, const rota_program *b) {
    bool is_same = a->counter_count == b->counter_count;
    for (size_t i = 0; is_same && i < a->counter_count; i++)
        is_same = strcmp(a->counter_names[i], b->counter_names[i]) == 0;
    return is_same;
}

static void swap_pages(rota_pages *a, rota_pages *b) {
    rota_pages first = *a;
    *a = *b;
    *b = first;
}

/* Under both locks. */
static void hand_over_runs(rota_resident *self, rota_resident_version *old,
                           rota_resident_version *new) {
    rota_runs *runs = &self->runs;
    bool has_runs = new->options.policy != ROTA_ON_DEMAND;
    if (has_runs && old->options.policy != ROTA_ON_DEMAND &&
        rota_same_ports(&old->program->main->inputs, &new->program->main->inputs, NULL))
        swap_pages(&old->run_inputs, &new->run_inputs);
    if (runs->latest && (!has_runs || !rota_same_ports(&runs->latest->entry->outputs,
                                                       &new->program->main->outputs, NULL)))
        runs->latest = NULL;
    for (rota_task *run = runs->tasks; !has_runs && run < runs->tasks + ROTA_RUN_SLOTS; run++)
        if (run->stage != ROTA_IDLE) {
            rota_error_set(&run->answer, ROTA_CLOSED, "the new version has no runs");
            rota_end_task(run);
        }
    rota_plan_runs(self);
}

/* The old version is left as the staged one, to be dropped. */
static void switch_versions(rota_resident *self) {
    rota_resident_version *old = self->version;
    rota_resident_version *new = self->own.staged;
    bool resets = self->own.staged_resets;
    if (!resets && old->layout.state_size > 0)
        swap_pages(&old->snapshot, &new->snapshot);
    ROTA_HOST_RESET(self->block, !self->ring.is_away, self->block->worker.traced, 0);
    new->number = old->number + 1;

    pthread_mutex_lock(&self->runs.lock);
    pthread_mutex_lock(&self->lock);
    rota_forget_calls(self);
    if (resets || !have_same_counters(old->program, new->program))
        rota_ring_set_counters(self, NULL);
    self->version = new;
    self->figures.version = new->number;
    self->figures.kept_state = !resets && new->layout.state_size > 0;
    self->figures.can_roll_back = !self->is_shared;
    self->figures.spawns++;
    self->ring.is_draining = self->ring.has_served = false;
    rota_ring_renew(self);
    hand_over_runs(self, old, new);
    for (rota_task *task = self->free; task; task = task->next_free)
        rota_task_unbind(task);
    pthread_mutex_unlock(&self->lock);
    pthread_mutex_unlock(&self->runs.lock);

    rota_close(&self->own.previous_bundle);
    if (!self->is_shared) { /* a server rolls back from its disk */
        self->own.previous_bundle = old->bundle;
        old->bundle = -1;
    }
    self->own.staged = old;
}

static bool at_once(rota_resident *self) {
    (void)self;
    return true;
}

static const char *fate_of_state(const rota_resident *self) {
    if (self->version->layout.state_size == 0)
        return "";
    return self->figures.kept_state ? "the state was carried over" : "the state was reset";
}

static void take_over(rota_resident *self, uint64_t paused_at) {
    rota_supervision *own = &self->own;
    switch_versions(self);
    rota_child old = own->child;
    own->child = own->candidate;
    own->candidate = old;
    own->is_fresh = own->state_is_new = true;
    own->is_replaced = false;
    own->crashes = own->caller_crashes = 0;
    own->restart_at = own->crashed_at = 0;
    if (self->figures.state == ROTA_GIVEN_UP)
        rota_set_run_state(self, ROTA_RUNNING);
    rota_supervise_until(self, at_once, ROTA_NO_DEADLINE);
    pthread_mutex_lock(&self->lock);
    self->figures.pause_ns = rota_now() - paused_at;
    pthread_mutex_unlock(&self->lock);
    rota_note_worker(self);
    rota_tell_news(self, ROTA_NEWS_UPGRADED, fate_of_state(self));
}

static rota_status unstage(rota_resident *self, void *unused, rota_deadline until,
                           rota_error *error) {
    (void)unused;
    (void)until;
    (void)error;
    rota_child_dismiss(&self->own.candidate);
    rota_version_close(self->own.staged);
    self->own.staged = NULL;
    return ROTA_OK;
}

static rota_status check_candidate(const rota_resident *self, rota_error *error) {
    const rota_error *doom = &self->own.candidate.doom;
    if (!self->own.staged)
        return rota_fail(error, ROTA_NOT_FOUND, "no version is staged");
    if (doom->status)
        return rota_fail(error, doom->status, "the new version: %s", doom->message);
    return ROTA_OK;
}

static rota_status replace(rota_resident *self, rota_deadline until, rota_error *error) {
    ROTA_TRY(check_candidate(self, error));
    self->own.wants_state = !self->own.staged_resets;
    ROTA_TRY(drain(self, until, error));
    ROTA_TRY(check_candidate(self, error));
    if (!self->own.staged_resets)
        ROTA_TRY(rota_check_snapshot(self, error));
    self->own.wants_state = false;
    uint64_t paused_at = rota_now();
    pthread_mutex_lock(&self->lock);
    rota_ring_renew(self);
    pthread_mutex_unlock(&self->lock);
    rota_attach(self, &self->own.candidate, self->own.staged);
    self->own.state_is_new = true;
    ROTA_TRY(await_candidate(self, until, error));
    take_over(self, paused_at);
    return ROTA_OK;
}

static rota_status switch_over(rota_resident *self, void *unused, rota_deadline until,
                               rota_error *error) {
    rota_status status = replace(self, until, error);
    unstage(self, unused, until, error);
    self->own.is_replaced = self->own.wants_state = false;
    set_draining(self, false);
    return status;
}

static rota_status load_staged(rota_resident *self, rota_deadline until, rota_error *error) {
    rota_resident_version *staged = self->own.staged;
    if (!self->own.staged_resets)
        ROTA_TRY(rota_check_state_carries(self->version->program, staged->program,
                                          self->is_shared
                                              ? "Give --reset, or reset=true, to start afresh"
                                              : "Ask for a reset to start afresh",
                                          error));
    ROTA_TRY(load_candidate(self, staged, until, error));
    return rota_windows_fit(&self->windows, self->slot_count, staged->window_size, error);
}

static rota_status stage(rota_resident *self, void *argument, rota_deadline until,
                         rota_error *error) {
    upgrade *change = argument;
    if ((change->is_outdated = change->based_on && change->based_on != self->version->number))
        return ROTA_OK;
    if (!change->version) {
        if (self->own.previous_bundle < 0)
            return rota_fail(error, ROTA_NOT_FOUND, "there is no earlier version");
        ROTA_TRY(rota_version_open((rota_origin){.bundle = &self->own.previous_bundle},
                                   &self->version->options, &change->version, error));
    }
    unstage(self, NULL, until, error);
    self->own.staged = change->version;
    self->own.staged_resets = change->resets;
    change->version = NULL;
    rota_status status = load_staged(self, until, error);
    if (status != ROTA_OK)
        unstage(self, NULL, until, error);
    return status == ROTA_OK && change->switches ? switch_over(self, NULL, until, error) : status;
}

static rota_resident_version *take_present(rota_resident *self) {
    pthread_mutex_lock(&self->lock);
    rota_resident_version *present = self->version;
    atomic_fetch_add(&present->references, 1);
    pthread_mutex_unlock(&self->lock);
    return present;
}

/* The file is read on the caller's thread, so that the supervisor stays alert. */
static rota_status open_next(rota_resident *self, rota_origin origin,
                             const rota_resident_options *given, rota_resident_version **next,
                             rota_error *error) {
    rota_resident_version *present = take_present(self);
    rota_resident_options options = given ? *given : present->options;
    options.tasks = present->options.tasks;
    options.context = present->options.context;
    options.on_news = present->options.on_news;
    rota_status status = rota_resident_options_check(&options, error);
    if (status == ROTA_OK)
        status = rota_version_open(origin, &options, next, error);
    rota_version_close(present);
    return status;
}

rota_status rota_resident_stage(rota_resident *self, rota_origin origin,
                                const rota_resident_options *options, bool resets,
                                rota_program **program, rota_error *error) {
    *program = NULL;
    ROTA_TRY(rota_resident_check_may_wait(self, error));
    upgrade change = {.resets = resets};
    ROTA_TRY(open_next(self, origin, options, &change.version, error));
    rota_program *opened = change.version->program;
    rota_program_retain(opened);
    rota_status status = rota_resident_command(self, stage, &change, ROTA_NO_DEADLINE, error);
    rota_version_close(change.version);
    if (status == ROTA_OK)
        *program = opened;
    else
        rota_program_release(opened);
    return status;
}

rota_status rota_resident_switch(rota_resident *self, rota_deadline until, rota_error *error) {
    rota_status status = rota_resident_command(self, switch_over, NULL, until, error);
    if (status == ROTA_EXPIRED) /* perhaps before the supervisor took the command */
        rota_resident_unstage(self);
    return status;
}

void rota_resident_unstage(rota_resident *self) {
    rota_resident_command(self, unstage, NULL, ROTA_NO_DEADLINE, NULL);
}

static rota_status read_options(rota_resident *self, const rota_upgrade_options *options,
                                upgrade *change, rota_error *error) {
    if (options)
        ROTA_TRY(rota_check_options(rota_upgrade_options, options, error));
    *change = (upgrade){.until = options ? options->until : ROTA_NO_DEADLINE,
                        .resets = options && options->resets,
                        .switches = true};
    return rota_resident_check_may_wait(self, error);
}

static rota_status carry_out(rota_resident *self, upgrade *change, rota_error *error) {
    rota_status status = rota_resident_command(self, stage, change, change->until, error);
    rota_version_close(change->version);
    change->version = NULL;
    return status;
}

static rota_status upgrade_from(rota_resident *self, rota_origin *origin,
                                const rota_upgrade_options *options, rota_error *error) {
    upgrade change;
    ROTA_TRY(read_options(self, options, &change, error));
    if (origin) {
        origin->until = change.until;
        ROTA_TRY(open_next(self, *origin, NULL, &change.version, error));
    }
    return carry_out(self, &change, error);
}

static rota_status open_with_params(rota_resident *self, const rota_named_tensor *params,
                                    size_t count, upgrade *change, rota_error *error) {
    rota_resident_version *present = take_present(self);
    change->based_on = present->number;
    rota_pages pages;
    rota_status status =
        rota_file_with_params(present->program, params, count, &pages, &(size_t){0}, error);
    rota_version_close(present);
    ROTA_TRY(status);
    rota_file file = rota_file_adopt(pages);
    status = open_next(self, (rota_origin){.file = &file, .until = change->until}, NULL,
                       &change->version, error);
    rota_file_close(&file);
    return status;
}

/* It starts over if another upgrade comes first, which it would otherwise undo. */
rota_status rota_resident_set_params(rota_resident *self, const rota_named_tensor *params,
                                     size_t count, const rota_upgrade_options *options,
                                     rota_error *error) {
    upgrade change;
    ROTA_TRY(read_options(self, options, &change, error));
    do {
        ROTA_TRY(open_with_params(self, params, count, &change, error));
        ROTA_TRY(carry_out(self, &change, error));
    } while (change.is_outdated);
    return ROTA_OK;
}

rota_status rota_resident_upgrade(rota_resident *self, const char *path,
                                  const rota_upgrade_options *options, rota_error *error) {
    if (!path)
        return rota_fail(error, ROTA_INVALID, "the path is null");
    return upgrade_from(self, &(rota_origin){.path = path}, options, error);
}

rota_status rota_resident_upgrade_memory(rota_resident *self, const void *bytes, size_t size,
                                         const rota_upgrade_options *options, rota_error *error) {
    if (!bytes && size > 0)
        return rota_fail(error, ROTA_INVALID, "the program's bytes are null");
    return upgrade_from(self, &(rota_origin){.bytes = {bytes, size}}, options, error);
}

rota_status rota_resident_rollback(rota_resident *self, const rota_upgrade_options *options,
                                   rota_error *error) {
    return upgrade_from(self, NULL, options, error);
}
