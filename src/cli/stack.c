#include "cli/stack.h"

#include "base/error.h"
#include "base/tensor.h"

static rota_status make_tensor(stack *self, rota_type type, rota_tensor *tensor,
                               rota_error *error) {
    if (self->has_axis) {
        int64_t *dims = rota_arena_alloc(&self->arena, type.rank + 1, sizeof *dims);
        if (!dims)
            return rota_fail_memory(error);
        dims[0] = (int64_t)self->count;
        for (uint32_t axis = 0; axis < type.rank; axis++)
            dims[axis + 1] = type.dims[axis];
        type = (rota_type){type.dtype, type.rank + 1, dims};
        ROTA_TRY(rota_type_check_size(type, error));
    }
    *tensor = (rota_tensor){type, rota_arena_alloc(&self->arena, rota_type_size(type) + 1, 1)};
    return tensor->data ? ROTA_OK : rota_fail_memory(error);
}

rota_status make_stacked(stack *self, const rota_buffers *ports, const rota_tensor **tensors,
                         rota_error *error) {
    rota_tensor *made = rota_arena_alloc(&self->arena, ports->count + 1, sizeof *made);
    if (!made)
        return rota_fail_memory(error);
    for (size_t i = 0; i < ports->count; i++)
        ROTA_TRY_IN(make_tensor(self, ports->items[i].port.type, &made[i], error), error,
                    "a stack of \"%s\"", ports->items[i].port.name);
    *tensors = made;
    return ROTA_OK;
}

bool is_stack_of(rota_type found, rota_type one) {
    return found.rank > 0 && rota_same_shape(rota_item_type(found), one);
}

rota_tensor stack_item(rota_tensor stacked, size_t index) {
    rota_type one = rota_item_type(stacked.type);
    return (rota_tensor){one, (char *)stacked.data + index * rota_type_size(one)};
}
