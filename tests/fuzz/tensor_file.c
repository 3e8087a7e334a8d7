/* .safetensors and .npz files, as the server gets them. What is read is written in both formats,
 * and read back the same. */
#include "formats/tensor_file.h"
#include "rig/fuzz.h"

static tensor_set empty_set(void) {
    static rota_program *program;
    if (!program)
        program = program_with(
            "'state':[{'name':'state.w','type':'f32[2,3]'},{'name':'state.a/b','type':'bf16[4]'},"
            "{'name':'state.on','type':'bool[]'},{'name':'state.q','type':'f4e2m1fn[2,2]'},"
            "{'name':'state.none','type':'i64[0,2]'}],'entries':[{'steps':[]}]");
    return (tensor_set){&program->state, "state"};
}

static buffer written(tensor_format format, const rota_named_tensor *tensors, size_t count) {
    buffer file = {0};
    ensure(succeeds(write_tensor_bytes(&file, format, tensors, count, &error)));
    ensure(tensor_format_of_bytes((rota_bytes){file.data, file.size}) == format);
    return file;
}

static void check_round_trip(const tensor_set *first, tensor_format format) {
    buffer file = written(format, first->items, first->count);
    tensor_set second = empty_set();
    ensure(succeeds(read_tensor_bytes(&second, (rota_bytes){file.data, file.size}, &error)));
    size_t same = 0;
    for (size_t i = 0; i < first->count; i++)
        for (size_t j = 0; j < second.count; j++)
            same += first->items[i].name == second.items[j].name &&
                    have_same_values(first->items[i].tensor, second.items[j].tensor.data);
    ensure(same == first->count && same == second.count);
    tensor_set_free(&second);
    buffer_free(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tensor_set set = empty_set();
    if (succeeds(read_tensor_bytes(&set, (rota_bytes){(const char *)data, size}, &error))) {
        check_round_trip(&set, SAFETENSORS_FORMAT);
        check_round_trip(&set, NPZ_FORMAT);
        accepted_count++;
    }
    tensor_set_free(&set);
    return 0;
}

static void add_seeds(const rota_named_tensor *tensors, size_t count) {
    for (tensor_format format = SAFETENSORS_FORMAT; format <= NPZ_FORMAT; format++) {
        buffer file = written(format, tensors, count);
        add_seed((rota_bytes){file.data, file.size});
        buffer_free(&file);
    }
}

void make_seeds(void) {
    tensor_set set = empty_set();
    ensure(succeeds(make_whole_tensor_set(&set, &error)));
    for (size_t i = 0; i < set.count; i++) {
        memset(set.items[i].tensor.data, 1, rota_type_size(set.items[i].tensor.type));
        add_seeds(&set.items[i], 1);
    }
    add_seeds(set.items, set.count);
    double wide[6] = {1, -2.5, 1e-60, 3e38};
    add_seeds((rota_named_tensor[]){{"w", ROTA_TENSOR(ROTA_F64, wide, 2, 3)},
                                    {"state/a/b", ROTA_TENSOR(ROTA_F64, wide, 4)}},
              2);
    tensor_set_free(&set);
}
