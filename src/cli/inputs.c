#include "cli/inputs.h"

#include "base/error.h"
#include "cli/arguments.h"
#include "cli/input_tensor.h"
#include "formats/named_arrays.h"

#include <stdlib.h>
#include <string.h>

typedef struct filler {
    const rota_entry *entry;
    size_t count;
    port_names names;
    bool *is_filled;
    size_t first_gap; /* all before it are filled */
    const char *lone; /* the input that the file being read is named after, or null */
    input_reader reader;
} filler;

static const char *name_of(const filler *self, size_t index) {
    return rota_entry_input(self->entry, index)->name;
}

static size_t find(const filler *self, const char *name, size_t length) {
    return find_port_name(self->names, name, length);
}

static size_t find_by_file_name(const filler *self, const char *path) {
    const char *name = basename(path);
    const char *dot = strrchr(name, '.');
    return dot ? find(self, name, (size_t)(dot - name)) : NO_PORT;
}

/* Marks the named input as filled; "" means the first that is not yet. */
static rota_status claim(filler *self, const char *name, size_t *index, rota_error *error) {
    if (*name) {
        *index = find(self, name, strlen(name));
        if (*index == NO_PORT)
            return rota_fail(error, ROTA_INVALID, "no input is named \"%s\" (inputs: %s)", name,
                             list_port_names(&self->entry->inputs).text);
        if (self->is_filled[*index])
            return rota_fail(error, ROTA_INVALID, "input \"%s\" is given twice", name);
    } else {
        while (self->first_gap < self->count && self->is_filled[self->first_gap])
            self->first_gap++;
        *index = self->first_gap;
        if (*index == self->count)
            return rota_fail(error, ROTA_INVALID, "too many inputs (inputs: %s)",
                             list_port_names(&self->entry->inputs).text);
    }
    self->is_filled[*index] = true;
    return ROTA_OK;
}

static rota_status fill(void *context, const char *name, const stored_array *array,
                        rota_error *error) {
    filler *self = context;
    if (self->reader.may_be_stack && node_is(array->json, '[') && array->json->first)
        return rota_fail(
            error, ROTA_INVALID,
            "it is a list of objects: give a stack as one object, with a list for each input");
    size_t index;
    ROTA_TRY(claim(self, name, &index, error));
    ROTA_TRY_IN(read_input_tensor(&self->reader, index, array, error), error, "input \"%s\"",
                name_of(self, index));
    return ROTA_OK;
}

static bool is_input(void *self, const char *name) {
    return find(self, name, strlen(name)) != NO_PORT;
}

static bool is_branch(void *self, const char *name) {
    return is_port_branch(((const filler *)self)->names, name);
}

static rota_status fill_from_contents(void *context, const char *name, rota_bytes contents,
                                      rota_error *error) {
    const filler *self = context;
    array_visitor visitor = {".npy, .npz or JSON",
                             name,
                             self->lone ? self->lone : name,
                             context,
                             is_input,
                             is_branch,
                             fill};
    return visit_arrays(contents, &visitor, error);
}

/* Whether each argument without a NAME= is a file named after an unfilled input of its own. */
static bool are_named_after_inputs(filler *self, char *const *arguments, size_t count) {
    size_t matched = 0;
    for (; matched < count; matched++) {
        if (argument_name_length(arguments[matched]))
            continue;
        size_t index = find_by_file_name(self, arguments[matched]);
        if (index == NO_PORT || self->is_filled[index])
            break;
        self->is_filled[index] = true;
    }
    for (size_t i = 0; i < matched; i++) {
        size_t index = find_by_file_name(self, arguments[i]);
        if (index != NO_PORT && !argument_name_length(arguments[i]))
            self->is_filled[index] = false;
    }
    return matched == count;
}

static rota_status fill_all(filler *self, char *const *arguments, size_t count, rota_error *error) {
    /* Named ones first, so that the others fall into the gaps. */
    for (size_t i = 0; i < count; i++)
        if (argument_name_length(arguments[i]))
            ROTA_TRY(read_argument(arguments[i], fill_from_contents, self, error));
    bool by_file_name = are_named_after_inputs(self, arguments, count);
    for (size_t i = 0; i < count; i++) {
        if (argument_name_length(arguments[i]))
            continue;
        self->lone = by_file_name ? name_of(self, find_by_file_name(self, arguments[i])) : NULL;
        ROTA_TRY(read_argument(arguments[i], fill_from_contents, self, error));
    }

    for (size_t i = 0; i < self->count; i++)
        if (!self->is_filled[i])
            return rota_fail(error, ROTA_INVALID, "input \"%s\" (%s) is missing", name_of(self, i),
                             rota_port_text(rota_entry_input(self->entry, i)).text);
    return ROTA_OK;
}

rota_status read_inputs(stack *requests, bool may_be_stack, char *const *arguments, size_t count,
                        rota_error *error) {
    const rota_entry *entry = requests->entry;
    filler self = {entry, entry->inputs.count, .reader = {requests, may_be_stack}};
    self.is_filled = calloc(self.count + 1, sizeof *self.is_filled);
    port_name *room = calloc(self.count + 1, sizeof *room);
    if (room)
        self.names = sort_port_names(&entry->inputs, room);
    rota_status status =
        self.is_filled && room ? fill_all(&self, arguments, count, error) : rota_fail_memory(error);
    free(self.is_filled);
    free(room);
    return status;
}
