#include "service/named_tensors.h"

#include "formats/contents.h"
#include "formats/json_tensor.h"
#include "formats/reserve.h"

/* Whether `name` is `branch`, or lies under it. */
static bool is_under(const char *name, const char *branch) {
    size_t length = strlen(branch);
    return strncmp(name, branch, length) == 0 && (!name[length] || name[length] == '.');
}

static const char *without_group(const char *name, const char *group) {
    size_t length = strlen(group);
    return is_under(name, group) && name[length] ? name + length + 1 : name;
}

rota_status choose_tensors(const job *asked, const char *group, rota_named_tensor *tensors,
                           size_t *count, rota_error *error) {
    if (!asked->piece || strcmp(asked->piece, group) == 0)
        return ROTA_OK;
    size_t chosen = 0;
    for (size_t i = 0; i < *count; i++)
        if (is_under(without_group(tensors[i].name, group), without_group(asked->piece, group)))
            tensors[chosen++] = tensors[i];
    if ((*count = chosen) == 0)
        return rota_fail(error, ROTA_INVALID, "nothing in the %s is named \"%.200s\"", group,
                         asked->piece);
    return ROTA_OK;
}

static void write_object(buffer *to, const rota_named_tensor *tensors, size_t count,
                         bool has_values) {
    buffer_add_text(to, "{");
    for (size_t i = 0; i < count; i++) {
        buffer_add(to, ",", i > 0);
        write_json_string(to, tensors[i].name);
        buffer_add_text(to, ":");
        if (has_values)
            write_json_tensor(to, tensors[i].tensor, true);
        else
            write_json_string(to, rota_type_text(tensors[i].tensor.type).text);
    }
    buffer_add_text(to, "}");
}

rota_status reply_with_tensors(job *asked, const rota_named_tensor *tensors, size_t count,
                               rota_error *error) {
    bool is_json = asked->form == AS_JSON || asked->form == AS_TYPES;
    asked->reply_type = is_json ? "application/json" : "application/octet-stream";
    if (is_json)
        write_object(&asked->reply, tensors, count, asked->form == AS_JSON);
    else
        ROTA_TRY(write_tensor_bytes(&asked->reply,
                                    asked->form == AS_NPZ ? NPZ_FORMAT : SAFETENSORS_FORMAT,
                                    tensors, count, error));
    return asked->reply.has_failed ? rota_fail_memory(error) : ROTA_OK;
}

bool has_given_tensors(const job *asked) {
    rota_bytes text = skip_byte_order_mark(asked->bytes);
    return asked->piece || asked->session.id.size > 0 ||
           tensor_format_of_bytes(asked->bytes) != NO_TENSOR_FORMAT ||
           (text.size > 0 && *rota_json_skip_spaces(text.data) == '{');
}

rota_status read_given_tensors(const job *asked, tensor_set *set, rota_error *error) {
    if (asked->bytes.size == 0)
        return rota_fail(error, ROTA_INVALID, "the body is empty: send .safetensors, .npz or JSON");
    ROTA_TRY(ATTEMPT(read_tensor_value(set, asked->piece ? asked->piece : "", asked->bytes, error),
                     error));
    return asked->is_whole ? check_tensor_set_is_whole(set, error) : ROTA_OK;
}
