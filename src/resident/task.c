/* Tasks as callers see them. */

#include "base/wait.h"
#include "resident/resident.h"

#include <string.h>

static void listen_and_nudge(rota_task *task, uint32_t listener, uint64_t expected) {
    rota_resident *self = task->resident;
    pthread_mutex_lock(&self->lock);
    task->expected = rota_max(task->expected, expected);
    rota_ring_listen(task, task->listeners | listener);
    unsigned wakes = rota_ring_nudge(self);
    pthread_mutex_unlock(&self->lock);
    rota_ring_wake(self, wakes);
}

static void expect(rota_sponsor *sponsor, uint64_t value) {
    listen_and_nudge(ROTA_CONTAINER(sponsor, rota_task, sponsor), ROTA_RINGS_BELL, value);
}

static void release(rota_sponsor *sponsor) {
    rota_resident_release(ROTA_CONTAINER(sponsor, rota_task, sponsor)->resident);
}

static void expect_completions(rota_sponsor *sponsor, uint64_t value) {
    rota_resident *self = ROTA_CONTAINER(sponsor, rota_resident, completions_sponsor);
    pthread_mutex_lock(&self->lock);
    self->ring.awaited = rota_max(self->ring.awaited, value);
    rota_ring_write_orders(self);
    unsigned wakes = rota_ring_nudge(self);
    pthread_mutex_unlock(&self->lock);
    rota_ring_wake(self, wakes);
}

static void release_completions(rota_sponsor *sponsor) {
    rota_resident_release(ROTA_CONTAINER(sponsor, rota_resident, completions_sponsor));
}

rota_timeline *rota_resident_completions(rota_resident *self) {
    return self ? self->completions : NULL;
}

ROTA_COLD rota_status rota_tasks_create(rota_resident *self, rota_error *error) {
    ROTA_TRY(
        rota_timeline_follow(&self->block->worker.completions, NULL, &self->completions, error));
    self->completions_sponsor = (rota_sponsor){0, expect_completions, release_completions};
    self->completions->sponsor = &self->completions_sponsor;
    rota_resident_retain(self);
    uint32_t count = self->version->options.tasks + ROTA_OWN_SLOTS;
    if (!(self->tasks = rota_zeroed_lines(count, sizeof *self->tasks)))
        return rota_fail_memory(error);
    for (; self->slot_count < count; self->slot_count++) {
        rota_task *task = &self->tasks[self->slot_count];
        task->resident = self;
        task->slot = self->slot_count;
        task->sponsor = (rota_sponsor){0, expect, release};
        ROTA_TRY(rota_timeline_follow(&self->block->worker.answers[task->slot].sequence, NULL,
                                      &task->timeline, error));
        task->timeline->sponsor = &task->sponsor;
        rota_resident_retain(self);
    }
    for (uint32_t slot = self->version->options.tasks; slot-- > 0;)
        rota_task_set_free(&self->tasks[slot]);
    self->runs.tasks = self->tasks + self->version->options.tasks;
    rota_task *replay = self->runs.tasks + ROTA_RUN_SLOTS;
    self->tasks[count - 1].is_batchers = true;
    replay->is_replay = true;
    replay->expected = UINT64_MAX;
    for (rota_task *run = self->runs.tasks; run < self->runs.tasks + ROTA_RUN_SLOTS; run++) {
        run->is_run = true;
        run->expected = UINT64_MAX;
    }
    for (rota_task *task = self->tasks; task < self->tasks + count; task++)
        ROTA_TRY(rota_task_make_room(task, self->version->program, error));
    return ROTA_OK;
}

void rota_task_unbind(rota_task *task) {
    rota_program_release(task->program);
    task->program = NULL;
    task->entry = NULL;
}

void rota_task_set_free(rota_task *task) {
    rota_resident *self = task->resident;
    if (task->program && task->program != self->version->program)
        rota_task_unbind(task);
    task->is_orphan = false;
    task->next_free = self->free;
    self->free = task;
    if (self->openers > 0)
        pthread_cond_signal(&self->has_room);
}

static rota_status find_entry(const rota_program *program, const char *name,
                              const rota_entry **entry, rota_error *error) {
    *entry = name ? rota_program_find_entry(program, name) : program->main;
    if (!*entry)
        return rota_fail(error, ROTA_INVALID, "no entry is named \"%s\"", name ? name : "main");
    if (!rota_takes_tasks(*entry))
        return rota_fail(error, ROTA_INVALID,
                         "entry \"%s\" is one stage of an iterative request: call \"main\", or "
                         "give it to a batcher",
                         name);
    return ROTA_OK;
}

/* A free task stays as it was, so opening the same entry again costs nothing. */
static rota_status bind_locked(rota_task *task, const rota_resident_version *version,
                               const rota_entry *entry, rota_error *error) {
    task->mirror.is_sound &= task->first_version == version->number;
    task->version = task->first_version = version->number;
    task->state_room = version->state_room;
    task->entry_index = (uint16_t)entry->index;
    task->session = NULL;
    task->has_session = false;
    if (task->entry == entry && entry->size_count == 0)
        return ROTA_OK;
    if (task->program != version->program) {
        rota_task_unbind(task);
        ROTA_TRY(rota_task_make_room(task, version->program, error));
        rota_program_retain(task->program = version->program);
    }
    rota_windows_place(&task->resident->windows, task->slot,
                       rota_window_room(entry, version->state_room), &task->window);
    task->entry = entry;
    rota_task_describe(task);
    return ROTA_OK;
}

rota_status rota_task_bind(rota_task *task, const rota_resident_version *version,
                           const rota_entry *entry, rota_error *error) {
    pthread_mutex_lock(&task->resident->lock);
    rota_status status = bind_locked(task, version, entry, error);
    pthread_mutex_unlock(&task->resident->lock);
    return status;
}

static rota_status open_locked(rota_resident *self, const char *name, rota_deadline until,
                               rota_task **opened, rota_error *error) {
    if (!self->free && !rota_is_supervising(self)) {
        self->openers++;
        while (!self->free && rota_resident_await(self, &self->has_room, until)) {
        }
        self->openers--;
    }
    rota_task *task = self->free;
    if (!task)
        return rota_fail(error, ROTA_FULL, "all %u of the resident's tasks are open",
                         self->version->options.tasks);
    self->free = task->next_free;
    const rota_entry *entry;
    rota_status status = find_entry(self->version->program, name, &entry, error);
    if (status == ROTA_OK)
        status = bind_locked(task, self->version, entry, error);
    if (status != ROTA_OK) {
        rota_task_set_free(task);
        return status;
    }
    task->answer.status = ROTA_INVALID;
    strcpy(task->answer.message, "the task has not been published");
    *opened = task;
    return ROTA_OK;
}

rota_status rota_task_open(rota_resident *self, const char *entry, rota_deadline until,
                           rota_task **task, rota_error *error) {
    *task = NULL;
    ROTA_TRY(rota_resident_check(self, error));
    pthread_mutex_lock(&self->lock);
    rota_status status = open_locked(self, entry, until, task, error);
    pthread_mutex_unlock(&self->lock);
    return status;
}

const rota_tensor *rota_task_inputs(const rota_task *task) {
    return task ? task->tensors : NULL;
}

const rota_tensor *rota_task_outputs(const rota_task *task) {
    return task ? task->tensors + task->entry->inputs.count : NULL;
}

rota_point rota_task_point(const rota_task *task) {
    return task ? (rota_point){task->timeline, task->sequence} : (rota_point){0};
}

static bool is_idle(const rota_task *task) {
    return atomic_load_explicit(&task->stage, memory_order_acquire) == ROTA_IDLE;
}

/* Whoever takes in an answer also announces it, since the supervisor will not find it. */
static void take_answer(rota_task *task) {
    pthread_mutex_lock(&task->resident->lock);
    if (!is_idle(task))
        rota_ring_settle(task);
    bool is_awaited = task->resident->ring.orders.rings_always;
    pthread_mutex_unlock(&task->resident->lock);
    if (is_awaited)
        rota_resident_ring_bell(task->resident);
    rota_timeline_poll(task->timeline);
}

static bool is_over(rota_task *task) {
    if (is_idle(task))
        return true;
    if (!rota_task_has_answer(task))
        return false;
    take_answer(task);
    return true;
}

static rota_status check_task(const rota_task *task, rota_error *error) {
    return task ? rota_resident_check(task->resident, error)
                : rota_fail(error, ROTA_INVALID, "the task is null");
}

rota_status rota_task_check_idle(rota_task *task, rota_error *error) {
    ROTA_TRY(check_task(task, error));
    return is_over(task) ? ROTA_OK : rota_fail(error, ROTA_BUSY, "the task is still out");
}

rota_status rota_task_publish(rota_task *task, rota_deadline deadline, rota_error *error) {
    ROTA_TRY(rota_task_check_idle(task, error));
    if (rota_has_passed(deadline))
        return rota_fail(error, ROTA_EXPIRED, "the task's deadline passed");
    if (task->session || (task->entry && task->entry->size_count > 0))
        ROTA_TRY(rota_task_load(task, error));
    rota_resident *self = task->resident;
    rota_ring *ring = &self->ring;
    unsigned wakes = 0;
    pthread_mutex_lock(&self->lock);
    rota_status status = rota_ring_accept(task, deadline, &wakes, error);
    bool is_news =
        status == ROTA_OK && (!ring->is_patrolled || (deadline && deadline < ring->wakes_at));
    if (is_news) {
        ring->is_patrolled = true;
        ring->wakes_at = ROTA_NO_WAIT;
    }
    pthread_mutex_unlock(&self->lock);
    rota_ring_wake(self, wakes);
    if (status != ROTA_OK)
        rota_task_unload(task, false);
    if (is_news)
        rota_resident_ring_bell(self);
    return status;
}

/* When the supervisor ends a task it cannot change the word, so it wakes until `asleep_for` does.
 */
static void sleep_on_answer(rota_task *task, rota_deadline until) {
    const uint64_t *word = &task->resident->block->worker.answers[task->slot].sequence;
    listen_and_nudge(task, ROTA_WAKES_SLEEPER, 0);
    ROTA_STORE_FIRST(&task->asleep_for, task->sequence);
    uint32_t seen = (uint32_t)ROTA_READ(*word, SEQ_CST);
    if (!rota_task_has_answer(task))
        rota_shared_sleep(word, seen, until);
    atomic_store(&task->asleep_for, 0);
}

static bool await_answer(rota_task *task, rota_deadline until) {
    rota_vigil vigil = {&task->timeline->words->gate, &task->timeline->patience, until};
    bool has_come;
    while (!(has_come = is_over(task))) {
        if (rota_vigil_spin(&vigil))
            continue;
        if (rota_has_passed(until) || rota_is_supervising(task->resident)) {
            listen_and_nudge(task, 0, 0);
            break;
        }
        sleep_on_answer(task, until);
    }
    rota_vigil_end(&vigil);
    return has_come;
}

rota_status rota_task_wait(rota_task *task, rota_deadline until, rota_error *error) {
    ROTA_TRY(check_task(task, error));
    if (!await_answer(task, until))
        return rota_fail(error, ROTA_BUSY, "the task is still out");
    if (atomic_load(&task->timeline->words->value) < task->sequence)
        rota_timeline_notify(task->timeline, task->sequence, NULL);
    if (task->answer.status != ROTA_OK && error)
        *error = task->answer;
    return task->answer.status;
}

static void cancel(rota_task *task, rota_deadline moment, bool aborts) {
    if (check_task(task, NULL) != ROTA_OK)
        return;
    pthread_mutex_lock(&task->resident->lock);
    bool is_news = !is_idle(task) && !task->kill_at && (!task->stop_at || moment < task->stop_at);
    if (is_news) {
        task->stop_at = moment;
        task->stop_status = ROTA_CANCELLED;
    }
    if (aborts && !is_idle(task) && !task->is_aborted)
        is_news = task->is_aborted = true;
    pthread_mutex_unlock(&task->resident->lock);
    if (is_news)
        rota_resident_ring_bell(task->resident);
}

void rota_task_cancel(rota_task *task) {
    cancel(task, ROTA_NO_WAIT, false);
}

void rota_task_cancel_at(rota_task *task, rota_deadline moment) {
    cancel(task, moment, false);
}

void rota_task_abort(rota_task *task) {
    cancel(task, ROTA_NO_WAIT, true);
}

void rota_task_interrupt(rota_task *task) {
    rota_shared_block *block = task->resident->block;
    pthread_mutex_lock(&task->resident->lock);
    task->is_interrupted = true;
    ROTA_HOST_WRITE(block, block->host.heeds[task->slot].cancel.requested, 1, RELAXED);
    pthread_mutex_unlock(&task->resident->lock);
}

void rota_task_close(rota_task *task) {
    if (check_task(task, NULL) != ROTA_OK)
        return;
    rota_resident *self = task->resident;
    is_over(task);
    pthread_mutex_lock(&self->lock);
    bool is_missed = false;
    if (is_idle(task)) {
        rota_task_set_free(task);
    } else {
        task->is_orphan = true;
        rota_ring_listen(task, ROTA_RINGS_BELL);
        is_missed = rota_task_has_answer(task);
    }
    pthread_mutex_unlock(&self->lock);
    if (is_missed)
        rota_resident_ring_bell(self);
}
