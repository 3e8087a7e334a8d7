/* A question's rows, as a program takes them. */
#include "server/question.h"

question blank_question(const call *asked) {
    const deployment *serving = asked->model->deployment;
    return (question){serving->program, serving->capacity,
                      MAX_BYTES_IN_FLIGHT - asked->server->bytes_in_flight};
}

rota_tensor *room_for_tensors(question *asked) {
    const rota_batching *ports = &asked->program->batching;
    return rota_arena_alloc(&asked->arena, ports->inputs.count + ports->outputs.count,
                            sizeof(rota_tensor));
}

void describe_row(const rota_buffers *ports, char *const *data, size_t index,
                  rota_tensor *tensors) {
    for (size_t i = 0; i < ports->count; i++)
        tensors[i] =
            (rota_tensor){ports->items[i].port.type, data[i] + index * ports->items[i].size};
}
