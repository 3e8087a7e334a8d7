#include "service/held_steps.h"

#include <stdlib.h>

typedef struct held_step {
    struct held_step *next;
    size_t row;
    uint64_t number, serial;
    blob *outputs;
} held_step;

rota_status hold_step(held_steps *self, const executor_call *call, size_t row, uint64_t step,
                      uint64_t serial, rota_error *error) {
    if (self->bytes > MAX_HELD_STEP_BYTES)
        return rota_fail(error, ROTA_FULL, "the stream got 64 MiB ahead of the disk");
    held_step *held = malloc(sizeof *held);
    blob *outputs = held ? pack_outputs(call, row) : NULL;
    if (!outputs) {
        free(held);
        return rota_fail_memory(error);
    }
    *held = (held_step){NULL, row, step, serial, outputs};
    *(self->first ? &self->last->next : &self->first) = held;
    self->last = held;
    self->bytes += sizeof *held + outputs->size;
    self->has_had_any = true;
    return ROTA_OK;
}

void delay_last_step(held_steps *self, uint64_t serial) {
    if (self->first && self->last->serial < serial)
        self->last->serial = serial;
}

static void drop_first(held_steps *self) {
    held_step *first = self->first;
    self->first = first->next;
    self->bytes -= sizeof *first + first->outputs->size;
    release_blob(first->outputs);
    free(first);
}

void show_steps(held_steps *self, executor_call *call, uint64_t safe_serial) {
    for (; self->first && self->first->serial <= safe_serial; drop_first(self)) {
        unpack_outputs(call, self->first->row, self->first->outputs->data);
        call->on_step(call, self->first->row, self->first->number);
    }
}

void drop_steps(held_steps *self) {
    while (self->first)
        drop_first(self);
}
