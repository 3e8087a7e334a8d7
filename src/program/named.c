#include "program/named.h"

#include "base/error.h"
#include "program/caches.h"
#include "program/sizes.h"

#include <stdlib.h>
#include <string.h>

static const char *without(const char *prefix, const char *name) {
    size_t length = strlen(prefix);
    bool has_it = length > 0 && strncmp(name, prefix, length) == 0 && name[length] == '.';
    return has_it ? name + length + 1 : name;
}

const rota_buffer *rota_find_named(const rota_buffers *buffers, const char *prefix,
                                   const char *name) {
    const rota_buffer *near = NULL;
    for (size_t i = 0; name && i < buffers->count; i++) {
        const char *its = buffers->items[i].port.name;
        if (strcmp(its, name) == 0)
            return &buffers->items[i];
        if (strcmp(without(prefix, its), name) == 0 ||
            (!near && strcmp(its, without(prefix, name)) == 0))
            near = &buffers->items[i];
    }
    return near;
}

/* Tensors that come in the program's order need no search. */
static const rota_buffer *find_near(const rota_buffers *buffers, const char *prefix,
                                    const char *name, size_t index) {
    bool is_there =
        name && index < buffers->count && strcmp(buffers->items[index].port.name, name) == 0;
    return is_there ? &buffers->items[index] : rota_find_named(buffers, prefix, name);
}

static rota_status refuse_name(const rota_buffers *buffers, const char *what, const char *name,
                               rota_error *error) {
    enum {
        MOST_LISTED = 6
    };
    rota_error words;
    rota_error_set(&words, ROTA_INVALID, "no %s is named \"%.200s\": the program has%s", what,
                   name ? name : "", buffers->count ? "" : " none");
    for (size_t i = 0; i < buffers->count && i <= MOST_LISTED; i++)
        rota_error_set(&words, ROTA_INVALID, "%s%s %s", words.message, i ? "," : "",
                       i < MOST_LISTED ? buffers->items[i].port.name : "and more");
    return rota_fail(error, ROTA_INVALID, "%s", words.message);
}

static rota_status find_index(const rota_buffers *buffers, const char *prefix, const char *what,
                              const char *name, size_t *index, rota_error *error) {
    if (!buffers)
        return rota_fail(error, ROTA_INVALID, "the entry or the program is null");
    const rota_buffer *buffer = rota_find_named(buffers, prefix, name);
    if (!buffer)
        return refuse_name(buffers, what, name, error);
    *index = (size_t)(buffer - buffers->items);
    return ROTA_OK;
}

rota_status rota_entry_find_input(const rota_entry *entry, const char *name, size_t *index,
                                  rota_error *error) {
    return find_index(entry ? &entry->inputs : NULL, "", "input", name, index, error);
}

rota_status rota_entry_find_output(const rota_entry *entry, const char *name, size_t *index,
                                   rota_error *error) {
    return find_index(entry ? &entry->outputs : NULL, "out", "output", name, index, error);
}

rota_status rota_program_find_state(const rota_program *program, const char *name, size_t *index,
                                    rota_error *error) {
    return find_index(program ? &program->state : NULL, "state", "state", name, index, error);
}

rota_status rota_program_find_param(const rota_program *program, const char *name, size_t *index,
                                    rota_error *error) {
    return find_index(program ? &program->params : NULL, "params", "parameter", name, index, error);
}

static rota_status check_one(const rota_buffers *buffers, const char *prefix,
                             const rota_named_tensor *given, size_t index, bool *is_seen,
                             rota_error *error) {
    const char *what = strcmp(prefix, "params") == 0 ? "parameter" : prefix;
    const rota_buffer *buffer = find_near(buffers, prefix, given->name, index);
    if (!buffer)
        return refuse_name(buffers, what, given->name, error);
    if (is_seen[buffer - buffers->items])
        return rota_fail(error, ROTA_INVALID, "%s \"%s\" is given twice", what, buffer->port.name);
    is_seen[buffer - buffers->items] = true;
    return rota_check_tensors(&(rota_buffers){(rota_buffer *)buffer, 1}, &given->tensor, 1, what,
                              error);
}

rota_status rota_check_named(const rota_buffers *buffers, const char *prefix,
                             const rota_named_tensor *tensors, size_t count, rota_error *error) {
    if (count == 0)
        return ROTA_OK;
    if (!tensors)
        return rota_fail(error, ROTA_INVALID, "the tensors are null");
    bool few[256] = {false}; /* so that a control loop can set its state with no allocation */
    bool *is_seen = buffers->count <= sizeof few ? few : calloc(buffers->count, sizeof *is_seen);
    if (!is_seen)
        return rota_fail_memory(error);
    rota_status status = ROTA_OK;
    for (size_t i = 0; status == ROTA_OK && i < count; i++)
        status = check_one(buffers, prefix, &tensors[i], i, is_seen, error);
    if (is_seen != few)
        free(is_seen);
    return status;
}

void rota_copy_named(const rota_buffers *buffers, const char *prefix,
                     const rota_named_tensor *tensors, size_t count, char *memory, bool inwards) {
    for (size_t i = 0; i < count; i++) {
        const rota_buffer *buffer = find_near(buffers, prefix, tensors[i].name, i);
        rota_copy_piece(buffers, (size_t)(buffer - buffers->items), memory, tensors[i].tensor.data,
                        inwards);
    }
}
