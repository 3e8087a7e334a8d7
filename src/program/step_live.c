#include "program/step_live.h"

#include "base/checked.h"
#include "base/tensor.h"

#include <string.h>

struct rota_padding {
    const rota_variant *variant;
    size_t count;
    rota_padded_axis axes[ROTA_MAX_PADDED_AXES];
    const rota_expression
        *lengths[ROTA_MAX_PADDED_AXES]; /* null for the requests, which are first */
    bool has_sizes, is_by_request;
    size_t workspace_offset;
};

/* Sets the loop, and the indices of it in one step along the axis. Returns the axis's length, or 0
 * if there is no such axis. */
static size_t find_axis(rota_product_axes product, json_t *json, rota_padded_axis *axis) {
    const char *word = json_string_value(json);
    if (word && strcmp(word, "terms") == 0) {
        *axis = (rota_padded_axis){ROTA_OVER_TERMS, product.parts};
        return product.terms;
    }
    rota_type out = product.out;
    json_int_t from_end = json_integer_value(json);
    if (from_end >= 0 || from_end < -(json_int_t)out.rank)
        return 0;
    uint32_t index = (uint32_t)(out.rank + from_end);
    bool is_batch = index < product.batch_axes;
    *axis = from_end == -1 ? (rota_padded_axis){ROTA_OVER_COLUMNS, product.parts}
                           : (rota_padded_axis){is_batch ? ROTA_OVER_BATCHES : ROTA_OVER_ROWS, 1};
    for (uint32_t inner = index + 1; inner < (is_batch ? product.batch_axes : out.rank - 1);
         inner++)
        axis->step *= (size_t)out.dims[inner];
    return (size_t)out.dims[index];
}

static rota_status load_axis(rota_loader *loader, json_t *json, rota_product_axes product,
                             rota_padded_axis *axis, const rota_expression **length) {
    json_t *which = NULL;
    const char *size = NULL;
    size_t step = 1;
    size_t count = 0;
    ROTA_TRY(rota_read_fields(json, loader->error, ROTA_NEEDS(ANY, "axis", &which),
                              ROTA_NEEDS(TEXT, "size", &size), ROTA_MAY_HAVE(SIZE, "step", &step),
                              ROTA_MAY_HAVE(SIZE, "of", &count)));
    size_t total = find_axis(product, which, axis);
    if (total == 0)
        return rota_refuse(loader, "\"axis\" must count back from -1 through those of %s%s",
                           rota_type_text(product.out).text,
                           product.terms ? ", or be \"terms\"" : "");
    count = count || step == 0 ? count : total / step;
    if (step == 0 || count == 0 || total % rota_mul_capped(step, count) != 0)
        return rota_refuse(loader, "\"step\" times \"of\" must divide the axis, which has %zu",
                           total);
    axis->step *= step;
    axis->size = count;
    *length = NULL;
    if (strcmp(size, "rows") != 0)
        return rota_load_expression(loader, size, length);
    if (count != loader->rows || axis->loop == ROTA_OVER_TERMS)
        return rota_refuse(loader, "\"rows\" needs a place in \"out\" for each row of the batch");
    return ROTA_OK;
}

/* Each request can have lengths of its own if its work is not interleaved with the others'. */
static bool has_requests_outermost(const rota_padding *self) {
    rota_padded_axis requests = self->axes[0];
    if (self->lengths[0] || !self->has_sizes || requests.loop > ROTA_OVER_ROWS)
        return false;
    bool gains = requests.loop == ROTA_OVER_BATCHES;
    for (size_t i = 1; i < self->count; i++)
        if (requests.loop == ROTA_OVER_ROWS && self->axes[i].loop == ROTA_OVER_ROWS) {
            if (self->axes[i].step * self->axes[i].size > requests.step)
                return false;
            gains = true;
        }
    return gains;
}

static void add_axis(rota_padding *self, rota_padded_axis axis, const rota_expression *length) {
    size_t place = self->count++;
    if (!length) {
        self->axes[place] = self->axes[0];
        self->lengths[place] = self->lengths[0];
        place = 0;
    }
    self->axes[place] = axis;
    self->lengths[place] = length;
    self->has_sizes |= length != NULL;
}

rota_status rota_load_live(rota_loader *loader, json_t *list, rota_product_axes axes,
                           rota_step *step, const rota_padding **padding) {
    if (json_array_size(list) > ROTA_MAX_PADDED_AXES)
        return rota_fail(loader->error, ROTA_LIMIT, "\"live\" is past the limit of %d axes",
                         ROTA_MAX_PADDED_AXES);
    rota_padding found = {loader->variant};
    for (size_t i = 0; rota_type_count(axes.out) > 0 && i < json_array_size(list); i++) {
        rota_padded_axis axis = {0};
        const rota_expression *length = NULL;
        ROTA_TRY_IN(load_axis(loader, json_array_get(list, i), axes, &axis, &length), loader->error,
                    "\"live\" %zu", i);
        if (axes.skips(axes.product, axis))
            add_axis(&found, axis, length);
    }
    if (found.count == 0)
        return ROTA_OK;
    found.is_by_request = has_requests_outermost(&found);
    found.workspace_offset = rota_round_up(axes.shared_workspace, sizeof(size_t));
    size_t lists = 1 + (found.is_by_request ? loader->rows : 0);
    rota_reserve_workspace(loader, found.workspace_offset + lists * found.count * sizeof(size_t),
                           0);
    step->skips_rows = !found.lengths[0];
    rota_padding *kept;
    ROTA_KEEP(loader, kept, 1);
    *kept = found;
    *padding = kept;
    return ROTA_OK;
}

static bool minds_spare_rows(const rota_variant *variant) {
    return variant->may_fail || variant->work_varies || variant->may_not_end ||
           variant->calls_outside;
}

/* Spare members last from step to step, so whatever any other batch does with them counts too. */
bool rota_skips_spare_rows(const rota_variant *variant) {
    const rota_entry *entry = variant->entry;
    if (entry->kind != ROTA_KIND_ITERATIVE)
        return !minds_spare_rows(variant);
    for (size_t i = 0; i < entry->variants.count; i++)
        if (entry->variants.items[i]->rows > 1 && minds_spare_rows(entry->variants.items[i]))
            return false;
    return true;
}

/* A formula that has no value leaves all of its axis live. */
static size_t length_in_row(const rota_padding *self, size_t axis, const rota_run *run,
                            size_t row) {
    int64_t length =
        rota_evaluate(self->lengths[axis], run->sizes + row * self->variant->size_count);
    return rota_min((size_t)length, self->axes[axis].size);
}

const rota_live *rota_find_live(const rota_padding *self, const rota_run *run, rota_live *live) {
    size_t rows = rota_max(self->variant->rows, 1);
    if (run->live_rows < rows && rota_skips_spare_rows(self->variant))
        rows = run->live_rows;
    else if (!self->has_sizes)
        return NULL;
    size_t *longest = (size_t *)(run->shared_workspace + self->workspace_offset);
    size_t *by_request = self->is_by_request ? longest + self->count : NULL;
    bool has_padding = false;
    for (size_t axis = 0; axis < self->count; axis++) {
        longest[axis] = 0;
        size_t distinct = self->lengths[axis] || by_request ? rows : 1;
        for (size_t row = 0; row < distinct; row++) {
            size_t length = self->lengths[axis] ? length_in_row(self, axis, run, row) : rows;
            has_padding |= length < self->axes[axis].size;
            longest[axis] = rota_max(longest[axis], length);
            if (by_request)
                by_request[row * self->count + axis] = length;
        }
    }
    *live = (rota_live){self->axes, self->count, longest, by_request};
    return has_padding ? live : NULL;
}
