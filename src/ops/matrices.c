#include "ops/matrices.h"

size_t rota_distinct_matrices(rota_view view) {
    size_t count = 1;
    for (uint32_t axis = 0; axis + 2 < view.type.rank; axis++)
        if (view.strides[axis] != 0 || view.type.dims[axis] == 0)
            count *= (size_t)view.type.dims[axis];
    return count;
}

size_t rota_distinct_index(rota_view view, size_t batch) {
    size_t index = 0;
    size_t count = 1;
    for (uint32_t axis = view.type.rank - 2; batch != 0 && axis-- > 0;) {
        size_t size = (size_t)view.type.dims[axis];
        if (view.strides[axis] != 0) {
            index += batch % size * count;
            count *= size;
        }
        batch /= size;
    }
    return index;
}

size_t rota_distinct_offset(rota_view view, size_t index) {
    size_t offset = 0;
    for (uint32_t axis = view.type.rank - 2; index != 0 && axis-- > 0;)
        if (view.strides[axis] != 0) {
            size_t size = (size_t)view.type.dims[axis];
            offset += index % size * (size_t)view.strides[axis];
            index /= size;
        }
    return offset;
}
