#include "worker/poller.h"

#include "base/error.h"
#include "base/wait.h"

#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

void poller_insist(rota_status status, const rota_error *error) {
    if (status == ROTA_OK)
        return;
    fprintf(stderr, "%s\n", error->message);
    _exit(1);
}

rota_status poller_launch(poller *self, uint32_t head, uint32_t traced, uint64_t most_polls,
                          rota_error *error) {
    rota_device_setup *setup = &self->script.setup;
    setup->head = head;
    setup->traced = traced;
    setup->most_polls = most_polls;
    setup->launched_at = rota_now();
    /* Without the wait, a CPU driver's thread tends to settle on the core of the sleeping caller.
     */
    ROTA_TRY(self->driver->write(self->arguments[DEVICE_MEMORY], 0, setup, sizeof *setup,
                                 self->is_live, error));
    return self->driver->launch(self->nodes * (unsigned)setup->team_blocks, self->arguments, error);
}

static rota_status await_end(const poller *self, rota_error *error) {
    return self->driver->check(true, &(bool){0}, error);
}

/* What the poller has passed on to the host. */
typedef struct news {
    uint64_t completions;
    uint32_t requests;
    uint64_t answers[ROTA_BLOCK_SLOTS];
} news;

/* Does what a node on the CPU does after a task. Returns whether anybody is listening. */
static bool pass_on(const rota_worker *worker, news *told) {
    rota_shared_block *block = worker->block;
    uint64_t completions = ROTA_READ(block->worker.completions, SEQ_CST);
    uint32_t requests = rota_sum_of_requests(block);
    bool is_heard = ROTA_READ(block->host.orders.rings_always, SEQ_CST);
    bool rings = (is_heard && completions != told->completions) || requests != told->requests;
    for (size_t slot = 0; slot < ROTA_BLOCK_SLOTS; slot++) {
        uint32_t listeners = ROTA_READ(block->host.heeds[slot].listeners, SEQ_CST);
        if (!listeners)
            continue;
        is_heard = true;
        const uint64_t *word = &block->worker.answers[slot].sequence;
        uint64_t sequence = ROTA_READ(*word, SEQ_CST);
        if (sequence == told->answers[slot])
            continue;
        told->answers[slot] = sequence;
        rings |= listeners & ROTA_RINGS_BELL;
        if (listeners & ROTA_WAKES_SLEEPER)
            rota_shared_wake(word, 1);
    }
    told->completions = completions;
    told->requests = requests;
    if (rings)
        eventfd_write(worker->bell, 1);
    return is_heard;
}

static bool has_work(const poller *self, const rota_shared_block *block) {
    bool has = rota_has_ticket(block);
    for (unsigned node = 0; node < self->nodes; node++)
        has |= ROTA_READ(block->worker.nodes[node].task, RELAXED) != 0;
    return has;
}

/* The longer a task has run, the less a late wake matters. A new listener rings the doorbell. */
static void watch_until_idle(poller *self, const rota_worker *worker, news *told) {
    rota_shared_block *block = worker->block;
    rota_error error;
    for (uint64_t now = rota_now(), stirred = now; !rota_must_leave(block); now = rota_now()) {
        uint32_t doorbell = ROTA_READ(block->host.orders.doorbell, SEQ_CST);
        uint64_t before = told->completions;
        ROTA_WORKER_WRITE(block, block->worker.poller.clock, now, RELAXED);
        bool is_heard = pass_on(worker, told);
        if (told->completions != before)
            stirred = now;
        if (now - stirred > self->idle_ns && !has_work(self, block))
            return;
        poller_insist(self->driver->check(false, &(bool){0}, &error), &error);
        uint64_t pause =
            is_heard ? rota_max((now - stirred) / 8, ROTA_POLLER_QUICK_NS) : UINT64_MAX;
        rota_shared_sleep(&block->host.orders.doorbell, doorbell,
                          now + rota_min(pause, ROTA_POLLER_SLOW_NS));
    }
}

static void serve_a_while(poller *self, const rota_worker *worker, news *told) {
    rota_shared_block *block = worker->block;
    rota_worker_words *words = &block->worker;
    rota_error error;
    ROTA_WORKER_WRITE(block, words->presence.online, 0, RELAXED);
    ROTA_WORKER_WRITE(block, words->presence.halted, 0, RELAXED);
    ROTA_WORKER_WRITE(block, words->poller.clock, rota_now(), RELAXED);
    ROTA_WORKER_WRITE(block, words->poller.leave, 0, SEQ_CST);
    ROTA_WORKER_ADD(block, words->poller.launches, 1);
    poller_insist(poller_launch(self, ROTA_READ(words->head, RELAXED),
                                ROTA_READ(words->traced, RELAXED), 0, &error),
                  &error);
    watch_until_idle(self, worker, told);
    /* Tickets that come from here on stay in the ring. A node may be in a long task, and the
     * others' answers must not wait for that. */
    ROTA_WORKER_WRITE(block, words->poller.leave, 1, SEQ_CST);
    for (bool has_ended = false; !has_ended; pass_on(worker, told)) {
        bool waits = ROTA_READ(words->presence.halted, SEQ_CST) + 1 >= self->nodes;
        pass_on(worker, told); /* what the nodes just counted have answered */
        poller_insist(self->driver->check(waits, &has_ended, &error), &error);
        if (!has_ended)
            usleep(ROTA_POLLER_QUICK_NS / 1000);
    }
}

void poller_run(poller *self, rota_worker *worker) {
    rota_shared_block *block = worker->block;
    news told = {.requests = rota_sum_of_requests(block)};
    while (!rota_must_leave(block))
        if (rota_has_ticket(block))
            serve_a_while(self, worker, &told);
        else
            rota_nap(worker, self->nodes);
}

/* Returns whether each side saw the other's write during one launch. The ticket is withdrawn. */
static rota_status exchange(poller *self, rota_shared_block *block, uint64_t most_polls,
                            bool *is_live, rota_error *error) {
    block->host.cells[0] = (rota_cell){.ticket = 1};
    block->host.cells[1].ticket = block->worker.presence.online = block->worker.poller.leave = 0;
    ROTA_TRY(poller_launch(self, 0, 0, most_polls, error));
    for (bool has_ended = false; !has_ended; usleep(ROTA_POLLER_QUICK_NS / 1000)) {
        bool is_online = ROTA_READ(block->worker.presence.online, SEQ_CST) > 0;
        ROTA_TRY(self->driver->check(false, &has_ended, error));
        if (is_online && !has_ended)
            __atomic_store_n(&block->host.cells[0].ticket, 0, __ATOMIC_SEQ_CST);
        if ((*is_live = ROTA_READ(block->worker.head, SEQ_CST) == 1))
            break;
    }
    __atomic_store_n(&block->worker.poller.leave, 1, __ATOMIC_SEQ_CST);
    return await_end(self, error);
}

rota_status poller_probe(poller *self, rota_error *error) {
    rota_shared_block *block =
        mmap(NULL, sizeof *block, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return rota_fail_errno(error, "cannot map a block to try the device on");
    ROTA_TRY(self->driver->share(block, sizeof *block, &self->arguments[DEVICE_BLOCK], error));
    self->arguments[DEVICE_WINDOWS] = self->arguments[DEVICE_ANNEX] = self->arguments[DEVICE_BLOCK];
    /* A device has no clock to give up by, and the first launch may take long to begin. */
    bool is_live = false;
    uint64_t lasted = 0;
    for (uint64_t polls = 1; polls == 1 || (self->is_live && !is_live && lasted < ROTA_PROBE_NS);
         polls = polls == 1 ? 1 << 16 : 4 * polls) {
        uint64_t began = rota_now();
        ROTA_TRY(exchange(self, block, polls, &is_live, error));
        lasted = polls == 1 ? 0 : rota_now() - began;
    }
    self->is_live &= is_live;
    return ROTA_OK;
}
