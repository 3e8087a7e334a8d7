/* The runs of a periodic or continuous program. They are ordinary tasks that the supervisor
 * publishes, so crashes, timeouts and upgrades treat them as any other. */
#include "program/instance.h"
#include "resident/resident.h"
#include "resident/watching.h"

#include <string.h>
#include <sys/prctl.h>

/* After an upgrade to more ports, a run needs memory, which there may not be. */
#define RETRY_NS 10000000

/* Returns a run that has its answer, the oldest first. */
static rota_task *take_ended(rota_runs *runs) {
    size_t oldest = ROTA_RUN_SLOTS;
    for (size_t i = 0; i < ROTA_RUN_SLOTS; i++)
        if (runs->is_out[i] &&
            (oldest == ROTA_RUN_SLOTS || runs->tasks[i].order < runs->tasks[oldest].order))
            oldest = i;
    if (oldest == ROTA_RUN_SLOTS || runs->tasks[oldest].stage != ROTA_IDLE)
        return NULL;
    runs->is_out[oldest] = false;
    return &runs->tasks[oldest];
}

static void note_end(rota_resident *self, rota_task *run) {
    rota_runs *runs = &self->runs;
    rota_error reason = run->answer;
    if (reason.status == ROTA_CLOSED || (reason.status == ROTA_CANCELLED && runs->is_suspended))
        return;
    if (reason.status != ROTA_OK && runs->on_failure)
        runs->on_failure(runs->context, &reason);
    bool gives_up = rota_run_schedule_note_end(&runs->schedule, reason.status == ROTA_OK);
    if (reason.status == ROTA_OK) {
        pthread_mutex_lock(&runs->lock);
        runs->latest = run;
        uint64_t number = ++runs->latest_number;
        pthread_mutex_unlock(&runs->lock);
        rota_timeline_signal(runs->count, number, NULL);
    } else if (gives_up && self->figures.state == ROTA_RUNNING) {
        rota_error_prefix(&reason, "%u runs in a row failed", runs->schedule.failures);
        rota_give_up(self, &reason);
    }
}

static size_t count_out(const rota_runs *runs) {
    size_t count = 0;
    for (size_t i = 0; i < ROTA_RUN_SLOTS; i++)
        count += runs->is_out[i];
    return count;
}

static bool begin_run(rota_resident *self) {
    rota_runs *runs = &self->runs;
    size_t free = 0;
    while (runs->is_out[free] || &runs->tasks[free] == runs->latest)
        free++;
    rota_task *run = &runs->tasks[free];
    if (rota_task_bind(run, self->version, self->version->program->main, NULL) != ROTA_OK) {
        rota_wake_supervisor_by(self, rota_after(RETRY_NS));
        return false;
    }
    pthread_mutex_lock(&runs->lock);
    memcpy(run->window.data, self->version->run_inputs.data, run->entry->inputs.size);
    pthread_mutex_unlock(&runs->lock);
    return runs->is_out[free] = rota_task_publish(run, ROTA_NO_DEADLINE, NULL) == ROTA_OK;
}

static void keep_beat(rota_resident *self, uint64_t now) {
    rota_run_schedule *schedule = &self->runs.schedule;
    if (!schedule->next && self->ring.is_away) {
        prctl(PR_SET_TIMERSLACK, 1UL);
        rota_run_schedule_start(schedule, now);
    }
    bool has_begun =
        rota_run_schedule_is_due(schedule, now) && count_out(&self->runs) == 0 && begin_run(self);
    uint64_t overruns = rota_run_schedule_advance(schedule, now, has_begun);
    rota_wake_supervisor_by(self, schedule->next);
    if (overruns > 0) {
        pthread_mutex_lock(&self->lock);
        self->figures.overruns += overruns;
        pthread_mutex_unlock(&self->lock);
    }
}

/* A run that is queued behind another saves a trip through the host, but a second node would begin
 * it at once unless it writes the state. */
static size_t most_out(const rota_resident *self) {
    return self->version->nodes == 1 || self->version->program->main->writes_state
               ? ROTA_RUN_SLOTS - 1
               : 1;
}

void rota_plan_runs(rota_resident *self) {
    const rota_resident_options *options = &self->version->options;
    rota_run_schedule *schedule = &self->runs.schedule;
    uint64_t period = options->policy == ROTA_CONTINUOUS ? ROTA_BACK_TO_BACK : options->period_ns;
    rota_deadline next = period == schedule->period_ns ? schedule->next : ROTA_NO_DEADLINE;
    *schedule = (rota_run_schedule){period, options->most_crashes, .next = next};
}

void rota_tend_runs(rota_resident *self, uint64_t now) {
    rota_runs *runs = &self->runs;
    for (rota_task *run; (run = take_ended(runs));)
        note_end(self, run);
    if (self->figures.state != ROTA_RUNNING || self->own.is_halted || runs->is_suspended)
        rota_run_schedule_stop(&runs->schedule);
    else if (runs->schedule.period_ns > ROTA_BACK_TO_BACK)
        keep_beat(self, now);
    else if (runs->schedule.period_ns == ROTA_BACK_TO_BACK)
        while (count_out(runs) < most_out(self) && begin_run(self)) {
        }
}

/* A run that no node is there to take could wait for ever, so it is dropped. */
static bool have_runs_ended(rota_resident *self) {
    rota_runs *runs = &self->runs;
    for (size_t i = 0; i < ROTA_RUN_SLOTS; i++)
        if (runs->is_out[i] && !self->ring.is_away)
            rota_task_cancel(&runs->tasks[i]);
    return count_out(runs) == 0;
}

static rota_status suspend(rota_resident *self, void *is_suspended, rota_deadline until,
                           rota_error *error) {
    (void)error;
    self->runs.is_suspended = *(bool *)is_suspended;
    if (self->runs.is_suspended)
        rota_supervise_until(self, have_runs_ended, until);
    return ROTA_OK;
}

rota_status rota_resident_suspend_runs(rota_resident *self, bool is_suspended, rota_error *error) {
    return rota_resident_command(self, suspend, &is_suspended, ROTA_NO_DEADLINE, error);
}

void rota_resident_watch_runs(rota_resident *self, rota_run_watcher *watcher, void *context) {
    self->runs.on_failure = watcher;
    self->runs.context = context;
}

/* Takes the runs' lock, unless it fails. */
static rota_status lock_runs(rota_resident *self, rota_error *error) {
    ROTA_TRY(rota_resident_check(self, error));
    pthread_mutex_lock(&self->runs.lock);
    if (self->version->options.policy != ROTA_ON_DEMAND)
        return ROTA_OK;
    pthread_mutex_unlock(&self->runs.lock);
    return rota_fail(error, ROTA_INVALID, "the resident is neither periodic nor continuous");
}

static rota_status copy_inputs(rota_resident *self, const rota_tensor *inputs, size_t count,
                               bool is_inwards, rota_error *error) {
    ROTA_TRY(lock_runs(self, error));
    const rota_buffers *ports = &self->version->program->main->inputs;
    rota_status status = rota_check_tensors(ports, inputs, count, "input", error);
    for (size_t i = 0; status == ROTA_OK && i < ports->count; i++) {
        char *ours = self->version->run_inputs.data + ports->items[i].offset;
        void *theirs = inputs[i].data;
        if (ports->items[i].size > 0)
            memcpy(is_inwards ? ours : theirs, is_inwards ? theirs : ours, ports->items[i].size);
    }
    pthread_mutex_unlock(&self->runs.lock);
    return status;
}

rota_status rota_resident_set_inputs(rota_resident *self, const rota_tensor *inputs, size_t count,
                                     rota_error *error) {
    return copy_inputs(self, inputs, count, true, error);
}

rota_status rota_resident_get_inputs(rota_resident *self, const rota_tensor *inputs, size_t count,
                                     rota_error *error) {
    return copy_inputs(self, inputs, count, false, error);
}

rota_timeline *rota_resident_runs(rota_resident *self) {
    return self ? self->runs.count : NULL;
}

static rota_status copy_latest(const rota_runs *runs, const rota_tensor *outputs, size_t count,
                               uint64_t *run, rota_error *error) {
    if (!runs->latest)
        return rota_fail(error, ROTA_NOT_FOUND, "no run has succeeded yet");
    const rota_buffers *ports = &runs->latest->entry->outputs;
    ROTA_TRY(rota_check_tensors(ports, outputs, count, "output", error));
    rota_task_read(runs->latest, outputs);
    if (run)
        *run = runs->latest_number;
    return ROTA_OK;
}

rota_status rota_resident_get_outputs(rota_resident *self, const rota_tensor *outputs, size_t count,
                                      uint64_t *run, rota_error *error) {
    ROTA_TRY(lock_runs(self, error));
    rota_status status = copy_latest(&self->runs, outputs, count, run, error);
    pthread_mutex_unlock(&self->runs.lock);
    return status;
}
