/* Checking a program against what a generated header expects of it. */
#include "base/error.h"
#include "base/tensor.h"
#include "program/sizes.h"

#include <rota/typed.h>

#include <stdio.h>
#include <string.h>

#define MEND ": run `rota header` on this program"

static rota_text words_for(const char *name, const char *type) {
    rota_text words;
    snprintf(words.text, sizeof words.text, name ? "\"%.80s\" (%.40s)" : "absent", name, type);
    return words;
}

static rota_status refuse(const char *what, size_t index, const rota_port *port, const char *text,
                          const rota_port_field *field, rota_error *error) {
    bool only_bounds =
        port && field && strcmp(port->name, field->name) == 0 && strcmp(text, field->text) == 0;
    return rota_fail(
        error, ROTA_INVALID, "%s %zu%s is %s in the program, and %s in the header" MEND, what,
        index, only_bounds ? " at its largest" : "",
        words_for(port ? port->name : NULL, only_bounds ? rota_type_text(port->type).text : text)
            .text,
        words_for(field ? field->name : NULL, only_bounds ? rota_type_text(field->type).text
                                              : field     ? field->text
                                                          : "")
            .text);
}

static rota_status match_ports(const char *what, const rota_buffers *ports, rota_port_fields fields,
                               rota_error *error) {
    for (size_t i = 0; i < ports->count || i < fields.count; i++) {
        const rota_port *port = i < ports->count ? &ports->items[i].port : NULL;
        const rota_port_field *field = i < fields.count ? &fields.items[i] : NULL;
        rota_text text = port ? rota_port_text(port) : (rota_text){""};
        if (!port || !field || strcmp(port->name, field->name) != 0 ||
            strcmp(text.text, field->text) != 0 || !rota_same_type(port->type, field->type))
            return refuse(what, i, port, text.text, field, error);
    }
    return ROTA_OK;
}

static rota_status match_entry(const rota_entry *entry, const rota_entry_signature *signature,
                               rota_error *error) {
    ROTA_TRY(match_ports("input", &entry->inputs, signature->inputs, error));
    ROTA_TRY(match_ports("output", &entry->outputs, signature->outputs, error));
    bool is_same = entry->size_count == signature->sizes.count;
    for (size_t i = 0; is_same && i < entry->size_count; i++)
        is_same = strcmp(entry->size_names[i], signature->sizes.items[i].name) == 0;
    return is_same ? ROTA_OK
                   : rota_fail(error, ROTA_INVALID, "its sizes are in another order" MEND);
}

rota_status rota_signature_match(const rota_entry_signature *signature, const rota_program *program,
                                 const rota_entry **entry, rota_error *error) {
    *entry = NULL;
    if (!program)
        return rota_fail(error, ROTA_INVALID, "the program is null");
    const rota_entry *found = rota_program_find_entry(program, signature->entry);
    ROTA_TRY_IN(found ? match_entry(found, signature, error)
                      : rota_fail(error, ROTA_INVALID, "only the header has it" MEND),
                error, "entry \"%.80s\"", signature->entry);
    *entry = found;
    return ROTA_OK;
}

rota_status rota_entry_set_types(const rota_entry *entry, const int32_t *sizes,
                                 rota_tensor *tensors, int64_t *dims, rota_error *error) {
    if (!entry)
        return rota_fail(error, ROTA_INVALID, "the entry is null");
    rota_sizes given = {0};
    for (size_t i = 0; i < entry->size_count; i++)
        given.of[i] = sizes[i];
    ROTA_TRY(rota_check_sizes(entry, &given, error));
    size_t inputs = entry->inputs.count;
    for (size_t i = 0; i < inputs + entry->outputs.count; i++) {
        const rota_buffer *port =
            i < inputs ? &entry->inputs.items[i] : &entry->outputs.items[i - inputs];
        tensors[i].type = rota_true_type(entry, port, &given, dims);
        if (port->axes)
            dims += port->port.type.rank;
    }
    return ROTA_OK;
}
