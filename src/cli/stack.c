#include "cli/stack.h"

#include "base/error.h"
#include "base/tensor.h"
#include "program/sizes.h"

#include <string.h>

static rota_status begin_side(stack *self, stack_side *side, const rota_buffers *ports,
                              const rota_tensor *tensors, rota_error *error) {
    side->whole = rota_arena_alloc(&self->arena, ports->count + 1, sizeof *side->whole);
    side->ragged = (rota_tensor **)rota_arena_alloc(&self->arena, ports->count + 1, sizeof(void *));
    if (!side->whole || !side->ragged)
        return rota_fail_memory(error);
    for (size_t i = 0; tensors && i < ports->count; i++)
        side->whole[i] = tensors[i];
    return ROTA_OK;
}

rota_status begin_stack(stack *self, const rota_entry *entry, const rota_tensor *inputs,
                        const rota_tensor *outputs, rota_error *error) {
    *self = (stack){entry, .count = 1, .arena = self->arena};
    ROTA_TRY(begin_side(self, &self->inputs, &entry->inputs, inputs, error));
    return begin_side(self, &self->outputs, &entry->outputs, outputs, error);
}

static rota_status keep_type(stack *self, rota_type one, bool adds_axis, rota_type *type,
                             rota_error *error) {
    int64_t *dims = rota_arena_alloc(&self->arena, one.rank + 1, sizeof *dims);
    if (!dims)
        return rota_fail_memory(error);
    dims[0] = (int64_t)self->count;
    for (uint32_t axis = 0; axis < one.rank; axis++)
        dims[axis + 1] = one.dims[axis];
    *type = (rota_type){one.dtype, one.rank + adds_axis, dims + !adds_axis};
    return rota_type_check_size(*type, error);
}

static rota_status make_zeros(stack *self, rota_tensor *tensor, rota_error *error) {
    tensor->data = rota_arena_alloc(&self->arena, rota_type_size(tensor->type) + 1, 1);
    return tensor->data ? ROTA_OK : rota_fail_memory(error);
}

/* One request stays in the memory that it began with, which a call uses in place. */
rota_status make_whole(stack *self, stack_side *side, size_t port, rota_type one,
                       rota_error *error) {
    rota_tensor *tensor = &side->whole[port];
    ROTA_TRY(keep_type(self, one, self->has_axis, &tensor->type, error));
    return self->has_axis || !tensor->data ? make_zeros(self, tensor, error) : ROTA_OK;
}

rota_status make_ragged(stack *self, stack_side *side, size_t port, size_t request, rota_type one,
                        rota_error *error) {
    self->is_ragged |= side == &self->inputs;
    if (!side->ragged[port] &&
        !(side->ragged[port] = rota_arena_alloc(&self->arena, self->count, sizeof(rota_tensor))))
        return rota_fail_memory(error);
    rota_tensor *tensor = &side->ragged[port][request];
    ROTA_TRY(keep_type(self, one, false, &tensor->type, error));
    return make_zeros(self, tensor, error);
}

rota_status make_inputs_at(stack *self, const rota_sizes *sizes, rota_error *error) {
    const rota_entry *entry = self->entry;
    ROTA_TRY(rota_check_sizes(entry, sizes, error));
    for (size_t i = 0; i < entry->inputs.count; i++) {
        int64_t dims[ROTA_MAX_RANK];
        rota_type type = rota_true_type(entry, &entry->inputs.items[i], sizes, dims);
        ROTA_TRY(make_whole(self, &self->inputs, i, type, error));
    }
    return ROTA_OK;
}

rota_tensor stack_item(rota_tensor stacked, size_t index) {
    rota_type one = rota_item_type(stacked.type);
    return (rota_tensor){one, (char *)stacked.data + index * rota_type_size(one)};
}

rota_tensor request_tensor(const stack *self, const stack_side *side, size_t port, size_t request) {
    return side->ragged[port] ? side->ragged[port][request]
           : self->has_axis   ? stack_item(side->whole[port], request)
                              : side->whole[port];
}

static size_t count_sizes(const stack *self) {
    return self->is_ragged ? self->count : 1;
}

rota_status find_stack_sizes(stack *self, rota_error *error) {
    size_t ports = self->entry->inputs.count;
    rota_tensor *inputs = rota_arena_alloc(&self->arena, ports + 1, sizeof *inputs);
    self->sizes = rota_arena_alloc(&self->arena, count_sizes(self), sizeof *self->sizes);
    if (!inputs || !self->sizes)
        return rota_fail_memory(error);
    for (size_t request = 0; request < count_sizes(self); request++) {
        for (size_t i = 0; i < ports; i++)
            inputs[i] = request_tensor(self, &self->inputs, i, request);
        rota_status status =
            rota_find_sizes(self->entry, inputs, ports, &self->sizes[request], error);
        if (status != ROTA_OK && self->has_axis)
            rota_error_prefix(error, "request %zu", request);
        ROTA_TRY(status);
    }
    return ROTA_OK;
}

static rota_status make_output(stack *self, size_t port, rota_error *error) {
    const rota_buffer *output = &self->entry->outputs.items[port];
    int64_t first_dims[ROTA_MAX_RANK];
    int64_t dims[ROTA_MAX_RANK];
    rota_type first = rota_true_type(self->entry, output, self->sizes, first_dims);
    bool is_whole = true;
    for (size_t i = 1; is_whole && i < count_sizes(self); i++)
        is_whole =
            rota_same_shape(first, rota_true_type(self->entry, output, &self->sizes[i], dims));
    if (is_whole)
        return make_whole(self, &self->outputs, port, first, error);
    for (size_t i = 0; i < self->count; i++)
        ROTA_TRY(make_ragged(self, &self->outputs, port, i,
                             rota_true_type(self->entry, output, &self->sizes[i], dims), error));
    return ROTA_OK;
}

rota_status make_outputs(stack *self, rota_error *error) {
    const rota_buffers *ports = &self->entry->outputs;
    for (size_t i = 0; i < ports->count; i++)
        ROTA_TRY_IN(make_output(self, i, error), error, "output \"%s\"", ports->items[i].port.name);
    return ROTA_OK;
}
