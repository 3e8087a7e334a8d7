#include "fleet/packing.h"

#include "base/checked.h"
#include "base/error.h"

#include <string.h>

blob_sizes sizes_of(const rota_program *program) {
    const rota_frames *frames = &program->frames;
    return (blob_sizes){program->state.size, program->main->inputs.size,
                        program->main->outputs.size, frames->part ? frames->part->outputs.size : 0,
                        (unsigned)frames->part_count};
}

rota_status check_sizes(const rota_program *program, rota_error *error) {
    blob_sizes sizes = sizes_of(program);
    size_t largest = rota_max(rota_max(sizes.state, sizes.input), sizes.output);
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
