/* Waiting for a frame, and copying it out from under a writer that does not wait. */
#include "base/sized.h"
#include "base/wait.h"
#include "program/instance.h"
#include "show/reader.h"

#include <inttypes.h>
#include <sys/file.h>

static uint64_t latest_sequence(const rota_show *self) {
    return atomic_load_explicit(&self->region->latest, memory_order_acquire);
}

static bool has_writer_gone(const rota_show *self) {
    return atomic_load_explicit(&self->region->is_closed, memory_order_acquire) ||
           flock(self->fd, LOCK_SH | LOCK_NB) == 0;
}

static rota_status await_frame(const rota_show *self, uint64_t after, rota_deadline until,
                               rota_error *error) {
    for (;;) {
        uint32_t bell = atomic_load_explicit(&self->region->bell, memory_order_acquire);
        if (latest_sequence(self) > after)
            return ROTA_OK;
        if (has_writer_gone(self))
            return latest_sequence(self) > after
                       ? ROTA_OK
                       : rota_fail(error, ROTA_CLOSED,
                                   "the show region's writer has gone: open the path again");
        if (rota_has_passed(until))
            return rota_fail(error, ROTA_EXPIRED,
                             "the deadline passed with no frame after sequence %" PRIu64, after);
        rota_shared_sleep(&self->region->bell, bell,
                          rota_earlier(until, rota_after(ROTA_SHOW_PATROL_NS)));
    }
}

/* Returns whether the writer left the buffer alone meanwhile. */
static bool copy_frame(const rota_show *self, uint64_t sequence, const rota_tensor *outputs,
                       size_t count, rota_show_facts *facts) {
    rota_show_buffer *buffer = rota_show_buffer_for(self->region, &self->shape, sequence);
    *facts = buffer->facts;
    for (size_t i = 0; i < count; i++) {
        const rota_buffer *output = &self->outputs.items[i];
        if (output->size > 0)
            memcpy(outputs[i].data, buffer->frame + output->offset, output->size);
    }
    /* Pairs with the writer's: a copy that took any byte of a later frame sees another number. */
    atomic_thread_fence(memory_order_acquire);
    return atomic_load_explicit(&buffer->sequence, memory_order_acquire) == sequence;
}

static rota_status describe(uint64_t sequence, const rota_show_facts *facts, rota_frame_info *info,
                            rota_error *error) {
    if (facts->mode > ROTA_PLACE_SPLIT || facts->part_count > ROTA_MAX_PARTS)
        return rota_fail(error, ROTA_INVALID,
                         "the show region is damaged: a frame has mode %u and %u parts",
                         facts->mode, facts->part_count);
    rota_frame_info all = {.sequence = sequence,
                           .epoch = facts->epoch,
                           .number = facts->number,
                           .wait_ns = facts->wait_ns,
                           .shown_at = facts->shown_at,
                           .mode = (rota_place)facts->mode,
                           .is_alone = facts->is_alone != 0,
                           .owner = facts->owner,
                           .part_count = facts->part_count};
    memcpy(all.renderers, facts->renderers, facts->part_count);
    return info ? rota_fill_sized(info, &all, sizeof all, "rota_frame_info", error) : ROTA_OK;
}

rota_status rota_show_read(rota_show *self, uint64_t after, rota_deadline until,
                           const rota_tensor *outputs, size_t count, rota_frame_info *info,
                           rota_error *error) {
    if (!self)
        return rota_fail(error, ROTA_INVALID, "the show is null");
    if (count > 0)
        ROTA_TRY(rota_check_tensors(&self->outputs, outputs, count, "output", error));
    if (info)
        ROTA_TRY(rota_check_room(info, "rota_frame_info", error));
    ROTA_TRY(await_frame(self, after, until, error));
    for (;;) {
        uint64_t sequence = latest_sequence(self);
        rota_show_facts facts;
        if (copy_frame(self, sequence, outputs, count, &facts))
            return describe(sequence, &facts, info, error);
        /* The writer takes a buffer back only after it has shown the other. */
        if (latest_sequence(self) <= sequence)
            return rota_fail(error, ROTA_INVALID,
                             "the show region is damaged: its latest frame is in neither buffer");
        if (rota_has_passed(until))
            return rota_fail(error, ROTA_EXPIRED,
                             "the deadline passed while frames came faster than they were copied");
    }
}
