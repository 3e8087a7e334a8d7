/* Calls a program in a loop, as a C user would. bench/from_c.py drives it. */
#include <rota/rota.h>

#include <stdio.h>
#include <stdlib.h>

typedef struct call_loop {
    rota_pool *pool;
    rota_program *program;
    rota_instance *instance;
    const rota_entry *entry;
} call_loop;

ROTA_API void call_loop_close(call_loop *loop) {
    if (!loop)
        return;
    rota_instance_destroy(loop->instance);
    rota_program_release(loop->program);
    rota_pool_destroy(loop->pool);
    free(loop);
}

ROTA_API call_loop *call_loop_open(const char *path, const char *entry, unsigned threads) {
    call_loop *loop = calloc(1, sizeof *loop);
    rota_error error = {ROTA_NO_MEMORY, "out of memory"};
    if (!loop || rota_pool_create(threads, &loop->pool, &error) ||
        rota_program_load(path, &loop->program, &error) ||
        rota_instance_create(loop->program, loop->pool, &loop->instance, &error)) {
        fprintf(stderr, "%s\n", error.message);
        call_loop_close(loop);
        return NULL;
    }
    loop->entry = rota_program_find_entry(loop->program, entry);
    return loop;
}

ROTA_API void *call_loop_data(call_loop *loop, int is_output, int index) {
    return (is_output ? rota_instance_outputs : rota_instance_inputs)(loop->instance,
                                                                      loop->entry)[index]
        .data;
}

/* Returns the seconds taken, or -1. */
ROTA_API double call_loop_run(call_loop *loop, int count) {
    const rota_tensor *inputs = rota_instance_inputs(loop->instance, loop->entry);
    const rota_tensor *outputs = rota_instance_outputs(loop->instance, loop->entry);
    size_t input_count = rota_entry_input_count(loop->entry);
    size_t output_count = rota_entry_output_count(loop->entry);
    rota_error error;
    uint64_t began = rota_now();
    for (int i = 0; i < count; i++)
        if (rota_call(loop->instance, loop->entry, inputs, input_count, outputs, output_count, NULL,
                      &error)) {
            fprintf(stderr, "%s\n", error.message);
            return -1;
        }
    return (double)(rota_now() - began) * 1e-9;
}
