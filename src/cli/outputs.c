#include "cli/outputs.h"

#include "base/directory.h"
#include "base/error.h"
#include "cli/inputs.h"
#include "formats/json_tensor.h"
#include "formats/npy.h"
#include "formats/reserve.h"

#include <limits.h>
#include <stdio.h>

enum {
    PIECE_BYTES =
        1 << 16 /* a larger tensor is printed in pieces, to bound the memory for its text */
};

static void flush(buffer *text) {
    if (text->has_failed)
        give_up_for_memory();
    fwrite(text->data, 1, text->size, stdout);
    text->size = 0;
}

static void print_tensor(buffer *text, rota_tensor tensor, const bool *has_failed) {
    if (!has_failed && rota_type_size(tensor.type) <= PIECE_BYTES) {
        write_json_tensor(text, tensor, true);
        return;
    }
    buffer_add_text(text, "[");
    for (size_t i = 0; i < (size_t)tensor.type.dims[0]; i++) {
        buffer_add_text(text, i ? ", " : "");
        if (has_failed && has_failed[i])
            buffer_add_text(text, "null");
        else
            print_tensor(text, stack_item(tensor, i), NULL);
        if (text->size > PIECE_BYTES)
            flush(text);
    }
    buffer_add_text(text, "]");
}

void print_outputs(const rota_buffers *ports, const rota_tensor *tensors, const bool *has_failed) {
    buffer text = {0};
    buffer_add_text(&text, "{");
    for (size_t i = 0; i < ports->count; i++) {
        buffer_add_text(&text, i ? ",\n " : "");
        write_json_string(&text, ports->items[i].port.name);
        buffer_add_text(&text, ": ");
        print_tensor(&text, tensors[i], has_failed);
    }
    buffer_add_text(&text, "}\n");
    flush(&text);
    buffer_free(&text);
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
