/* Loading and calling programs of each kind. */
#include "base/cpu.h"
#include "program/params.h"
#include "sweep.h"

static rota_status call(rota_instance *instance, const rota_entry *entry) {
    return rota_call(instance, entry, rota_instance_inputs(instance, entry),
                     rota_entry_input_count(entry), rota_instance_outputs(instance, entry),
                     rota_entry_output_count(entry), NULL, &error);
}

/* Calls an entry whose first input and output begin with an i32. */
static rota_status load_and_call(const char *path, const char *name, int32_t given, int32_t due) {
    OWNED(program, program);
    OWNED(instance, instance);
    ROTA_TRY(rota_program_load(path, &program, &error));
    ROTA_TRY(rota_instance_create(program, NULL, &instance, &error));
    const rota_entry *entry = rota_program_find_entry(program, name);
    expect(entry);
    *(int32_t *)rota_instance_inputs(instance, entry)->data = given;
    ROTA_TRY(call(instance, entry));
    expect(*(int32_t *)rota_instance_outputs(instance, entry)->data == due);
    return ROTA_OK;
}

SCENARIO(program_of_c_kernels_and_control_flow) {
    return load_and_call(FIXTURE, "count_to", 20, 23);
}

SCENARIO(program_with_batch_sizes) {
    return load_and_call(HALVE, "main", 42, 21);
}

SCENARIO(program_of_frames) {
    return load_and_call(STRIPES, "main", 5, 105);
}

SCENARIO(program_that_iterates) {
    OWNED(program, program);
    OWNED(batcher, batcher);
    ROTA_TRY(rota_program_load(COUNTDOWN, &program, &error));
    ROTA_TRY(rota_batcher_create(program, NULL, &batcher, &error));
    return count_down(batcher);
}

#define PYTHON "{'tree':['a name that is too long for a small buffer',{'leaf':[1,2]}]}"

static char library_steps[] =
    "{'cpu': {'arch': '" ROTA_ARCH "', 'features': []}, 'python': " PYTHON ", 'counters': ['n'],"
    "'backends': ['process'], 'constants': [{'name': 'w', 'type': 'f32[2,2]', 'value': {'offset': "
    "0, 'size': 16}}], 'entries': [{'inputs': [{'name': 'x', 'type': 'f32[2,2]'}], 'outputs': ["
    "{'name': 'product', 'type': 'f32[2,2]'}, {'name': 'filtered', 'type': 'f32[1,1,2,2]'},"
    "{'name': 'spectrum', 'type': 'c64[2,2]'}, {'name': 'top', 'type': 'f32[2,1]'},"
    "{'name': 'where', 'type': 'i32[2,1]'}, {'name': 'factor', 'type': 'f32[2,2]'},"
    "{'name': 'info', 'type': 'i32[]'}], 'scratch': [{'name': 'count', 'type': 'u64[2]'}],"
    "'steps': [{'op': 'matmul', 'a': 'x', 'b': 'w', 'out': 'product'},"
    "{'op': 'sort', 'operands': ['product'], 'axis': 1, 'order': 'total', 'descending': true},"
    "{'op': 'convolution', 'input': {'buffer': 'x', 'type': 'f32[1,1,2,2]'}, 'kernel': {'buffer': "
    "'w', 'type': 'f32[1,1,2,2]'}, 'out': 'filtered', 'windows': [{}]},"
    "{'op': 'fft', 'from': 'x', 'to': 'spectrum', 'axes': [0, 1]},"
    "{'op': 'top_k', 'input': 'x', 'values': 'top', 'indices': 'where'},"
    "{'op': 'lapack', 'routine': 'potrf', 'lower': true, 'info': 'info', 'a': {'buffer': 'x', "
    "'strides': [1, 2]}, 'out': {'buffer': 'factor', 'strides': [1, 2]}},"
    "{'op': 'counter', 'out': 'count', 'start': 0, 'increment': 1}]}]}";

SCENARIO(program_of_library_steps_in_memory) {
    static rota_pages file;
    static size_t size;
    static char python[] = PYTHON;
    if (!size) {
        swap_quotes(library_steps);
        swap_quotes(python);
        rota_bytes weights = {(const char *)(const float[]){1, 2, 3, 4}, 4 * sizeof(float)};
        ROTA_TRY(rota_file_assemble((rota_bytes){library_steps, strlen(library_steps)}, &weights, 1,
                                    &file, &size, &error));
    }
    OWNED(program, program);
    OWNED(pool, pool);
    OWNED(instance, instance);
    ROTA_TRY(rota_program_load_memory(file.data, size, &program, &error));
    expect(strcmp(program->python, python) == 0);
    ROTA_TRY(rota_pool_create(2, &pool, &error));
    ROTA_TRY(rota_instance_create(program, pool, &instance, &error));
    const rota_entry *entry = rota_program_entry(program, 0);
    memcpy(rota_instance_inputs(instance, entry)->data, (float[]){4, 2, 2, 5}, 4 * sizeof(float));
    ROTA_TRY(call(instance, entry));
    const rota_tensor *outputs = rota_instance_outputs(instance, entry);
    expect(*(float *)outputs[0].data == 16 && *(float *)outputs[1].data == 10);
    expect(*(float *)outputs[2].data == 13 && *(float *)outputs[3].data == 4);
    expect(*(float *)outputs[5].data == 2);
    return ROTA_OK;
}

static rota_status push(rota_program *program, float due) {
    OWNED(instance, instance);
    ROTA_TRY(rota_instance_create(program, NULL, &instance, &error));
    const rota_entry *entry = rota_program_main(program);
    *(float *)rota_instance_inputs(instance, entry)->data = 10;
    ROTA_TRY(call(instance, entry));
    expect(*(float *)rota_instance_outputs(instance, entry)->data == due);
    return ROTA_OK;
}

SCENARIO(program_of_c_kernels_with_new_parameters) {
    OWNED(program, program);
    OWNED(program, next);
    ROTA_TRY(rota_program_load(GAINS, &program, &error));
    ROTA_TRY(rota_program_with_params(
        program, &(rota_named_tensor){"mass", {{ROTA_F32}, &(float){5}}}, 1, &next, &error));
    return push(next, 6);
}

static char with_weights[] =
    "{'cpu': {'arch': '" ROTA_ARCH "', 'features': []}, 'params': [{'name': 'w', 'type': "
    "'f32[64,64]', 'value': {'offset': 0, 'size': 16384}}, {'name': 'gain', 'type': 'f32[1,1]', "
    "'value': {'offset': 16384, 'size': 4}}], 'prepare': {'outputs': [{'name': 'square', 'type': "
    "'f32[1,1]'}], 'steps': [{'op': 'matmul', 'a': 'gain', 'b': 'gain', 'out': 'square'}]}, "
    "'entries': [{'sizes': {'n': 1}, 'inputs': [{'name': 'x', 'type': 'f32[n,64]'}], 'outputs': "
    "[{'name': 'y', 'type': 'f32[1,1]'}], 'scratch': [{'name': 't', 'type': 'f32[1,64]'}], "
    "'steps': [{'op': 'matmul', 'a': 'x', 'b': 'w', 'out': 't', 'live': [{'axis': -2, 'size': "
    "'n'}]}, {'op': 'matmul', 'a': {'buffer': 't', 'type': 'f32[1,1]'}, 'b': 'square', 'out': "
    "'y'}]}]}";

SCENARIO(program_with_a_new_gain_and_then_new_weights) {
    static float weights[64 * 64] = {2};
    static rota_pages file;
    static size_t size;
    if (!size) {
        swap_quotes(with_weights);
        const rota_bytes pieces[] = {{(char *)weights, sizeof weights}, {(char *)&(float){1}, 4}};
        ROTA_TRY(rota_file_assemble((rota_bytes){with_weights, strlen(with_weights)}, pieces, 2,
                                    &file, &size, &error));
    }
    OWNED(program, program);
    OWNED(program, tuned);
    OWNED(program, trained);
    ROTA_TRY(rota_program_load_memory(file.data, size, &program, &error));
    rota_named_tensor gain = {"gain", {rota_program_param(program, 1)->type, &(float){3}}};
    ROTA_TRY(rota_program_with_params(program, &gain, 1, &tuned, &error));
    ROTA_TRY(push(tuned, 180));
    rota_named_tensor w = {"w", {rota_program_param(program, 0)->type, weights}};
    weights[0] = 5;
    ROTA_TRY(rota_program_with_params(tuned, &w, 1, &trained, &error));
    ROTA_TRY(push(trained, 450));
    rota_pages again;
    size_t new_size;
    ROTA_TRY(rota_file_with_params(trained, NULL, 0, &again, &new_size, &error));
    rota_pages_unmap(&again);
    expect(new_size == size);
    return ROTA_OK;
}

int test_programs(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(program_of_c_kernels_and_control_flow),
        cmocka_unit_test(program_with_batch_sizes),
        cmocka_unit_test(program_of_frames),
        cmocka_unit_test(program_that_iterates),
        cmocka_unit_test(program_of_library_steps_in_memory),
        cmocka_unit_test(program_of_c_kernels_with_new_parameters),
        cmocka_unit_test(program_with_a_new_gain_and_then_new_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
