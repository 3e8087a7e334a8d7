#include "cli/arguments.h"

#include "formats/contents.h"
#include "formats/named_arrays.h"

#include <stdlib.h>
#include <unistd.h>

static bool is_file(const char *source) {
    return strcmp(source, "-") == 0 || access(source, F_OK) == 0;
}

static bool is_literal(const char *source) {
    source += strspn(source, " \t\r\n");
    char *end = NULL;
    (void)strtod(source, &end);
    return *source == '[' || *source == '{' || !*end || strcmp(source, "true") == 0 ||
           strcmp(source, "false") == 0;
}

size_t argument_name_length(const char *argument) {
    const char *equals = strchr(argument, '=');
    return equals && !is_literal(argument) && !is_file(argument) ? (size_t)(equals - argument) : 0;
}

rota_status read_argument(const char *argument, argument_function *use, void *context,
                          rota_error *error) {
    size_t length = argument_name_length(argument);
    const char *source = argument + (length ? length + 1 : 0);
    dotted name;
    ROTA_TRY(join_name("", (rota_bytes){argument, length}, &name, error));
    bool is_inline = is_literal(source) && !is_file(source);
    rota_bytes contents = {source, strlen(source)};
    rota_status status = is_inline ? ROTA_OK : read_contents(source, &contents, error);
    if (status == ROTA_OK)
        status = use(context, name.text, contents, error);
    if (status != ROTA_OK)
        rota_error_prefix(error, is_inline && strlen(argument) > 40 ? "%.37s..." : "%s",
                          is_inline ? argument : source);
    if (!is_inline)
        free((void *)contents.data);
    return status;
}

static rota_status add_to_set(void *set, const char *name, rota_bytes contents, rota_error *error) {
    return read_tensor_value(set, name, contents, error);
}

rota_status read_tensor_argument(tensor_set *set, const char *argument, rota_error *error) {
    if (set->ports->count == 0 && strcmp(set->group, "params") == 0)
        return rota_fail(error, ROTA_INVALID,
                         "the program has no parameters: export its weights with params=");
    return read_argument(argument, add_to_set, set, error);
}
