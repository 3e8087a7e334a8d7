#include "fleet/packing.h"

#include "base/checked.h"
#include "base/error.h"
#include "program/instance.h"

#include <stdlib.h>
#include <string.h>

/* Runs and show regions have fixed shapes, and one step. */
static const rota_entry *entry_of_runs(const rota_program *program) {
    const rota_entry *main = program->main;
    return main && main->size_count == 0 && main->kind != ROTA_KIND_ITERATIVE &&
                   !(program->has_sessions && (main->reads_state || main->writes_state))
               ? main
               : NULL;
}

blob_sizes sizes_of(const rota_program *program) {
    const rota_frames *frames = &program->frames;
    const rota_buffers *state = &program->state;
    return (blob_sizes){program->entries,
                        entry_of_runs(program),
                        program->entry_count,
                        program->has_sessions ? 0 : state->size,
                        program->has_sessions ? state->size : 0,
                        state->size + state->count,
                        frames->part ? frames->part->outputs.size : 0,
                        program->has_sessions,
                        (unsigned)frames->part_count};
}

rota_status check_sizes(const rota_program *program, rota_error *error) {
    size_t largest = program->state.size;
    for (size_t i = 0; i < program->entry_count; i++) {
        const rota_entry *each = &program->entries[i];
        if (!each->is_stage)
            largest = rota_max(largest, rota_max(each->inputs.size, each->outputs.size));
    }
    if (program->has_sessions)
        largest = rota_max(largest, encoded_sessions_size(1, program->state.size));
    if (largest > MAX_PIECE_BYTES)
        return rota_fail(
            error, ROTA_LIMIT,
            "its state, inputs or outputs have %zu bytes, and in a fleet a program that "
            "can be placed may have 256 MiB of each",
            largest);
    return ROTA_OK;
}

void unpack_output(const rota_program *program, const frame *from, size_t output, char *to) {
    const rota_buffers *ports =
        from->is_whole ? &program->main->outputs : &program->frames.part->outputs;
    const rota_buffer *piece = &ports->items[output];
    for (size_t i = 0; piece->size > 0 && i < from->count; i++)
        to = mempcpy(to, from->parts[i]->data + piece->offset, piece->size);
}

rota_status open_request_tensors(request_tensors *self, const rota_program *program,
                                 rota_error *error) {
    size_t most = rota_most_ports(program) + 1;
    *self = (request_tensors){calloc(most, sizeof *self->inputs),
                              .dims = calloc(most, sizeof *self->dims)};
    return self->inputs && self->dims ? ROTA_OK : rota_fail_memory(error);
}

void close_request_tensors(request_tensors *self) {
    free(self->inputs);
    free(self->dims);
}

void describe_request(request_tensors *self, const rota_entry *entry, const blob *inputs,
                      const blob *outputs) {
    rota_sizes sizes = rota_packed_sizes(entry, bytes_of(inputs));
    size_t count = entry->inputs.count;
    self->outputs = self->inputs + count;
    for (size_t i = 0, at = 0; i < count + entry->outputs.count; i++) {
        const rota_buffer *port =
            i < count ? &entry->inputs.items[i] : &entry->outputs.items[i - count];
        at = i == count ? 0 : at;
        self->inputs[i] = (rota_tensor){rota_true_type(entry, port, &sizes, self->dims[i]),
                                        (i < count ? inputs : outputs)->data + at};
        at += rota_packed_room(rota_true_size(entry, port, &sizes));
    }
}

blob *new_outputs(const rota_entry *entry, const blob *inputs) {
    rota_sizes sizes = rota_packed_sizes(entry, bytes_of(inputs));
    return new_packed(entry, &entry->outputs, &sizes);
}

blob *pack_edit(const rota_program *program, const state_edit *edit) {
    const rota_buffers *state = &program->state;
    blob *made = new_blob(edit->state ? state->size + state->count : 0);
    if (!made || !edit->state)
        return made;
    memset(made->data, 0, state->size);
    apply_edit(edit, program, made->data);
    memcpy(made->data + state->size, edit->is_given, state->count);
    return made;
}

blob *edited(const rota_program *program, const blob *state, const blob *edit) {
    blob *next = copy_to_blob(state->data, state->size);
    for (size_t i = 0; next && edit->size > 0 && i < program->state.count; i++) {
        const rota_buffer *piece = &program->state.items[i];
        if (edit->data[state->size + i])
            memcpy(next->data + piece->offset, edit->data + piece->offset, piece->size);
    }
    return next;
}
