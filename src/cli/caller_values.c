#include "cli/caller_values.h"

#include "cli/arguments.h"
#include "formats/json_outline.h"

#include <rota/params.h>

#include <stdlib.h>

static exit_code read_option(const options *given, const char *name, tensor_set *values) {
    rota_error error;
    for (size_t i = 0; own_value_at(given, name, i); i++)
        if (read_tensor_argument(values, own_value_at(given, name, i), &error))
            return report(EXIT_BAD_INPUT, &error);
    return EXIT_DONE;
}

exit_code apply_params(const options *given, rota_program **program) {
    if (!own_value(given, "params"))
        return EXIT_DONE;
    tensor_set values = {&(*program)->params, "params"};
    rota_program *next = NULL;
    rota_error error;
    exit_code code = read_option(given, "params", &values);
    if (code == EXIT_DONE &&
        rota_program_with_params(*program, values.items, values.count, &next, &error))
        code = report(EXIT_FAILED, &error);
    tensor_set_free(&values);
    if (next) {
        rota_program_release(*program);
        *program = next;
    }
    return code;
}

exit_code apply_state(const options *given, const rota_program *program, rota_session *session) {
    const char *path = own_value(given, "save-state");
    if ((path || own_value(given, "state")) && !rota_keeps_state(program))
        return misuse(given->command, "--%s needs a program that keeps state",
                      path ? "save-state" : "state");
    if (path && !tensor_format_of_path(path))
        return misuse(given->command,
                      "--save-state needs a name that ends in .safetensors or .npz");
    tensor_set values = {&program->state, "state"};
    rota_error error;
    exit_code code = read_option(given, "state", &values);
    if (code == EXIT_DONE && values.count > 0 &&
        rota_session_set_state(session, program, values.items, values.count, &error))
        code = report(EXIT_BAD_INPUT, &error);
    tensor_set_free(&values);
    return code;
}

exit_code write_final_state(const options *given, const rota_program *program,
                            rota_session *session) {
    const char *path = own_value(given, "save-state");
    tensor_set values = {&program->state, "state"};
    rota_error error;
    bool has_failed =
        path && (make_whole_tensor_set(&values, &error) ||
                 rota_session_get_state(session, program, values.items, values.count, &error) ||
                 write_tensor_file(path, values.items, values.count, &error));
    tensor_set_free(&values);
    return has_failed ? report(EXIT_FAILED, &error) : EXIT_DONE;
}

static bool read_size(const char *text, const rota_entry *entry, rota_sizes *sizes) {
    size_t length = strcspn(text, "=");
    for (size_t i = 0; text[length] && i < entry->size_count; i++) {
        if (!is_text((rota_bytes){text, length}, entry->size_names[i]))
            continue;
        char *end = NULL;
        long value = strtol(text + length + 1, &end, 10);
        sizes->of[i] = (int32_t)value;
        return !*end && value > 0 && value <= INT32_MAX;
    }
    return false;
}

exit_code read_sizes(const options *given, const rota_entry *entry, rota_sizes *sizes) {
    *sizes = entry->bounds;
    const char *text = NULL;
    for (size_t i = 0; (text = own_value_at(given, "size", i)); i++) {
        if (entry->size_count == 0)
            return misuse(given->command, "entry \"%s\" has no size that varies", entry->name);
        if (!read_size(text, entry, sizes))
            return misuse(given->command,
                          "--size needs a size and its value, as in %s=%d, not \"%s\"",
                          entry->size_names[0], entry->bounds.of[0], text);
    }
    return EXIT_DONE;
}
