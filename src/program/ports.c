/* What an entry's variants have in common: one request's ports, and the bounds of its sizes. */
#include "base/checked.h"
#include "base/tensor.h"
#include "program/loader.h"

#include <string.h>

/* An axis that differs between variants of exact sizes. */
static const rota_expression unknown = {"?"};

typedef struct request_port {
    rota_type type;
    const rota_expression *const *axes;
} request_port;

static request_port one_row(const rota_buffer *buffer, bool has_rows) {
    return (request_port){has_rows ? rota_item_type(buffer->port.type) : buffer->port.type,
                          buffer->axes ? buffer->axes + has_rows : NULL};
}

static const rota_expression *axis_of(request_port port, uint32_t axis) {
    return port.axes ? port.axes[axis] : NULL;
}

static const rota_buffers *ports_of(const rota_variant *variant, rota_buffer_kind kind) {
    return kind == ROTA_INPUT ? &variant->inputs : &variant->outputs;
}

static bool agree(request_port a, request_port b, bool may_differ) {
    bool is_same = a.type.dtype == b.type.dtype && a.type.rank == b.type.rank;
    for (uint32_t axis = 0; is_same && !may_differ && axis < a.type.rank; axis++) {
        const rota_expression *first = axis_of(a, axis);
        const rota_expression *second = axis_of(b, axis);
        is_same = first && second ? strcmp(first->text, second->text) == 0
                                  : first == second && a.type.dims[axis] == b.type.dims[axis];
    }
    return is_same;
}

static rota_status check_agreement(rota_loader *loader, rota_variants all, rota_buffer_kind kind) {
    const rota_buffers *first = ports_of(all.items[0], kind);
    bool has_rows = all.items[0]->rows > 0;
    bool may_differ = kind == ROTA_OUTPUT && loader->entry->size_count > 0;
    for (size_t i = 1; i < all.count; i++) {
        const rota_buffers *other = ports_of(all.items[i], kind);
        bool is_same = first->count == other->count;
        for (size_t j = 0; is_same && j < first->count; j++)
            is_same = strcmp(first->items[j].port.name, other->items[j].port.name) == 0 &&
                      agree(one_row(&first->items[j], has_rows),
                            one_row(&other->items[j], has_rows), may_differ);
        if (!is_same)
            return rota_refuse(loader, "its definitions have different %s",
                               kind == ROTA_INPUT ? "inputs" : "outputs");
    }
    return ROTA_OK;
}

/* Gives `port` the largest shape that any variant has. */
static rota_status merge_port(rota_loader *loader, rota_variants all, size_t index,
                              rota_buffer *port) {
    bool has_rows = all.items[0]->rows > 0;
    rota_type first = one_row(port, has_rows).type;
    int64_t *dims;
    const rota_expression **axes;
    ROTA_KEEP(loader, dims, first.rank);
    ROTA_KEEP(loader, axes, first.rank);
    port->port.type = (rota_type){first.dtype, first.rank, dims};
    port->axes = NULL;
    for (size_t i = 0; i < all.count; i++) {
        request_port each = one_row(&ports_of(all.items[i], port->kind)->items[index], has_rows);
        for (uint32_t axis = 0; axis < first.rank; axis++) {
            dims[axis] = (int64_t)rota_max((size_t)dims[axis], (size_t)each.type.dims[axis]);
            if (axis_of(each, axis))
                axes[axis] = axis_of(each, axis);
            else if (!axes[axis] && each.type.dims[axis] != first.dims[axis])
                axes[axis] = &unknown;
            if (axes[axis])
                port->axes = axes;
        }
    }
    ROTA_TRY(rota_type_check_size(port->port.type, loader->error));
    port->size = rota_type_size(port->port.type);
    return ROTA_OK;
}

static rota_status merge_ports(rota_loader *loader, rota_variants all, rota_buffer_kind kind,
                               size_t left_out, rota_buffers *ports) {
    ROTA_TRY(check_agreement(loader, all, kind));
    const rota_buffers *first = ports_of(all.items[0], kind);
    *ports = (rota_buffers){.count = first->count - left_out};
    ROTA_KEEP(loader, ports->items, ports->count);
    for (size_t i = 0; i < ports->count; i++) {
        ports->items[i] = first->items[i];
        ROTA_TRY(merge_port(loader, all, i, &ports->items[i]));
        ports->items[i].offset = ports->size;
        ports->size += rota_round_up(ports->items[i].size, ROTA_ALIGNMENT);
    }
    return ROTA_OK;
}

/* Finds an axis with one size that is not yet known. One that is only its name is the surest. */
static bool find_source(const rota_entry *entry, uint32_t known, rota_size_source *found) {
    bool has_one = false;
    for (uint32_t input = 0; input < entry->inputs.count; input++) {
        const rota_buffer *port = &entry->inputs.items[input];
        for (uint32_t axis = 0; port->axes && axis < port->port.type.rank; axis++) {
            if (!port->axes[axis])
                continue;
            uint32_t wanted = port->axes[axis]->names & ~known;
            if (__builtin_popcount(wanted) != 1 || (has_one && !rota_is_name(port->axes[axis])))
                continue;
            *found = (rota_size_source){(uint32_t)__builtin_ctz(wanted), input, axis};
            has_one = true;
            if (rota_is_name(port->axes[axis]))
                return true;
        }
    }
    return has_one;
}

static rota_status settle_sizes(rota_loader *loader, rota_variants taking) {
    rota_entry *entry = loader->entry;
    uint32_t known = 0;
    for (size_t i = 0; i < entry->size_count; i++) {
        for (size_t j = 0; j < taking.count; j++)
            if (taking.items[j]->most.of[i] > entry->bounds.of[i])
                entry->bounds.of[i] = taking.items[j]->most.of[i];
        if (!find_source(entry, known, &entry->sources[i]))
            return rota_refuse(loader, "size \"%s\" does not follow from the shapes of the inputs",
                               entry->size_names[__builtin_ctz(~known)]);
        known |= 1U << entry->sources[i].size;
    }
    if (entry->size_count > 0)
        entry->inputs.size += ROTA_ALIGNMENT; /* for rota_sizes_in */
    return ROTA_OK;
}

static void take_traits(rota_entry *entry, rota_variants all) {
    for (size_t i = 0; i < all.count; i++) {
        const rota_variant *variant = all.items[i];
        entry->may_fail |= variant->may_fail;
        entry->reads_state |= variant->reads_state;
        entry->writes_state |= variant->writes_state;
        entry->is_parallel |= variant->is_parallel;
        entry->work_varies |= variant->work_varies;
        entry->may_not_end |= variant->may_not_end;
        entry->calls_outside |= variant->calls_outside;
    }
}

static const rota_step *only_step(const rota_variant *variant) {
    if (!variant || variant->plan.count != 1 || variant->reads_state || variant->writes_state ||
        variant->carried.count > 0)
        return NULL;
    const rota_step *step = variant->plan.steps;
    return step->lone_kernel && !step->is_guest ? step : NULL;
}

rota_status rota_complete_entry(rota_loader *loader) {
    rota_entry *entry = loader->entry;
    bool is_iterative = entry->begins.count > 0;
    take_traits(entry, entry->begins);
    take_traits(entry, entry->variants);
    entry->kind = entry->writes_state ? ROTA_KIND_STATEFUL : ROTA_KIND_FUNCTION;
    if (is_iterative)
        entry->kind = ROTA_KIND_ITERATIVE;
    if (!is_iterative && entry->size_count == 0)
        entry->plain = entry->variants.items[0];
    entry->only_step = only_step(entry->plain);
    if (entry->is_stage) {
        entry->inputs = entry->variants.items[0]->inputs;
        entry->outputs = entry->variants.items[0]->outputs;
        return ROTA_OK;
    }
    if (entry->is_batched && entry->writes_state && !loader->program->has_sessions)
        return rota_refuse(loader,
                           "\"%s\" cannot go with \"state\" that it writes, which requests use in "
                           "turn. Give each its own with \"sessions\"",
                           is_iterative ? "member" : "batch");
    rota_variants taking = is_iterative ? entry->begins : entry->variants;
    ROTA_TRY(merge_ports(loader, taking, ROTA_INPUT, 0, &entry->inputs));
    ROTA_TRY(merge_ports(loader, entry->variants, ROTA_OUTPUT, is_iterative, &entry->outputs));
    return settle_sizes(loader, taking);
}
