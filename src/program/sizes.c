#include "program/sizes.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/tensor.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

__attribute__((format(printf, 2, 3))) static void append(rota_text *words, const char *format,
                                                         ...) {
    size_t used = strlen(words->text);
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(words->text + used, sizeof words->text - used, format, arguments);
    va_end(arguments);
    if (used + (size_t)length >= sizeof words->text)
        memcpy(words->text + sizeof words->text - 4, "...", 4);
}

const char *rota_port_axis(const rota_port *port, size_t axis) {
    const rota_buffer *buffer = ROTA_CONTAINER(port, const rota_buffer, port);
    return buffer->axes && axis < port->type.rank && buffer->axes[axis] ? buffer->axes[axis]->text
                                                                        : NULL;
}

rota_text rota_port_text(const rota_port *port) {
    if (!ROTA_CONTAINER(port, const rota_buffer, port)->axes)
        return rota_type_text(port->type);
    rota_text words = {""};
    append(&words, "%s", rota_dtype_name(port->type.dtype));
    for (uint32_t axis = 0; axis < port->type.rank; axis++)
        if (rota_port_axis(port, axis))
            append(&words, "%c%s", axis ? ',' : '[', rota_port_axis(port, axis));
        else
            append(&words, "%c%" PRId64, axis ? ',' : '[', port->type.dims[axis]);
    append(&words, "]");
    return words;
}

/* Its index, or their count if there is none. */
static size_t first_serving(rota_variants all, const rota_sizes *sizes) {
    size_t i = 0;
    while (i < all.count && !rota_serves(all.items[i], sizes))
        i++;
    return i;
}

/* Variants of exact sizes have no formula in common, so an output's shape is a variant's. */
rota_type rota_true_type(const rota_entry *entry, const rota_buffer *port, const rota_sizes *sizes,
                         int64_t dims[ROTA_MAX_RANK]) {
    rota_type type = port->port.type;
    if (!port->axes)
        return type;
    if (port->kind == ROTA_OUTPUT)
        port = &entry->variants.items[first_serving(entry->variants, sizes)]
                    ->outputs.items[port - entry->outputs.items];
    for (uint32_t axis = 0, its = port->port.type.rank - type.rank; axis < type.rank; axis++, its++)
        dims[axis] = port->axes && port->axes[its] ? rota_evaluate(port->axes[its], sizes->of)
                                                   : port->port.type.dims[its];
    type.dims = dims;
    return type;
}

size_t rota_true_size(const rota_entry *entry, const rota_buffer *port, const rota_sizes *sizes) {
    int64_t dims[ROTA_MAX_RANK];
    return port->axes ? rota_type_size(rota_true_type(entry, port, sizes, dims)) : port->size;
}

ROTA_COLD static rota_text sizes_text(const rota_entry *entry, const rota_sizes *sizes,
                                      uint32_t names) {
    rota_text words = {""};
    for (size_t i = 0; i < entry->size_count; i++)
        if (names >> i & 1)
            append(&words, "%s%s = %d", *words.text ? ", " : "", entry->size_names[i],
                   sizes->of[i]);
    return words;
}

/* The end of the run of served values that has `value`, or `value` - 1 if that is not served. */
static int64_t end_of_run(rota_variants all, size_t size, int64_t value) {
    int64_t end = value - 1;
    for (int64_t before = end - 1; before != end;) {
        before = end;
        for (size_t i = 0; i < all.count; i++)
            if (all.items[i]->least.of[size] <= end + 1 && all.items[i]->most.of[size] > end)
                end = all.items[i]->most.of[size];
    }
    return end;
}

static rota_variants taking_inputs(const rota_entry *entry) {
    return entry->begins.count ? entry->begins : entry->variants;
}

/* Such as "n from 1 to 1000" or "n of 4, 8". */
ROTA_COLD static rota_text served_text(const rota_entry *entry, size_t size) {
    rota_variants all = taking_inputs(entry);
    rota_text words = {""};
    append(&words, "%s", entry->size_names[size]);
    for (int64_t end = 0; end < entry->bounds.of[size];) {
        int64_t start = entry->bounds.of[size];
        for (size_t i = 0; i < all.count; i++)
            if (all.items[i]->least.of[size] > end && all.items[i]->least.of[size] < start)
                start = all.items[i]->least.of[size];
        const char *before = end ? "," : "";
        end = end_of_run(all, size, start);
        if (start == end)
            append(&words, "%s %" PRId64, *before ? before : " of", start);
        else
            append(&words, "%s from %" PRId64 " to %" PRId64, before, start, end);
    }
    return words;
}

static bool is_ever_served(const rota_entry *entry, size_t size, int64_t value) {
    rota_variants all = taking_inputs(entry);
    for (size_t i = 0; i < all.count; i++)
        if (value >= all.items[i]->least.of[size] && value <= all.items[i]->most.of[size])
            return true;
    return false;
}

static bool is_served(const rota_entry *entry, const rota_sizes *sizes) {
    bool is = first_serving(taking_inputs(entry), sizes) < taking_inputs(entry).count;
    for (size_t i = 0; entry->begins.count && i < entry->variants.count; i++)
        is &= rota_serves(entry->variants.items[i], sizes);
    return is;
}

static bool are_within_bounds(const rota_entry *entry, const rota_buffers *ports,
                              const rota_sizes *sizes) {
    for (const rota_buffer *port = ports->items; port < ports->items + ports->count; port++) {
        int64_t dims[ROTA_MAX_RANK];
        rota_type type = rota_true_type(entry, port, sizes, dims);
        for (uint32_t axis = 0; port->axes && axis < type.rank; axis++)
            if (type.dims[axis] < 0 || type.dims[axis] > port->port.type.dims[axis])
                return false;
    }
    return true;
}

rota_status rota_check_sizes(const rota_entry *entry, const rota_sizes *sizes, rota_error *error) {
    if (entry->size_count == 0 ||
        (is_served(entry, sizes) && are_within_bounds(entry, &entry->inputs, sizes) &&
         are_within_bounds(entry, &entry->outputs, sizes)))
        return ROTA_OK;
    for (size_t i = 0; i < entry->size_count; i++)
        if (!is_ever_served(entry, i, sizes->of[i]))
            return rota_fail(error, ROTA_INVALID, "expected %s, got %d", served_text(entry, i).text,
                             sizes->of[i]);
    return rota_fail(error, ROTA_INVALID, "entry \"%s\" was not compiled for %s", entry->name,
                     sizes_text(entry, sizes, UINT32_MAX).text);
}

static inline rota_status check_count(const rota_buffers *buffers, const rota_tensor *tensors,
                                      size_t count, const char *what, rota_error *error) {
    if (!tensors)
        count = 0;
    if (count < buffers->count)
        return rota_fail(error, ROTA_INVALID, "%s \"%s\" is missing: expected %zu in all, got %zu",
                         what, buffers->items[count].port.name, buffers->count, count);
    if (count > buffers->count)
        return rota_fail(error, ROTA_INVALID, "too many %s tensors: expected %zu, got %zu", what,
                         buffers->count, count);
    return ROTA_OK;
}

ROTA_COLD static rota_status refuse_type(const char *what, const rota_buffer *port,
                                         const char *with, rota_type given, rota_error *error) {
    return rota_fail(error, ROTA_INVALID, "%s \"%s\": expected %s%s%s, got %s", what,
                     port->port.name, rota_port_text(&port->port).text, *with ? " with " : "", with,
                     rota_type_text(given).text);
}

static rota_status refuse_null(const char *what, const rota_buffer *port, rota_error *error) {
    return rota_fail(error, ROTA_INVALID, "%s \"%s\": the data is null", what, port->port.name);
}

static inline rota_status check_fixed(const rota_buffers *buffers, const rota_tensor *tensors,
                                      size_t count, const char *what, rota_error *error) {
    ROTA_TRY(check_count(buffers, tensors, count, what, error));
    for (size_t i = 0; tensors && i < count; i++) {
        const rota_buffer *buffer = &buffers->items[i];
        if (!rota_has_type(&tensors[i], buffer->port.type))
            return refuse_type(what, buffer, "", tensors[i].type, error);
        if (!tensors[i].data && buffer->size > 0)
            return refuse_null(what, buffer, error);
    }
    return ROTA_OK;
}

rota_status rota_check_tensors(const rota_buffers *buffers, const rota_tensor *tensors,
                               size_t count, const char *what, rota_error *error) {
    return check_fixed(buffers, tensors, count, what, error);
}

/* Finds the size at which the axis has that length. Returns whether there is one. */
static bool solve(const rota_expression *axis, int64_t length, int32_t bound, int32_t *size,
                  const rota_sizes *sizes) {
    int32_t low = 1;
    if (rota_is_name(axis) && length >= 1 && length <= bound)
        low = bound = (int32_t)length;
    while (low < bound) {
        *size = low + (bound - low) / 2;
        if (rota_evaluate(axis, sizes->of) < length)
            low = *size + 1;
        else
            bound = *size;
    }
    *size = low;
    return rota_evaluate(axis, sizes->of) == length;
}

static rota_status solve_all(const rota_entry *entry, const rota_tensor *inputs, rota_sizes *sizes,
                             rota_error *error) {
    for (size_t i = 0; i < entry->size_count; i++) {
        rota_size_source source = entry->sources[i];
        const rota_buffer *port = &entry->inputs.items[source.input];
        rota_type given = inputs[source.input].type;
        int32_t *size = &sizes->of[source.size];
        if (given.rank != port->port.type.rank || !given.dims)
            return refuse_type("input", port, "", given, error);
        if (!solve(port->axes[source.axis], given.dims[source.axis], entry->bounds.of[source.size],
                   size, sizes) ||
            !is_ever_served(entry, source.size, *size))
            return refuse_type("input", port, served_text(entry, source.size).text, given, error);
    }
    return ROTA_OK;
}

static uint32_t names_in(const rota_buffer *port) {
    uint32_t names = 0;
    for (uint32_t axis = 0; port->axes && axis < port->port.type.rank; axis++)
        names |= port->axes[axis] ? port->axes[axis]->names : 0;
    return names;
}

rota_status rota_find_sizes(const rota_entry *entry, const rota_tensor *inputs, size_t count,
                            rota_sizes *sizes, rota_error *error) {
    *sizes = (rota_sizes){0};
    ROTA_TRY(check_count(&entry->inputs, inputs, count, "input", error));
    if (!inputs)
        return ROTA_OK;
    ROTA_TRY(solve_all(entry, inputs, sizes, error));
    for (size_t i = 0; i < count; i++) {
        const rota_buffer *port = &entry->inputs.items[i];
        int64_t dims[ROTA_MAX_RANK];
        if (!rota_has_type(&inputs[i], rota_true_type(entry, port, sizes, dims)))
            return refuse_type("input", port, sizes_text(entry, sizes, names_in(port)).text,
                               inputs[i].type, error);
    }
    return rota_check_sizes(entry, sizes, error);
}

static rota_status check_varying_outputs(const rota_entry *entry, const rota_tensor *outputs,
                                         const rota_sizes *sizes, rota_error *error) {
    for (size_t i = 0; i < entry->outputs.count; i++) {
        const rota_buffer *port = &entry->outputs.items[i];
        int64_t dims[ROTA_MAX_RANK];
        rota_type type = rota_true_type(entry, port, sizes, dims);
        size_t size = rota_type_size(type);
        if (!rota_has_type(&outputs[i], type))
            return rota_fail(error, ROTA_INVALID, "output \"%s\": expected %s for %s, got %s",
                             port->port.name, rota_type_text(type).text,
                             sizes_text(entry, sizes, UINT32_MAX).text,
                             rota_type_text(outputs[i].type).text);
        if (!outputs[i].data && size > 0)
            return refuse_null("output", port, error);
    }
    return ROTA_OK;
}

static rota_status check_varying(const rota_entry *entry, const rota_tensor *inputs,
                                 size_t input_count, const rota_tensor *outputs,
                                 size_t output_count, rota_sizes *sizes, rota_error *error) {
    ROTA_TRY(rota_find_sizes(entry, inputs, input_count, sizes, error));
    for (size_t i = 0; inputs && i < input_count; i++)
        if (!inputs[i].data && rota_type_count(inputs[i].type) > 0)
            return refuse_null("input", &entry->inputs.items[i], error);
    ROTA_TRY(check_count(&entry->outputs, outputs, output_count, "output", error));
    return outputs ? check_varying_outputs(entry, outputs, sizes, error) : ROTA_OK;
}

rota_status rota_check_ports(const rota_entry *entry, const rota_tensor *inputs, size_t input_count,
                             const rota_tensor *outputs, size_t output_count, rota_sizes *sizes,
                             rota_error *error) {
    if (entry->size_count > 0)
        return check_varying(entry, inputs, input_count, outputs, output_count, sizes, error);
    *sizes = (rota_sizes){0};
    ROTA_TRY(check_fixed(&entry->inputs, inputs, input_count, "input", error));
    return check_fixed(&entry->outputs, outputs, output_count, "output", error);
}

rota_status rota_entry_output_type(const rota_entry *entry, const rota_tensor *inputs,
                                   size_t input_count, size_t index, int64_t dims[ROTA_MAX_RANK],
                                   rota_type *type, rota_error *error) {
    if (!entry)
        return rota_fail(error, ROTA_INVALID, "the entry is null");
    if (index >= entry->outputs.count)
        return rota_fail(error, ROTA_INVALID, "entry \"%s\" has no output %zu", entry->name, index);
    rota_sizes sizes;
    ROTA_TRY(rota_find_sizes(entry, inputs, input_count, &sizes, error));
    *type = rota_true_type(entry, &entry->outputs.items[index], &sizes, dims);
    if (type->rank > 0)
        memmove(dims, type->dims, type->rank * sizeof *dims);
    type->dims = dims;
    return ROTA_OK;
}
