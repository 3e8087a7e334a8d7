#include "formats/tensor_file.h"

#include "base/checked.h"
#include "base/text.h"
#include "formats/contents.h"
#include "formats/named_arrays.h"
#include "formats/npz.h"
#include "formats/safetensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

static const char *noun_of(const tensor_set *self) {
    return strcmp(self->group, "state") == 0 ? "state" : "parameter";
}

static const char *plural_of(const tensor_set *self) {
    return strcmp(self->group, "state") == 0 ? "state" : "parameters";
}

static void put_dots_for_slashes(char *name) {
    while ((name = strchr(name, '/')))
        *name = '.';
}

static rota_status begin(tensor_set *self, rota_error *error) {
    if (self->items)
        return ROTA_OK;
    size_t count = self->ports->count;
    port_name *names = rota_arena_alloc(&self->arena, 2 * count + 1, sizeof *names);
    self->is_given = rota_arena_alloc(&self->arena, count + 1, sizeof *self->is_given);
    if (!names || !self->is_given)
        return rota_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        char *name = rota_arena_copy_text(&self->arena, self->ports->items[i].port.name);
        if (!name)
            return rota_fail_memory(error);
        put_dots_for_slashes(name);
        names[count + i] = (port_name){name, i};
    }
    self->names = sort_port_names(self->ports, names);
    self->dotted_names = sort_names_in_place(names + count, count);
    self->items = rota_arena_alloc(&self->arena, count + 1, sizeof *self->items);
    return self->items ? ROTA_OK : rota_fail_memory(error);
}

/* A name with dots for slashes: as it is, without the group's prefix, and with it. */
typedef struct spellings {
    char text[MAX_INPUT_NAME + 32];
    const char *each[3];
} spellings;

static void spell(const tensor_set *self, const char *name, const char *suffix, spellings *found) {
    snprintf(found->text, sizeof found->text, "%s.%s%s", self->group, name, suffix);
    put_dots_for_slashes(found->text);
    size_t length = strlen(self->group) + 1;
    const char *plain = found->text + length;
    found->each[0] = plain;
    found->each[1] = strncmp(plain, found->text, length) == 0 ? plain + length : plain;
    found->each[2] = found->text;
}

/* The path of a Flax NNX variable ends in ".value", which its checkpoints leave out. */
static size_t find(const tensor_set *self, const char *name) {
    static const char *const suffixes[] = {"", ".value"};
    size_t index = find_port_name(self->names, name, strlen(name));
    for (size_t i = 0; index == NO_PORT && i < ROTA_COUNT(suffixes); i++) {
        spellings found;
        spell(self, name, suffixes[i], &found);
        for (size_t j = 0; index == NO_PORT && j < ROTA_COUNT(found.each); j++)
            index = find_port_name(self->dotted_names, found.each[j], strlen(found.each[j]));
    }
    return index;
}

static bool is_branch(void *context, const char *name) {
    const tensor_set *self = context;
    spellings found;
    spell(self, name, "", &found);
    for (size_t i = 0; i < ROTA_COUNT(found.each); i++)
        if (is_port_branch(self->dotted_names, found.each[i]))
            return true;
    return strcmp(name, self->group) == 0;
}

static bool is_port(void *context, const char *name) {
    return find(context, name) != NO_PORT;
}

static rota_status add_tensor(tensor_set *self, size_t index, rota_tensor *tensor,
                              rota_error *error) {
    const rota_port *port = &self->ports->items[index].port;
    *tensor = (rota_tensor){port->type,
                            rota_arena_alloc(&self->arena, rota_type_size(port->type) + 1, 1)};
    if (!tensor->data)
        return rota_fail_memory(error);
    self->is_given[index] = true;
    self->items[self->count++] = (rota_named_tensor){port->name, *tensor};
    return ROTA_OK;
}

static rota_status choose_port(const tensor_set *self, const char *name, size_t *index,
                               rota_error *error) {
    *index = *name ? find(self, name) : self->ports->count == 1 ? 0 : NO_PORT;
    if (*index == NO_PORT && !*name)
        return rota_fail(error, ROTA_INVALID, "an array has no name (%s: %s)", plural_of(self),
                         list_port_names(self->ports).text);
    if (*index == NO_PORT)
        return rota_fail(error, ROTA_INVALID, "no %s is named \"%s\" (%s: %s)", noun_of(self), name,
                         plural_of(self), list_port_names(self->ports).text);
    if (self->is_given[*index])
        return rota_fail(error, ROTA_INVALID, "%s \"%s\" is given twice", noun_of(self),
                         self->ports->items[*index].port.name);
    return ROTA_OK;
}

static rota_status add_array(void *context, const char *name, const stored_array *array,
                             rota_error *error) {
    tensor_set *self = context;
    size_t index;
    ROTA_TRY(choose_port(self, name, &index, error));
    rota_tensor tensor;
    ROTA_TRY(add_tensor(self, index, &tensor, error));
    ROTA_TRY_IN(load_array(array, tensor, error), error, "%s \"%s\"", noun_of(self),
                self->ports->items[index].port.name);
    return ROTA_OK;
}

typedef rota_status file_reader(rota_bytes contents, const array_visitor *visitor,
                                rota_error *error);

static rota_status read_with(file_reader *read, const char *expected, tensor_set *self,
                             const char *name, rota_bytes contents, rota_error *error) {
    ROTA_TRY(begin(self, error));
    size_t before = self->count;
    rota_status status =
        read(contents, &(array_visitor){expected, name, name, self, is_port, is_branch, add_array},
             error);
    if (status != ROTA_OK && error) /* it may quote a name from the file */
        rota_copy_foreign_text(error->message, sizeof error->message, error->message);
    if (status == ROTA_OK && self->count == before && self->ports->count > 0)
        return rota_fail(error, ROTA_INVALID, "it holds no tensors");
    return status;
}

rota_status read_tensor_bytes(tensor_set *self, rota_bytes contents, rota_error *error) {
    return read_with(visit_archive, ".safetensors or .npz", self, "", contents, error);
}

rota_status read_tensor_value(tensor_set *self, const char *name, rota_bytes contents,
                              rota_error *error) {
    return read_with(visit_arrays, ".safetensors, .npz, .npy or JSON", self, name, contents, error);
}

rota_status read_tensor_file(tensor_set *self, const char *path, rota_error *error) {
    rota_bytes contents;
    rota_status status = read_contents(path, &contents, error);
    if (status == ROTA_OK)
        status = read_tensor_bytes(self, contents, error);
    if (status != ROTA_OK)
        rota_error_prefix(error, "%s", path);
    free((void *)contents.data);
    return status;
}

rota_status check_tensor_set_is_whole(const tensor_set *self, rota_error *error) {
    for (size_t i = 0; i < self->ports->count; i++) {
        const rota_port *port = &self->ports->items[i].port;
        if (!self->is_given || !self->is_given[i])
            return rota_fail(error, ROTA_INVALID, "%s \"%s\" (%s) is missing", noun_of(self),
                             port->name, rota_type_text(port->type).text);
    }
    return ROTA_OK;
}

rota_status make_whole_tensor_set(tensor_set *self, rota_error *error) {
    ROTA_TRY(begin(self, error));
    for (size_t i = 0; i < self->ports->count; i++)
        if (!self->is_given[i])
            ROTA_TRY(add_tensor(self, i, &(rota_tensor){0}, error));
    return ROTA_OK;
}

void tensor_set_free(tensor_set *self) {
    rota_arena_free(&self->arena);
    *self = (tensor_set){self->ports, self->group};
}

tensor_format tensor_format_of_path(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ".safetensors") == 0 ? SAFETENSORS_FORMAT
           : dot && strcasecmp(dot, ".npz") == 0       ? NPZ_FORMAT
                                                       : NO_TENSOR_FORMAT;
}

tensor_format tensor_format_of_bytes(rota_bytes contents) {
    return is_zip(contents)           ? NPZ_FORMAT
           : is_safetensors(contents) ? SAFETENSORS_FORMAT
                                      : NO_TENSOR_FORMAT;
}

rota_status write_tensor_bytes(buffer *to, tensor_format format, const rota_named_tensor *tensors,
                               size_t count, rota_error *error) {
    if (format == NO_TENSOR_FORMAT)
        return rota_fail(error, ROTA_INVALID, "the name must end in .safetensors or .npz");
    return (format == NPZ_FORMAT ? write_npz : write_safetensors)(to, tensors, count, error);
}

rota_status write_tensor_file(const char *path, const rota_named_tensor *tensors, size_t count,
                              rota_error *error) {
    buffer file = {0};
    rota_status status =
        write_tensor_bytes(&file, tensor_format_of_path(path), tensors, count, error);
    if (status == ROTA_OK)
        status = rota_file_replace(path, (rota_bytes){file.data, file.size}, error);
    else
        rota_error_prefix(error, "cannot write %s", path);
    buffer_free(&file);
    return status;
}
