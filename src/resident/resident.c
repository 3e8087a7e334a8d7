/* A resident's options, its creation and its end. */
#include "resident/resident.h"

#include "base/thread.h"
#include "resident/options.h"
#include "resident/shared_memory.h"

#include <stdlib.h>
#include <sys/eventfd.h>

rota_status rota_resident_check(const rota_resident *self, rota_error *error) {
    if (!self)
        return rota_fail(error, ROTA_INVALID, "the resident is null");
    if (self->fork_depth != rota_fork_depth())
        return rota_fail(error, ROTA_CLOSED, "the worker belongs to the parent of this process");
    return ROTA_OK;
}

rota_status rota_resident_check_may_wait(const rota_resident *self, rota_error *error) {
    ROTA_TRY(rota_resident_check(self, error));
    if (rota_is_supervising(self))
        return rota_fail(error, ROTA_BUSY, "a callback cannot wait for its own resident");
    return ROTA_OK;
}

void rota_resident_ring_bell(const rota_resident *self) {
    eventfd_write(self->bell, 1);
}

bool rota_resident_await(rota_resident *self, pthread_cond_t *condition, rota_deadline until) {
    if (rota_has_passed(until))
        return false;
    struct timespec moment = rota_timespec(until);
    if (until)
        pthread_cond_timedwait(condition, &self->lock, &moment);
    else
        pthread_cond_wait(condition, &self->lock);
    return true;
}

static rota_status prepare(rota_resident *self, rota_origin origin,
                           const rota_resident_options *options, rota_error *error) {
    ROTA_TRY(rota_version_open(origin, options, &self->version, error));
    rota_plan_runs(self);
    self->figures.version = self->version->number = 1;
    self->figures.backend = rota_backend_name(rota_version_choice(self->version).kind);
    self->ring.nodes = self->version->nodes;
    if ((self->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return rota_fail_errno(error, "cannot make a resident");
    ROTA_TRY(rota_memfd_create("rota-block", sizeof(rota_shared_block), &self->block_fd, error));
    ROTA_TRY(
        rota_shared_map(self->block_fd, 0, sizeof(rota_shared_block), &self->block_pages, error));
    self->block = (rota_shared_block *)self->block_pages.data;
    ROTA_TRY(rota_tasks_create(self, error));
    ROTA_TRY(rota_windows_fit(&self->windows, self->slot_count, self->version->window_size, error));
    ROTA_TRY(rota_timeline_create(0, NULL, &self->runs.count, error));
    ROTA_TRY(rota_thread_start(&self->supervisor, "rota-supervisor", rota_supervise, self, error));
    self->has_supervisor = true;
    if (options->is_stopped)
        return ROTA_OK;
    rota_status status = rota_resident_start(self, ROTA_NO_DEADLINE, error);
    if (status != ROTA_OK && origin.path)
        rota_error_prefix(error, "%s", origin.path);
    return status;
}

static void init_condition(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

rota_status rota_resident_create_from(rota_origin origin, const rota_resident_options *options,
                                      rota_resident **created, rota_error *error) {
    static const rota_resident_options defaults = {sizeof defaults};
    options = options ? options : &defaults;
    ROTA_TRY(rota_resident_options_check(options, error));
    rota_resident *self = rota_zeroed_lines(1, sizeof *self);
    if (!self)
        return rota_fail_memory(error);
    atomic_init(&self->references, 1);
    self->fork_depth = rota_fork_depth();
    self->bell = self->block_fd = self->windows.fd = self->own.previous_bundle = -1;
    self->own.stall_ns = ROTA_STALL_NS;
    self->lock = ROTA_BRIEF_LOCK;
    TAILQ_INIT(&self->ring.tasks);
    self->runs.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    init_condition(&self->has_room);
    init_condition(&self->has_command_news);
    rota_status status = prepare(self, origin, options, error);
    if (status == ROTA_OK)
        *created = self;
    else
        rota_resident_destroy(self);
    return status;
}

rota_status rota_resident_create(const char *path, const rota_resident_options *options,
                                 rota_resident **resident, rota_error *error) {
    *resident = NULL;
    if (!path)
        return rota_fail(error, ROTA_INVALID, "the path is null");
    return rota_resident_create_from((rota_origin){.path = path}, options, resident, error);
}

rota_status rota_resident_create_memory(const void *bytes, size_t size,
                                        const rota_resident_options *options,
                                        rota_resident **resident, rota_error *error) {
    *resident = NULL;
    if (!bytes && size > 0)
        return rota_fail(error, ROTA_INVALID, "the program's bytes are null");
    return rota_resident_create_from((rota_origin){.bytes = {bytes, size}}, options, resident,
                                     error);
}

void rota_resident_retain(rota_resident *self) {
    if (self)
        atomic_fetch_add(&self->references, 1);
}

/* What is left by now is what a retained timeline, or a grant, may still touch. */
void rota_resident_release(rota_resident *self) {
    if (!self || atomic_fetch_sub(&self->references, 1) > 1)
        return;
    rota_shared_unmap(&self->block_pages);
    rota_close(&self->bell);
    free(self->tasks);
    free(self);
}

static void end_timeline(const rota_resident *self, rota_timeline *timeline) {
    if (self->fork_depth == rota_fork_depth())
        rota_timeline_fail(timeline, ROTA_CLOSED, "the resident was destroyed");
    rota_timeline_release(timeline);
}

void rota_resident_destroy(rota_resident *self) {
    if (!self)
        return;
    if (self->fork_depth != rota_fork_depth()) {
        rota_child_disown(&self->own.child);
        rota_child_disown(&self->own.candidate);
    } else if (self->has_supervisor) {
        pthread_mutex_lock(&self->lock);
        self->is_ending = true;
        pthread_mutex_unlock(&self->lock);
        rota_resident_ring_bell(self);
        pthread_join(self->supervisor, NULL);
    }
    for (size_t target = 0; target < ROTA_MAX_TARGETS; target++)
        rota_resident_release(self->grants[target]);
    end_timeline(self, self->runs.count);
    end_timeline(self, self->completions);
    for (rota_task *task = self->tasks; task < self->tasks + self->slot_count; task++) {
        end_timeline(self, task->timeline);
        rota_task_unbind(task);
        free(task->tensors);
        free(task->dims);
    }
    rota_windows_free(&self->windows);
    rota_version_close(self->version);
    rota_version_close(self->own.staged);
    rota_close(&self->own.previous_bundle);
    rota_close(&self->block_fd);
    rota_resident_release(self);
}

rota_program *rota_resident_program(rota_resident *self) {
    if (rota_resident_check(self, NULL) != ROTA_OK)
        return NULL;
    pthread_mutex_lock(&self->lock);
    rota_program *program = self->version->program;
    rota_program_retain(program);
    pthread_mutex_unlock(&self->lock);
    return program;
}

void rota_resident_share(rota_resident *self) {
    pthread_mutex_lock(&self->lock);
    self->is_shared = true;
    pthread_mutex_unlock(&self->lock);
}

void rota_resident_observe(rota_resident *self, rota_task_observer *observer, void *context) {
    pthread_mutex_lock(&self->lock);
    self->observer = observer;
    self->observer_context = context;
    pthread_mutex_unlock(&self->lock);
}

bool rota_resident_has_lost_state(rota_resident *self) {
    pthread_mutex_lock(&self->lock);
    bool has = self->loss.status != ROTA_OK;
    pthread_mutex_unlock(&self->lock);
    return has;
}
