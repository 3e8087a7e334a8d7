#include "cli/outputs.h"

#include "base/directory.h"
#include "base/error.h"
#include "formats/json_tensor.h"
#include "formats/npy.h"
#include "formats/reserve.h"
#include "formats/tensor_file.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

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

static void print_tensor(buffer *text, rota_tensor tensor) {
    if (text->size > PIECE_BYTES)
        flush(text);
    if (rota_type_size(tensor.type) <= PIECE_BYTES) {
        write_json_tensor(text, tensor, true);
        return;
    }
    buffer_add_text(text, "[");
    for (size_t i = 0; i < (size_t)tensor.type.dims[0]; i++) {
        buffer_add_text(text, i ? ", " : "");
        print_tensor(text, stack_item(tensor, i));
    }
    buffer_add_text(text, "]");
}

static void print_key(buffer *text, size_t index, const char *name) {
    buffer_add_text(text, index ? ",\n " : "");
    write_json_string(text, name);
    buffer_add_text(text, ": ");
}

static void end_object(buffer *text) {
    buffer_add_text(text, "}\n");
    flush(text);
    buffer_free(text);
}

void print_tensors(const rota_named_tensor *tensors, size_t count) {
    buffer text = {0};
    buffer_add_text(&text, "{");
    for (size_t i = 0; i < count; i++) {
        print_key(&text, i, tensors[i].name);
        print_tensor(&text, tensors[i].tensor);
    }
    end_object(&text);
}

static void print_stacked(buffer *text, const stack *requests, size_t port,
                          const bool *has_failed) {
    buffer_add_text(text, "[");
    for (size_t i = 0; i < requests->count; i++) {
        buffer_add_text(text, i ? ", " : "");
        if (has_failed && has_failed[i])
            buffer_add_text(text, "null");
        else
            print_tensor(text, request_tensor(requests, &requests->outputs, port, i));
    }
    buffer_add_text(text, "]");
}

void print_outputs(const stack *requests, const bool *has_failed) {
    const rota_buffers *ports = &requests->entry->outputs;
    buffer text = {0};
    buffer_add_text(&text, "{");
    for (size_t i = 0; i < ports->count; i++) {
        print_key(&text, i, ports->items[i].port.name);
        if (requests->has_axis)
            print_stacked(&text, requests, i, has_failed);
        else
            print_tensor(&text, requests->outputs.whole[i]);
    }
    end_object(&text);
}

rota_status make_output_directory(const char *directory, rota_error *error) {
    return rota_make_directories(directory, 0777, error);
}

/* The arrays have the names that np.savez gives to a list. */
static rota_status write_ragged(const char *path, const rota_tensor *tensors, size_t count,
                                rota_error *error) {
    rota_named_tensor *named = calloc(count, sizeof *named);
    char(*names)[32] = calloc(count, sizeof *names);
    for (size_t i = 0; named && names && i < count; i++) {
        snprintf(names[i], sizeof *names, "arr_%zu", i);
        named[i] = (rota_named_tensor){names[i], tensors[i]};
    }
    rota_status status =
        named && names ? write_tensor_file(path, named, count, error) : rota_fail_memory(error);
    free(names);
    free(named);
    return status;
}

/* A dict's key may hold a slash, which must not lead out of the directory. */
static rota_status write_output(const char *directory, const stack *requests, size_t port,
                                rota_error *error) {
    char path[PATH_MAX + 8];
    size_t used = (size_t)snprintf(path, PATH_MAX, "%s/", directory);
    for (const char *name = rota_entry_output(requests->entry, port)->name;
         *name && used < PATH_MAX; name++)
        used +=
            (size_t)snprintf(path + used, 4, *name == '/' || *name == '%' ? "%%%02X" : "%c", *name);
    if (used >= PATH_MAX)
        return rota_fail(error, ROTA_LIMIT, "an output's path is longer than %d bytes", PATH_MAX);
    const rota_tensor *ragged = requests->outputs.ragged[port];
    snprintf(path + used, 5, ragged ? ".npz" : ".npy");
    return ragged ? write_ragged(path, ragged, requests->count, error)
                  : write_npy(path, requests->outputs.whole[port], error);
}

rota_status write_outputs(const char *directory, const stack *requests, rota_error *error) {
    for (size_t i = 0; i < requests->entry->outputs.count; i++)
        ROTA_TRY(write_output(directory, requests, i, error));
    return ROTA_OK;
}
