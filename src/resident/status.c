/* A resident's figures and its trace. */
#include "base/sized.h"
#include "base/text.h"
#include "resident/resident.h"

#include <stdio.h>
#include <stdlib.h>

const char *rota_run_state_name(rota_run_state state) {
    static const char *const names[] = {"stopped", "running", "failed"};
    return (size_t)state < ROTA_COUNT(names) ? names[state] : "?";
}

const char *rota_news_name(rota_news news) {
    static const char *const names[] = {"?",      "serving",  "stopped", "crashed",
                                        "failed", "upgraded", "output"};
    return (size_t)news < ROTA_COUNT(names) ? names[news] : "?";
}

static void read_usage(rota_resident_status *status) {
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(status->pid, &clock) == 0 && clock_gettime(clock, &used) == 0)
        status->cpu_ns = (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec;
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/statm", status->pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return;
    const char *second = fgets(text, sizeof text, file) ? strchr(text, ' ') : NULL;
    status->resident_bytes = second ? strtoull(second, NULL, 10) * rota_page_size() : 0;
    fclose(file);
}

static void read_block(const rota_resident *self, rota_resident_status *status) {
    const rota_worker_words *worker = &self->block->worker;
    status->nodes = self->ring.nodes;
    status->device_launches = ROTA_READ(worker->poller.launches, RELAXED);
    if (self->ring.is_away || status->is_halted) {
        size_t online = rota_min(ROTA_READ(worker->presence.online, RELAXED), status->nodes);
        status->nodes_halted =
            (uint32_t)rota_min(ROTA_READ(worker->presence.halted, RELAXED), online);
        status->nodes_online = (uint32_t)online - status->nodes_halted;
    }
    if (ROTA_READ(worker->fault.status, ACQUIRE)) {
        status->first_fault.status = ROTA_FAILED;
        rota_copy_foreign_text(status->first_fault.message, sizeof status->first_fault.message,
                               worker->fault.message);
    }
    for (size_t i = 0; i < self->version->program->counter_count; i++)
        status->counters[i] = self->ring.is_behind
                                  ? self->counters[i]
                                  : ROTA_READ(worker->mailbox.counters[i], RELAXED);
}

rota_status rota_resident_get_status(rota_resident *self, rota_resident_status *status,
                                     rota_error *error) {
    ROTA_TRY(rota_resident_check(self, error));
    pthread_mutex_lock(&self->lock);
    rota_resident_status all = self->figures;
    read_block(self, &all);
    pthread_mutex_unlock(&self->lock);
    rota_timeline_query(self->runs.count, &all.runs, NULL);
    if (all.pid)
        read_usage(&all);
    return rota_fill_sized(status, &all, sizeof all, "rota_resident_status", error);
}

/* Returns false for a record that is being written, or makes no sense. */
static bool read_record(const rota_shared_block *block, uint32_t number,
                        const rota_program *program, rota_trace_record *record) {
    const rota_trace_words *words = &block->worker.trace[number % ROTA_TRACE_LENGTH];
    if (ROTA_READ(words->number, ACQUIRE) != number + 1)
        return false;
    uint16_t entry = ROTA_READ(words->entry, ACQUIRE);
    *record = (rota_trace_record){
        ROTA_READ(words->ticket, ACQUIRE), entry < program->listed_count ? entry : ROTA_BATCH_STEP,
        ROTA_READ(words->node, ACQUIRE),   ROTA_READ(words->status, ACQUIRE),
        ROTA_READ(words->began, ACQUIRE),  ROTA_READ(words->ended, ACQUIRE)};
    return ROTA_READ(words->number, RELAXED) == number + 1 &&
           (entry == ROTA_STEP_ENTRY || entry < program->entry_count) &&
           record->node < ROTA_MAX_NODES && (uint32_t)record->status <= ROTA_CRASHED &&
           record->began > 0 && record->began <= record->ended;
}

size_t rota_resident_trace(rota_resident *self, rota_trace_record *records, size_t room) {
    rota_program *program = records ? rota_resident_program(self) : NULL;
    if (!program)
        return 0;
    uint32_t end = ROTA_READ(self->block->worker.traced, ACQUIRE);
    size_t count = 0;
    for (uint32_t number = end - (uint32_t)rota_min(room, ROTA_TRACE_LENGTH); number != end;
         number++)
        count += read_record(self->block, number, program, &records[count]);
    rota_program_release(program);
    return count;
}
