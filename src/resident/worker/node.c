/* A node's loop: claim a ticket, do its task, answer it.
 *
 * A node reads the cell at the head and only then claims it, so none holds a ticket at a halt.
 *
 * It claims a task that uses the state only once it has the state: alone to write it, or with other
 * readers. So those tasks keep the order of their tickets, and one that waits is still queued. */
#include "base/clock.h"
#include "base/wait.h"
#include "resident/worker/worker.h"

#include <sched.h>
#include <string.h>
#include <sys/eventfd.h>

bool rota_is_spoiled(const rota_shared_block *block) {
    return ROTA_READ(block->worker.presence.is_spoiled, RELAXED);
}

bool rota_must_leave(const rota_shared_block *block) {
    return ROTA_READ(block->host.orders.shutdown, SEQ_CST) != ROTA_CARRY_ON ||
           rota_is_spoiled(block);
}

static const rota_cell *cell_at_head(const rota_shared_block *block, uint32_t *head) {
    *head = ROTA_READ(block->worker.head, ACQUIRE);
    const rota_cell *cell = &block->host.cells[*head % ROTA_BLOCK_CELLS];
    return ROTA_READ(cell->ticket, SEQ_CST) == *head ? cell : NULL;
}

bool rota_has_ticket(const rota_shared_block *block) {
    return cell_at_head(block, &(uint32_t){0}) != NULL;
}

enum {
    USES_STATE = ROTA_CELL_READS_STATE | ROTA_CELL_WRITES_STATE
};

static bool must_wait(int32_t users, uint16_t flags) {
    return flags & ROTA_CELL_WRITES_STATE ? users != 0 : users < 0 && flags & USES_STATE;
}

static void give_back_state(rota_worker *worker, uint16_t flags) {
    if (worker->guards_state && flags & USES_STATE)
        atomic_fetch_add(&worker->state_users, flags & ROTA_CELL_WRITES_STATE ? 1 : -1);
}

static bool take_state(rota_worker *worker, uint16_t flags) {
    if (!worker->guards_state || !(flags & USES_STATE))
        return true;
    int32_t change = flags & ROTA_CELL_WRITES_STATE ? -1 : 1;
    for (int32_t users = 0;
         !atomic_compare_exchange_weak(&worker->state_users, &users, users + change);)
        if (must_wait(users, flags))
            return false;
    if (!rota_is_spoiled(worker->block)) /* by the writer that had it until now */
        return true;
    give_back_state(worker, flags);
    return false;
}

/* A ticket that has to wait is left to the node that has the state, which will come round. */
static bool may_begin_next(rota_worker *worker) {
    const rota_cell *cell = cell_at_head(worker->block, &(uint32_t){0});
    if (!cell || !worker->guards_state ||
        !must_wait(atomic_load(&worker->state_users), ROTA_READ(cell->flags, RELAXED)))
        return cell != NULL;
    atomic_store_explicit(&worker->has_blocked, true, memory_order_relaxed);
    return false;
}

/* The node names the task before it claims it, so the host never takes a claimed one for queued. */
static bool claim(rota_node *node, rota_cell *task) {
    rota_shared_block *block = node->worker->block;
    uint64_t *mine = &block->worker.nodes[node->index].task;
    uint32_t head;
    for (const rota_cell *cell; (cell = cell_at_head(block, &head));) {
        *task = (rota_cell){head,
                            ROTA_READ(cell->slot, RELAXED) % ROTA_BLOCK_SLOTS,
                            ROTA_READ(cell->entry, RELAXED),
                            ROTA_READ(cell->flags, RELAXED),
                            ROTA_READ(cell->cpu, RELAXED),
                            ROTA_READ(cell->length, RELAXED),
                            ROTA_READ(cell->sequence, RELAXED),
                            ROTA_READ(cell->argument, RELAXED)};
        if (!take_state(node->worker, task->flags))
            return false;
        ROTA_WORKER_WRITE(block, *mine, rota_task_word(task->slot, task->sequence), RELEASE);
        if (__atomic_compare_exchange_n(&block->worker.head, &head, head + 1, false,
                                        __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
            return true;
        ROTA_WORKER_WRITE(block, *mine, 0, RELEASE);
        give_back_state(node->worker, task->flags);
    }
    return false;
}

/* After a claim, which may have let the tickets behind it go on. */
static void wake_blocked(rota_worker *worker) {
    if (atomic_load_explicit(&worker->has_blocked, memory_order_relaxed) &&
        may_begin_next(worker)) {
        atomic_store_explicit(&worker->has_blocked, false, memory_order_relaxed);
        rota_shared_wake(&worker->block->host.orders.doorbell, ROTA_MAX_NODES);
    }
}

void rota_nap(rota_worker *worker, uint32_t nodes) {
    rota_shared_block *block = worker->block;
    uint32_t doorbell = ROTA_READ(block->host.orders.doorbell, SEQ_CST);
    ROTA_WORKER_ADD(block, block->worker.presence.rest, ROTA_ONE_NAP + nodes);
    if (!may_begin_next(worker) && !rota_must_leave(block))
        rota_shared_sleep(&block->host.orders.doorbell, doorbell, ROTA_NO_DEADLINE);
    ROTA_WORKER_ADD(block, block->worker.presence.rest, -(uint64_t)nodes);
}

/* One spinner is enough, and a second would take the CPU that the host needs. */
static void await_ticket(rota_node *node, bool may_spin) {
    rota_worker *worker = node->worker;
    rota_shared_block *block = worker->block;
    rota_vigil vigil = {&node->host, &node->patience};
    bool has_come = false;
    if (may_spin && !atomic_exchange_explicit(&worker->has_spinner, true, memory_order_relaxed)) {
        while (!has_come && rota_vigil_spin(&vigil))
            has_come = may_begin_next(worker) || rota_must_leave(block);
        atomic_store_explicit(&worker->has_spinner, false, memory_order_relaxed);
    }
    if (!has_come)
        rota_nap(worker, 1);
    rota_vigil_end(&vigil);
}

static void note_failure(rota_node *node, const rota_cell *task, const rota_error *error) {
    rota_shared_block *block = node->worker->block;
    size_t size = strlen(error->message) + 1;
    memcpy(block->worker.messages[task->slot], error->message, size);
    rota_fault *fault = &block->worker.fault;
    if (error->status != ROTA_FAILED || ROTA_READ(fault->claims, RELAXED) ||
        ROTA_WORKER_ADD(block, fault->claims, 1) > 0)
        return;
    ROTA_WORKER_WRITE(block, fault->node, node->index, RELAXED);
    ROTA_WORKER_WRITE(block, fault->ticket, task->ticket, RELAXED);
    memcpy(fault->message, error->message, size);
    ROTA_WORKER_WRITE(block, fault->status, error->status, RELEASE);
}

static void trace(rota_node *node, const rota_cell *task, rota_status status, uint64_t began,
                  uint64_t ended) {
    rota_shared_block *block = node->worker->block;
    uint32_t number = ROTA_WORKER_ADD(block, block->worker.traced, 1);
    rota_trace_words *record = &block->worker.trace[number % ROTA_TRACE_LENGTH];
    ROTA_WORKER_WRITE(block, record->number, 0, RELAXED);
    ROTA_WORKER_WRITE(block, record->ticket, task->ticket, RELEASE);
    ROTA_WORKER_WRITE(block, record->entry,
                      task->flags & ROTA_CELL_IS_STEP ? ROTA_STEP_ENTRY : task->entry, RELEASE);
    ROTA_WORKER_WRITE(block, record->node, (uint16_t)node->index, RELEASE);
    ROTA_WORKER_WRITE(block, record->status, status, RELEASE);
    ROTA_WORKER_WRITE(block, record->began, began, RELEASE);
    ROTA_WORKER_WRITE(block, record->ended, ended, RELEASE);
    ROTA_WORKER_WRITE(block, record->number, number + 1, RELEASE);
}

uint32_t rota_sum_of_requests(const rota_shared_block *block) {
    uint32_t sum = 0;
    for (size_t i = 0; i < ROTA_MAX_TARGETS; i++)
        sum += ROTA_READ(block->worker.mailbox.requests[i], RELAXED);
    return sum;
}

static bool has_new_requests(rota_node *node) {
    if (!node->worker->program->uses_mailbox)
        return false;
    uint32_t before = node->requests;
    return (node->requests = rota_sum_of_requests(node->worker->block)) != before;
}

static void answer(rota_node *node, const rota_cell *task, rota_status status, uint32_t length) {
    rota_shared_block *block = node->worker->block;
    rota_answer *words = &block->worker.answers[task->slot];
    uint32_t cpu = (uint32_t)(sched_getcpu() + 1);
    ROTA_WORKER_WRITE(block, words->status, status, RELAXED);
    ROTA_WORKER_WRITE(block, words->length, length, RELAXED);
    ROTA_WORKER_WRITE(block, words->cpu, cpu, RELAXED);
    ROTA_WORKER_WRITE(block, words->sequence, task->sequence, SEQ_CST);
    uint32_t listeners = ROTA_READ(block->host.heeds[task->slot].listeners, SEQ_CST);
    if (listeners & ROTA_WAKES_SLEEPER)
        rota_shared_wake(&words->sequence, 1);
    if (has_new_requests(node) || listeners & ROTA_RINGS_BELL)
        eventfd_write(node->worker->bell, 1);
}

/* A program that asks to stop gets no further run, however many were queued. */
static bool is_forestalled(const rota_shared_block *block, const rota_cell *task) {
    if (!(task->flags & ROTA_CELL_IS_RUN))
        return false;
    uint32_t request = ROTA_READ(block->worker.mailbox.requests[ROTA_ITSELF], RELAXED);
    return (request != ROTA_READ(block->host.orders.seen_request, ACQUIRE) &&
            (request & ROTA_WISH_MASK) == ROTA_ASK_STOP) ||
           ROTA_READ(block->host.orders.wanted_state, RELAXED) != ROTA_RUNNING;
}

static void perform(rota_node *node, const rota_cell *task) {
    rota_shared_block *block = node->worker->block;
    if (is_forestalled(block, task)) {
        answer(node, task, ROTA_CLOSED, 0);
        return;
    }
    rota_error error;
    uint32_t length = 0;
    uint64_t began = rota_now();
    rota_status status = node->worker->work(node, task, &length, &error);
    uint64_t ended = rota_now();
    if (status != ROTA_OK)
        note_failure(node, task, &error);
    if (status != ROTA_OK && task->flags & ROTA_CELL_HAS_NO_UNDO)
        ROTA_WORKER_WRITE(block, block->worker.presence.is_spoiled, 1, RELEASE);
    trace(node, task, status, began, ended);
    ROTA_WORKER_WRITE(block, block->worker.answers[task->slot].began, began, RELAXED);
    ROTA_WORKER_WRITE(block, block->worker.answers[task->slot].ended, ended, RELAXED);
    answer(node, task, status, length);
    if (ended - began > ROTA_WAKE_NS && may_begin_next(node->worker) &&
        ROTA_READ(block->worker.presence.rest, RELAXED) & ROTA_ASLEEP_MASK)
        rota_shared_wake(&block->host.orders.doorbell, 1);
}

void rota_node_run(rota_node *node) {
    rota_shared_block *block = node->worker->block;
    ROTA_WORKER_ADD(block, block->worker.presence.online, 1);
    for (bool may_spin = true; !rota_must_leave(block);) {
        rota_cell task;
        if (!claim(node, &task)) {
            await_ticket(node, may_spin);
            continue;
        }
        may_spin = !(task.flags & ROTA_CELL_HOST_IS_BUSY);
        atomic_store_explicit(&node->host.opener, task.cpu, memory_order_relaxed);
        if (node->worker->guards_state)
            wake_blocked(node->worker);
        bool is_withdrawn =
            ROTA_READ(block->host.heeds[task.slot].withdrawn, SEQ_CST) >= task.sequence;
        if (!is_withdrawn)
            perform(node, &task);
        ROTA_WORKER_WRITE(block, block->worker.nodes[node->index].task, 0, RELEASE);
        ROTA_WORKER_ADD(block, block->worker.completions, 1);
        give_back_state(node->worker, task.flags);
        if (is_withdrawn || ROTA_READ(block->host.orders.rings_always, SEQ_CST))
            eventfd_write(node->worker->bell, 1);
    }
    ROTA_WORKER_ADD(block, block->worker.presence.halted, 1);
}
