#include "cli/outputs.h"

#include "base/directory.h"
#include "base/error.h"
#include "cli/inputs.h"
#include "cli/npy.h"
#include "formats/json_tensor.h"

#include <limits.h>

static void print_stacked(rota_tensor stacked, const bool *has_failed) {
    fputc('[', stdout);
    for (size_t i = 0; i < (size_t)stacked.type.dims[0]; i++) {
        fputs(i ? ", " : "", stdout);
        if (has_failed[i])
            fputs("null", stdout);
        else
            print_json_tensor(stdout, stack_item(stacked, i));
    }
    fputc(']', stdout);
}

void print_outputs(const rota_buffers *ports, const rota_tensor *tensors, const bool *has_failed) {
    fputc('{', stdout);
    for (size_t i = 0; i < ports->count; i++) {
        fputs(i ? ",\n " : "", stdout);
        json_t *name = json_string(ports->items[i].port.name);
        json_dumpf(name, stdout, JSON_ENCODE_ANY);
        json_decref(name);
        fputs(": ", stdout);
        if (has_failed)
            print_stacked(tensors[i], has_failed);
        else
            print_json_tensor(stdout, tensors[i]);
    }
    fputs("}\n", stdout);
}

rota_status make_output_directory(const char *directory, rota_error *error) {
    return rota_make_directories(directory, 0777, error);
}

/* A dict's key may hold a slash, which must not lead out of the directory. */
static rota_status write_output(const char *directory, const char *name, rota_tensor tensor,
                                rota_error *error) {
    char path[PATH_MAX + 8];
    size_t used = (size_t)snprintf(path, PATH_MAX, "%s/", directory);
    for (; *name && used < PATH_MAX; name++)
        used +=
            (size_t)snprintf(path + used, 4, *name == '/' || *name == '%' ? "%%%02X" : "%c", *name);
    if (used >= PATH_MAX)
        return rota_fail(error, ROTA_LIMIT, "an output's path is longer than %d bytes", PATH_MAX);
    snprintf(path + used, 5, ".npy");
    return write_npy(path, tensor, error);
}

rota_status write_outputs(const char *directory, const rota_buffers *ports,
                          const rota_tensor *tensors, rota_error *error) {
    for (size_t i = 0; i < ports->count; i++)
        ROTA_TRY(write_output(directory, ports->items[i].port.name, tensors[i], error));
    return ROTA_OK;
}
