/* Triton's classification: an output's greatest elements, each as the text "score:index". */
#include "base/tensor.h"
#include "formats/element.h"
#include "inference/rules.h"

#include <math.h>
#include <stdlib.h>

typedef struct scored {
    long double score;
    size_t index;
} scored;

rota_status check_can_classify(const rota_port *port, rota_error *error) {
    char kind = rota_dtype_kind(port->type.dtype);
    if (kind == 'b' || kind == 'c')
        return refuse(error, "output \"%s\" cannot be classified, since %s has no greatest element",
                      port->name, rota_dtype_name(port->type.dtype));
    return ROTA_OK;
}

/* NaN comes last, and of two equals the later. */
static bool is_worse(const scored *a, const scored *b) {
    if (!isnan(a->score) != !isnan(b->score))
        return isnan(a->score);
    return a->score < b->score || (!(a->score > b->score) && a->index > b->index);
}

/* Puts `item` at or below `at`, in a heap that has the worst on top. */
static void sift(scored *heap, size_t count, size_t at, scored item) {
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && is_worse(&heap[child + 1], &heap[child]);
        if (!is_worse(&heap[child], &item))
            break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

static scored scored_at(rota_dtype dtype, rota_bytes row, size_t index) {
    return (scored){load_element(dtype, row.data + index * rota_dtype_size(dtype)).real, index};
}

static void find_best(rota_dtype dtype, rota_bytes row, scored *best, size_t count) {
    size_t elements = row.size / rota_dtype_size(dtype);
    for (size_t i = count; i-- > 0;)
        sift(best, count, i, scored_at(dtype, row, i));
    for (size_t i = count; i < elements; i++) {
        scored next = scored_at(dtype, row, i);
        if (is_worse(best, &next))
            sift(best, count, 0, next);
    }
    for (size_t left = count - 1; left > 0; left--) {
        scored worst = *best;
        sift(best, left, 0, best[left]);
        best[left] = worst;
    }
}

void add_classes(buffer *to, rota_dtype dtype, rota_bytes row, size_t count) {
    if (count == 0)
        return;
    scored *best = calloc(count, sizeof *best);
    to->has_failed |= !best;
    if (best)
        find_best(dtype, row, best, count);
    int decimals = rota_dtype_kind(dtype) == 'f' ? 6 : 0;
    for (size_t i = 0; best && i < count && !to->has_failed; i++) {
        size_t start = to->size;
        uint32_t length = 0;
        buffer_add(to, &length, sizeof length);
        buffer_printf(to, "%.*Lf:%zu", decimals, best[i].score, best[i].index);
        length = (uint32_t)(to->size - start - sizeof length);
        if (!to->has_failed)
            memcpy(to->data + start, &length, sizeof length);
    }
    free(best);
}
