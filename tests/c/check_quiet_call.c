/* Usage: check_quiet_call PROGRAM [THREADS [warm]]
 *
 * Calls the program, the very first call included, on aligned and unaligned memory. Exits with 1 if
 * a call allocates, with 2 if it takes a lock, and on one thread is killed if it makes any system
 * call. "warm" leaves out the first call, in which wasmtime links a module. The Python tests run
 * this on exported programs. */
#include "traps.h"

#include <rota/rota.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const rota_tensor *unaligned_like(const rota_tensor *models, size_t count) {
    rota_tensor *tensors = calloc(count + 1, sizeof *tensors);
    for (size_t i = 0; i < count; i++) {
        char *memory = calloc(rota_type_size(models[i].type) + 1, 1);
        tensors[i] = (rota_tensor){models[i].type, memory + 1};
    }
    return tensors;
}

int main(int argc, char **argv) {
    rota_error error = {0};
    rota_program *program = NULL;
    rota_pool *pool = NULL;
    rota_instance *instance = NULL;
    if (argc < 2 || rota_program_load(argv[1], &program, &error) ||
        (argc > 2 && rota_pool_create((unsigned)strtoul(argv[2], NULL, 10), &pool, &error)) ||
        rota_instance_create(program, pool, &instance, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 3;
    }
    const rota_entry *entry = rota_program_entry(program, 0);
    size_t counts[] = {rota_entry_input_count(entry), rota_entry_output_count(entry)};
    const rota_tensor *inputs[2] = {rota_instance_inputs(instance, entry)};
    const rota_tensor *outputs[2] = {rota_instance_outputs(instance, entry)};
    inputs[1] = unaligned_like(inputs[0], counts[0]);
    outputs[1] = unaligned_like(outputs[0], counts[1]);
    if (!pool && !forbid_system_calls())
        _exit(3);

    if (argc > 3 &&
        rota_call(instance, entry, inputs[0], counts[0], outputs[0], counts[1], NULL, &error))
        _exit(4);
    trapped = ALLOCATION | LOCK;
    rota_cancel cancel = {0};
    for (int i = 0; i < 8; i++)
        if (rota_call(instance, entry, inputs[i % 2], counts[0], outputs[i % 2], counts[1],
                      i < 4 ? NULL : ROTA_CALL_OPTIONS(.cancel = &cancel), &error))
            _exit(4);
    /* Zeros may well make a NaN, and its message is to be as quiet. */
    rota_status checked = rota_call(instance, entry, inputs[0], counts[0], outputs[0], counts[1],
                                    ROTA_CALL_OPTIONS(.check_finite = true), &error);
    _exit(checked == ROTA_OK || checked == ROTA_FAILED ? 0 : 4);
}
