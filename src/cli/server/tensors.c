#include "cli/server/tensors.h"

#include "base/tensor.h"
#include "cli/arguments.h"
#include "cli/server/display.h"

#include <strings.h>

const char *format_for_path(const char *path) {
    const char *dot = strrchr(path, '.');
    tensor_format format = tensor_format_of_path(path);
    return format == NPZ_FORMAT                   ? "npz"
           : format == SAFETENSORS_FORMAT         ? "safetensors"
           : dot && strcasecmp(dot, ".json") == 0 ? "json"
                                                  : NULL;
}

static exit_code fetch_types(client *server, client_request asked) {
    asked.method = "GET";
    asked.query = json_pack("{ss}", "format", "types");
    exit_code code = ask_server(server, &asked, EXIT_FAILED);
    json_decref(asked.query);
    return code;
}

exit_code print_served_types(client *server, client_request asked) {
    TRY_EXIT(fetch_types(server, asked));
    const char *name;
    json_t *type;
    json_object_foreach(server->json, name, type) {
        printf("%s: %s\n", make_plain(name).text, field_text(server->json, name).text);
    }
    return EXIT_DONE;
}

/* As the server wrote it, which keeps every digit. */
exit_code print_served_values(client *server, client_request asked) {
    asked.gives_bytes = true;
    json_object_set_new(asked.query, "format", json_string("json"));
    TRY_EXIT(ask_server(server, &asked, EXIT_FAILED));
    print_text(stdout, server->reply.data);
    putchar('\n');
    return EXIT_DONE;
}

static rota_status read_types(json_t *types, rota_arena *arena, rota_buffers *ports,
                              rota_error *error) {
    if (!(ports->items =
              rota_arena_alloc(arena, json_object_size(types) + 1, sizeof *ports->items)))
        return rota_fail_memory(error);
    const char *name;
    json_t *type;
    json_object_foreach(types, name, type) {
        rota_buffer *each = &ports->items[ports->count++];
        int64_t *dims = rota_arena_alloc(arena, ROTA_MAX_RANK, sizeof *dims);
        if (!dims || !(each->port.name = rota_arena_copy_text(arena, name)))
            return rota_fail_memory(error);
        ROTA_TRY(rota_type_parse(json_is_string(type) ? json_string_value(type) : "",
                                 &each->port.type, dims, error));
        each->size = rota_type_size(each->port.type);
    }
    return ROTA_OK;
}

/* Each format lacks some types that the other has. */
static rota_status write_body(const tensor_set *values, buffer *body, rota_error *error) {
    if (write_tensor_bytes(body, SAFETENSORS_FORMAT, values->items, values->count, error) !=
        ROTA_INVALID)
        return body->has_failed ? rota_fail_memory(error) : ROTA_OK;
    body->size = 0;
    return write_tensor_bytes(body, NPZ_FORMAT, values->items, values->count, error);
}

static exit_code send_set(client *server, client_request asked, tensor_set *values,
                          char *const *arguments, size_t count) {
    rota_error error;
    for (size_t i = 0; i < count; i++)
        if (read_tensor_argument(values, arguments[i], &error) != ROTA_OK)
            return report_foreign(EXIT_BAD_INPUT, &error);
    buffer body = {0};
    rota_status status = write_body(values, &body, &error);
    asked.body = (rota_bytes){body.data, body.size};
    exit_code code =
        status ? report_foreign(EXIT_FAILED, &error) : ask_server(server, &asked, EXIT_FAILED);
    buffer_free(&body);
    return code;
}

exit_code send_values(client *server, client_request asked, char *const *arguments, size_t count) {
    TRY_EXIT(fetch_types(server, asked));
    rota_arena arena = {0};
    rota_buffers ports = {0};
    tensor_set values = {&ports, asked.action};
    rota_error error;
    exit_code code = read_types(server->json, &arena, &ports, &error)
                         ? report_foreign(EXIT_FAILED, &error)
                         : send_set(server, asked, &values, arguments, count);
    tensor_set_free(&values);
    rota_arena_free(&arena);
    return code;
}
