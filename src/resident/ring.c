/* The host's side of the ring. A cell only points at a slot, and is free again once it has been
 * claimed, so a slow task keeps nothing but its own slot. */
#include "base/text.h"
#include "base/wait.h"
#include "batch/driver.h"
#include "resident/resident.h"

#include <sched.h>
#include <string.h>

void rota_ring_write_orders(rota_resident *self) {
    rota_shared_block *block = self->block;
    rota_orders *orders = &self->ring.orders;
    orders->wanted_state = self->figures.state;
    orders->rings_always = self->figures.state != ROTA_RUNNING || self->ring.is_draining ||
                           self->ring.awaited || rota_call_log_is_full(&self->version->log);
    ROTA_HOST_WRITE(block, block->host.orders.wanted_state, orders->wanted_state, SEQ_CST);
    ROTA_HOST_WRITE(block, block->host.orders.rings_always, orders->rings_always, SEQ_CST);
    ROTA_HOST_WRITE(block, block->host.orders.seen_request, orders->seen_request, SEQ_CST);
    ROTA_HOST_WRITE(block, block->host.orders.shutdown, orders->shutdown, SEQ_CST);
}

void rota_ring_write_record(rota_resident *self) {
    const rota_resident_status *figures = &self->figures;
    const rota_limits *held = &figures->limits;
    self->block->host.record =
        (rota_record){figures->launches,
                      figures->spawns,
                      figures->crashes,
                      figures->pid,
                      figures->last_exit,
                      held->memory_bytes,
                      (uint32_t)(held->cpu_share * 1000),
                      (uint32_t)CPU_COUNT_S(sizeof held->cpus, (const cpu_set_t *)&held->cpus),
                      held->nice,
                      held->is_idle,
                      figures->sandbox};
}

void rota_ring_set_counters(rota_resident *self, const uint64_t *counters) {
    for (size_t i = 0; i < ROTA_MAX_COUNTERS; i++)
        ROTA_HOST_RESET(self->block, !self->ring.is_away, self->block->worker.mailbox.counters[i],
                        counters ? counters[i] : 0);
}

bool rota_ring_is_intact(const rota_resident *self) {
    const rota_shared_block *block = self->block;
    const rota_orders *orders = &self->ring.orders;
    return ROTA_READ(block->host.magic, RELAXED) == ROTA_BLOCK_MAGIC &&
           ROTA_READ(block->host.orders.shutdown, RELAXED) == orders->shutdown &&
           ROTA_READ(block->host.orders.wanted_state, RELAXED) == orders->wanted_state &&
           self->ring.published - ROTA_READ(block->worker.head, RELAXED) <= ROTA_BLOCK_CELLS;
}

static void take_back(rota_task *task) {
    rota_ring *ring = &task->resident->ring;
    atomic_store(&task->sponsor.ceiling, task->sequence - 1);
    atomic_store(&task->stage, ROTA_PARKED);
    task->kill_at = ROTA_NO_DEADLINE;
    task->seen_running_at = 0;
    TAILQ_REMOVE(&ring->tasks, task, link);
    ring->ringed--;
    ring->parked++;
    if (task->is_replay) {
        rota_error_set(&task->answer, ROTA_CANCELLED, "the replay starts over");
        rota_ring_finish(task);
    }
}

static void renew_slot(rota_task *task, bool is_halted) {
    rota_shared_block *block = task->resident->block;
    rota_heed *heed = &block->host.heeds[task->slot];
    if (task->stage == ROTA_RINGED)
        take_back(task);
    ROTA_HOST_WRITE(block, heed->withdrawn, 0, RELAXED);
    ROTA_HOST_WRITE(block, heed->cancel.requested, 0, RELAXED);
    ROTA_HOST_WRITE(block, heed->listeners, task->listeners, RELAXED);
    ROTA_HOST_RESET(block, is_halted, block->worker.answers[task->slot].sequence, 0);
}

void rota_ring_rewind(rota_resident *self) {
    rota_shared_block *block = self->block;
    rota_ring *ring = &self->ring;
    rota_worker_words *worker = &block->worker;
    bool is_halted = !ring->is_away;
    ROTA_HOST_WRITE(block, block->host.published, ring->published, RELAXED);
    for (uint32_t lap = 1; lap <= ROTA_BLOCK_CELLS; lap++) {
        uint32_t ticket = ring->published - lap;
        ROTA_HOST_WRITE(block, block->host.cells[ticket % ROTA_BLOCK_CELLS].ticket, ticket,
                        RELAXED);
    }
    for (uint32_t slot = 0; slot < self->slot_count; slot++)
        renew_slot(&self->tasks[slot], is_halted);
    for (uint32_t node = 0; node < rota_max(ring->nodes, self->version->nodes); node++)
        ROTA_HOST_RESET(block, is_halted, worker->nodes[node].task, 0);
    ROTA_HOST_RESET(block, is_halted, worker->head, ring->published);
    ROTA_HOST_RESET(block, is_halted, worker->completions, ring->tickets);
    ring->passed = ring->published;
    ROTA_ASSERT(ring->ringed == 0 && TAILQ_EMPTY(&ring->tasks));
}

void rota_ring_renew(rota_resident *self) {
    rota_shared_block *block = self->block;
    rota_ring *ring = &self->ring;
    rota_worker_words *worker = &block->worker;
    bool is_halted = !ring->is_away;
    ROTA_HOST_WRITE(block, block->host.magic, ROTA_BLOCK_MAGIC, RELAXED);
    ROTA_HOST_WRITE(block, block->host.version, ROTA_BLOCK_VERSION, RELAXED);
    ROTA_HOST_WRITE(block, block->host.size, sizeof *block, RELAXED);
    rota_ring_rewind(self);
    ROTA_HOST_RESET(block, is_halted, worker->presence.rest, 0);
    ROTA_HOST_RESET(block, is_halted, worker->presence.online, 0);
    ROTA_HOST_RESET(block, is_halted, worker->presence.halted, 0);
    ROTA_HOST_RESET(block, is_halted, worker->death.signal, 0);
    ROTA_HOST_RESET(block, is_halted, worker->death.lacked_memory, 0);
    ROTA_HOST_RESET(block, is_halted, worker->fault.claims, 0);
    ROTA_HOST_RESET(block, is_halted, worker->fault.status, 0);
    ROTA_HOST_RESET(block, is_halted, worker->poller.launches, 0);
    ring->last_rest = 0;
    ring->is_garbled = false;
    rota_forget_requests(self);
    rota_ring_write_orders(self);
    rota_ring_write_record(self);
}

unsigned rota_ring_rouse(rota_resident *self, unsigned nodes) {
    if (nodes > 0)
        ROTA_HOST_WRITE(self->block, self->block->host.orders.doorbell,
                        ++self->ring.orders.doorbell, SEQ_CST);
    return nodes;
}

void rota_ring_wake(rota_resident *self, unsigned nodes) {
    if (nodes > 0)
        rota_shared_wake(&self->block->host.orders.doorbell, nodes);
}

/* A node that is awake will come round by itself, and one wake is enough for one sleep. */
static unsigned rouse_if_all_sleep(rota_resident *self) {
    uint64_t rest = ROTA_READ(self->block->worker.presence.rest, SEQ_CST);
    if ((rest & ROTA_ASLEEP_MASK) < self->ring.nodes || rest == self->ring.last_rest)
        return 0;
    self->ring.last_rest = rest;
    return rota_ring_rouse(self, 1);
}

unsigned rota_ring_nudge(rota_resident *self) {
    const rota_worker_words *worker = &self->block->worker;
    if (self->ring.is_away && self->ring.has_poller)
        return rota_ring_rouse(self, self->ring.ringed > 0);
    if (!self->ring.is_open || self->ring.nodes == 1)
        return 0;
    uint32_t unclaimed = self->ring.published - ROTA_READ(worker->head, RELAXED);
    uint64_t unfinished = self->ring.tickets - ROTA_READ(worker->completions, RELAXED);
    size_t wanted = unfinished > 1 ? rota_min(unclaimed, unfinished - 1) : 0;
    bool has_sleepers = ROTA_READ(worker->presence.rest, SEQ_CST) & ROTA_ASLEEP_MASK;
    return has_sleepers ? rota_ring_rouse(self, (unsigned)rota_min(wanted, ROTA_MAX_NODES)) : 0;
}

void rota_ring_listen(rota_task *task, uint32_t listeners) {
    rota_shared_block *block = task->resident->block;
    if (task->listeners != listeners)
        ROTA_HOST_WRITE(block, block->host.heeds[task->slot].listeners, listeners, SEQ_CST);
    task->listeners = listeners;
}

static bool uses_state_alike(const rota_entry *a, const rota_entry *b) {
    return a->reads_state == b->reads_state && a->writes_state == b->writes_state &&
           (!a->reads_state || a->program->state_hash == b->program->state_hash);
}

/* A task that was opened in an older version may go on in this one, if its ports are the same. */
static rota_status follow_upgrade(rota_task *task, rota_error *error) {
    const rota_resident_version *version = task->resident->version;
    if (task->is_batchers)
        return rota_fail(error, ROTA_CLOSED, "the step was meant for an older version");
    const rota_entry *entry;
    ROTA_TRY(rota_find_successor(version, task->entry, &entry, error));
    if (task->session && !uses_state_alike(task->entry, entry))
        return rota_fail(error, ROTA_CLOSED, "an upgrade has changed the state of entry \"%s\"",
                         task->entry->name);
    if (task->has_session && rota_has_marks(task->program->state.size) && version->state_room == 0)
        return rota_fail(error, ROTA_CLOSED, "an upgrade has left no room for so large a session");
    task->entry_index = (uint16_t)entry->index;
    task->version = version->number;
    return ROTA_OK;
}

/* Only withdrawn cells can fill the ring, since there are more cells than slots. */
static bool has_free_cell(rota_resident *self) {
    rota_ring *ring = &self->ring;
    if (ring->published - ring->passed < ROTA_BLOCK_CELLS)
        return true;
    uint32_t head = ROTA_READ(self->block->worker.head, ACQUIRE);
    if (ring->published - head >= ROTA_BLOCK_CELLS)
        return false;
    ring->passed = head;
    return true;
}

static bool may_pass(rota_task *task) {
    const rota_ring *ring = &task->resident->ring;
    return ring->is_open && (!ring->is_draining || task->passes_drain) && !ring->is_behind &&
           !rota_call_log_is_full(&task->resident->version->log) && has_free_cell(task->resident);
}

static void put(rota_task *task) {
    rota_resident *self = task->resident;
    rota_shared_block *block = self->block;
    rota_ring *ring = &self->ring;
    ROTA_ASSERT(ring->is_open && task->stage != ROTA_RINGED && task->is_replay == ring->is_behind);
    ROTA_ASSERT(ring->published - ring->passed < ROTA_BLOCK_CELLS);
    ROTA_ASSERT(ring->ringed + ring->parked < self->slot_count);
    task->ticket = ring->published++;
    atomic_store_explicit(&self->completions_sponsor.ceiling, ++ring->tickets,
                          memory_order_release);
    ring->ringed++;
    TAILQ_INSERT_TAIL(&ring->tasks, task, link);
    task->flags =
        rota_prepare_change(task) | (task->is_run ? ROTA_CELL_IS_RUN : 0) |
        (task->entry ? 0 : ROTA_CELL_IS_STEP) |
        (rota_running_driver && rota_running_driver->is_polled ? ROTA_CELL_HOST_IS_BUSY : 0);
    /* A drain now waits for this step, so it must pass again if a crash takes it back. */
    if (!task->entry && rota_task_entry(task)->kind == ROTA_KIND_ITERATIVE)
        ring->has_members = task->passes_drain = true;
    atomic_store_explicit(&task->stage, ROTA_RINGED, memory_order_relaxed);
    atomic_store_explicit(&task->sponsor.ceiling, task->sequence, memory_order_release);

    rota_cell *cell = &block->host.cells[task->ticket % ROTA_BLOCK_CELLS];
    uint32_t length = task->entry ? rota_length_word(task->entry->inputs.size) : task->members;
    uint16_t cpu = (uint16_t)(sched_getcpu() + 1);
    ROTA_HOST_WRITE(block, block->host.published, ring->published, RELAXED);
    ROTA_HOST_WRITE(block, cell->slot, (uint16_t)task->slot, RELAXED);
    ROTA_HOST_WRITE(block, cell->entry, task->entry_index, RELAXED);
    ROTA_HOST_WRITE(block, cell->flags, task->flags, RELAXED);
    ROTA_HOST_WRITE(block, cell->cpu, cpu, RELAXED);
    ROTA_HOST_WRITE(block, cell->length, length, RELAXED);
    ROTA_HOST_WRITE(block, cell->sequence, task->sequence, RELAXED);
    ROTA_HOST_WRITE(block, cell->argument, task->window.offset, RELAXED);
    ROTA_HOST_WRITE(block, cell->ticket, task->ticket, SEQ_CST);
    rota_log_change(task);
}

static rota_status refuse_unless_running(const rota_task *task, rota_error *error) {
    const rota_resident *self = task->resident;
    ROTA_TRY(rota_check_not_lost(self, error));
    if (self->figures.state == ROTA_RUNNING || (task->continues_members && self->ring.has_members))
        return ROTA_OK;
    if (self->figures.state == ROTA_STOPPED)
        return rota_fail(error, ROTA_CLOSED, "the program is stopped");
    return rota_fail(error, ROTA_CLOSED, "the program has failed: %s",
                     self->figures.reason.message);
}

static void begin_sequence(rota_task *task, rota_deadline deadline) {
    rota_shared_block *block = task->resident->block;
    ROTA_ASSERT(task->stage == ROTA_IDLE);
    task->sequence++;
    if (task->kill_at || task->is_interrupted)
        ROTA_HOST_WRITE(block, block->host.heeds[task->slot].cancel.requested, 0, RELAXED);
    task->stop_at = deadline;
    task->stop_status = ROTA_EXPIRED;
    task->kill_at = ROTA_NO_DEADLINE;
    task->has_overstayed = task->is_interrupted = task->is_aborted = false;
    task->seen_running_at = 0;
    rota_ring_listen(task, task->expected >= task->sequence ? ROTA_RINGS_BELL : 0);
}

/* It has the ring to itself, and each answer frees its cell. */
unsigned rota_ring_put_replay(rota_task *task) {
    begin_sequence(task, ROTA_NO_DEADLINE);
    put(task);
    return rouse_if_all_sleep(task->resident);
}

rota_status rota_ring_accept(rota_task *task, rota_deadline deadline, unsigned *wakes,
                             rota_error *error) {
    rota_resident *self = task->resident;
    ROTA_TRY(refuse_unless_running(task, error));
    if (task->version != self->version->number)
        ROTA_TRY(follow_upgrade(task, error));
    task->order = ++self->figures.published;
    begin_sequence(task, deadline);
    if ((self->ring.parked == 0 || task->passes_drain) && may_pass(task)) {
        put(task);
        *wakes = rouse_if_all_sleep(self);
    } else {
        self->ring.parked++;
        atomic_store_explicit(&task->stage, ROTA_PARKED, memory_order_relaxed);
    }
    return ROTA_OK;
}

static rota_task *first_to_pass(rota_resident *self) {
    rota_task *first = NULL;
    for (rota_task *task = self->tasks; task < self->tasks + self->slot_count; task++)
        if (task->stage == ROTA_PARKED && (!first || task->order < first->order) && may_pass(task))
            first = task;
    return first;
}

unsigned rota_ring_unpark(rota_resident *self) {
    unsigned count = 0;
    for (rota_task *task; self->ring.parked > 0 && (task = first_to_pass(self));) {
        if (task->version != self->version->number &&
            follow_upgrade(task, &task->answer) != ROTA_OK) {
            rota_end_task(task);
            continue;
        }
        self->ring.parked--;
        put(task);
        count++;
    }
    return rota_ring_rouse(self, count);
}

void rota_task_explain_stop(rota_task *task) {
    if (task->has_overstayed)
        rota_error_set(&task->answer, ROTA_EXPIRED, "the task ran past its timeout of %g s",
                       (double)task->resident->version->options.timeout_ns / 1e9);
    else
        rota_error_set(&task->answer, task->stop_status,
                       task->stop_status == ROTA_EXPIRED ? "the task's deadline passed"
                                                         : "the task was cancelled");
}

void rota_ring_finish(rota_task *task) {
    rota_resident *self = task->resident;
    ROTA_ASSERT(task->stage != ROTA_IDLE);
    ROTA_ASSERT((task->stage == ROTA_PARKED ? self->ring.parked : self->ring.ringed) > 0);
    if (task->stage == ROTA_RINGED)
        TAILQ_REMOVE(&self->ring.tasks, task, link);
    *(task->stage == ROTA_PARKED ? &self->ring.parked : &self->ring.ringed) -= 1;
    self->figures.answered += !task->is_replay;
    self->figures.failed += !task->is_replay && task->answer.status != ROTA_OK;
    ROTA_ASSERT((self->ring.ringed == 0) == TAILQ_EMPTY(&self->ring.tasks));
    ROTA_ASSERT(self->ring.is_behind || self->figures.published - self->figures.answered ==
                                            self->ring.parked + self->ring.ringed);
    if (task->session)
        rota_task_unload(task, task->answer.status == ROTA_OK);
    atomic_store_explicit(&task->stage, ROTA_IDLE, memory_order_release);
    if (task->is_orphan)
        rota_task_set_free(task);
}

static void read_failure(rota_task *task, uint32_t status) {
    rota_resident *self = task->resident;
    if (status == ROTA_CANCELLED && (task->kill_at || task->is_interrupted)) {
        rota_task_explain_stop(task);
    } else if (status == ROTA_CLOSED && task->is_run) {
        rota_error_set(&task->answer, ROTA_CLOSED, "the program is stopped");
    } else if (status == ROTA_FAILED || status == ROTA_INVALID ||
               (status == ROTA_LIMIT && task->entry && task->entry->kind == ROTA_KIND_ITERATIVE)) {
        task->answer.status = status;
        rota_copy_foreign_text(task->answer.message, sizeof task->answer.message,
                               self->block->worker.messages[task->slot]);
    } else {
        rota_error_set(&task->answer, ROTA_CRASHED, "the worker wrote over its shared memory");
        self->ring.is_garbled = true;
        rota_resident_ring_bell(self);
    }
}

static void settle(rota_task *task) {
    rota_resident *self = task->resident;
    const rota_answer *answer = &self->block->worker.answers[task->slot];
    uint32_t status = ROTA_READ(answer->status, RELAXED);
    uint32_t length = task->entry ? rota_length_word(task->entry->outputs.size) : task->members;
    if (status == ROTA_OK && ROTA_READ(answer->length, RELAXED) == length &&
        task->stage == ROTA_RINGED) {
        task->state_changes = self->state_changes;
        rota_note_success(task);
        self->ring.has_served |= !task->is_replay;
        if ((int32_t)(task->ticket - self->ring.passed) >= 0)
            self->ring.passed = task->ticket + 1;
    } else {
        read_failure(task, status);
    }
    /* For the next wait: on the node's own CPU, spinning would only keep it from answering. */
    atomic_store_explicit(&task->timeline->words->gate.opener, ROTA_READ(answer->cpu, RELAXED),
                          memory_order_relaxed);
    rota_ring_finish(task);
}

/* A task that uses the state runs only once each earlier writer has its answer or was withdrawn. */
void rota_ring_settle(rota_task *task) {
    rota_resident *self = task->resident;
    bool keeps_order = self->version->layout.state_size > 0 && task->stage == ROTA_RINGED;
    for (rota_task *each = TAILQ_FIRST(&self->ring.tasks), *next; keeps_order && each != task;
         each = next) {
        next = TAILQ_NEXT(each, link);
        if (rota_task_has_answer(each)) {
            self->notices[each->slot] = each->sequence;
            settle(each);
        }
    }
    settle(task);
}
