/* Chooses how a mixed matmul is computed. */
#include "ops/weights/mixed.h"

#include "base/error.h"
#include "base/tensor.h"
#include "base/tuning.h"
#include "ops/matmul_blocks.h"
#include "ops/sums.h"

static bool is_byte(rota_dtype dtype) {
    return dtype == ROTA_I8 || dtype == ROTA_U8;
}

static bool has_factors(const rota_weights *b) {
    return rota_weights_have(b, ROTA_SCALES) || rota_weights_have(b, ROTA_SHIFTS);
}

static rota_status check_types(const rota_matmul *matmul, rota_error *error) {
    const rota_weights *b = &matmul->mixed->b;
    rota_dtype a = matmul->a.type.dtype;
    rota_dtype out = matmul->out.type.dtype;
    bool is_widened = out == ROTA_F32 && (a == ROTA_F32 || a == ROTA_BF16) && b->format->decode &&
                      b->format->kind != ROTA_WEIGHT_F32;
    bool is_exact = out == ROTA_I32 && is_byte(a) && is_byte(b->format->dtype) &&
                    b->format->terms == 1 && !b->format->is_excess && !has_factors(b) &&
                    !b->rounded_to;
    if (!is_widened && !is_exact)
        return rota_fail(error, ROTA_UNSUPPORTED, "there is no matmul of %s and %s%s that gives %s",
                         rota_dtype_name(a), has_factors(b) ? "scaled " : "", b->format->name,
                         rota_dtype_name(out));
    return ROTA_OK;
}

/* The dot kernels that the types allow and this CPU has, or null. */
static const rota_tile_kernels *choose_dots(const rota_matmul *matmul) {
    const rota_mixed_matmul *self = matmul->mixed;
    const rota_weights *b = &self->b;
    const rota_tile_kernels *dots = self->kernels->dots[b->format->kind];
    while (dots && dots->needs && !rota_kernels_may_use(dots->needs))
        dots = dots->otherwise;
    if (!dots || self->is_exact)
        return dots && dots->exact ? dots->exact : dots;
    bool a_is_f32 = matmul->a.type.dtype == ROTA_F32;
    bool fits =
        b->format->kind == ROTA_WEIGHT_BF16
            ? (self->may_round_a || !a_is_f32) && !has_factors(b) && matmul->k <= matmul->section
            : self->may_round_a && a_is_f32 && !rota_weights_have(b, ROTA_SHIFTS) &&
                  (size_t)1 << self->block_bits >= ROTA_GROUP_TERMS;
    return fits && dots->stage && !b->rounded_to ? dots : NULL;
}

/* The kernels that widen in registers, if they apply and are the faster. */
static const rota_tile_kernels *choose_widening(const rota_matmul *matmul) {
    const rota_mixed_matmul *self = matmul->mixed;
    const rota_weights *b = &self->b;
    size_t word = b->format->word * b->format->terms;
    size_t most_rows =
        is_byte(b->format->dtype) ? ROTA_WIDENED_INTEGER_ROWS : ROTA_WIDENED_FLOAT_ROWS;
    bool fits = matmul->m <= most_rows && matmul->k <= matmul->section && matmul->k % word == 0 &&
                (size_t)1 << self->block_bits >= word &&
                self->is_scaled == is_byte(b->format->dtype) && !b->rounded_to;
    return fits ? self->kernels->widening[b->format->kind][rota_weights_have(b, ROTA_SHIFTS)]
                : NULL;
}

static bool suits_columns(const rota_matmul *matmul) {
    const rota_weights *b = &matmul->mixed->b;
    const rota_weight_array *values = &b->arrays[ROTA_VALUES];
    return matmul->m == 1 && !values->is_packed && row_step(values->view) == 1 &&
           b->k >= ROTA_GROUP_TERMS && b->block == b->k && b->format->terms == 1 &&
           !b->format->is_excess && !rota_weights_have(b, ROTA_SHIFTS) && !b->rounded_to;
}

/* The staged rows are followed by enough for a tile that reaches past the last, and by one more
 * that rota_mixed_stage may fill. */
static void lay_out_staging(rota_matmul *matmul, size_t group_bytes) {
    rota_mixed_matmul *self = matmul->mixed;
    /* An odd number of cache lines keeps a tile's rows out of each other's sets. */
    size_t bytes = rota_div_up(matmul->k, ROTA_GROUP_TERMS) * group_bytes;
    self->staged_row = rota_round_up(bytes, ROTA_PANEL_BYTES) | ROTA_PANEL_BYTES;
    self->staged_rows = rota_mul_capped(rota_distinct_matrices(self->a), matmul->m);
    size_t rows = matmul->work ? rota_add_capped(self->staged_rows, ROTA_TILE_ROWS) : 0;
    matmul->shared_workspace = rota_mul_capped(rows, self->staged_row);
}

/* Shows the f32 kernels the staged rows in the place of `a`. */
static void replace_a(rota_matmul *matmul) {
    rota_mixed_matmul *self = matmul->mixed;
    uint32_t rows = matmul->batch_axes;
    self->staged_strides[rows + 1] = 1;
    self->staged_strides[rows] = (int64_t)(self->staged_row / sizeof(float));
    size_t stride = matmul->m * (size_t)self->staged_strides[rows];
    for (uint32_t axis = rows; axis-- > 0;) {
        self->staged_strides[axis] = self->a.strides[axis] ? (int64_t)stride : 0;
        stride *= self->a.strides[axis] ? (size_t)self->a.type.dims[axis] : 1;
    }
    matmul->a = (rota_view){{ROTA_F32, rows + 2, self->a.type.dims}, self->staged_strides};
}

ROTA_COLD rota_status rota_mixed_choose(rota_matmul *matmul, const rota_strip_kernels *kernels,
                                        rota_error *error) {
    ROTA_TRY(check_types(matmul, error));
    rota_mixed_matmul *self = matmul->mixed;
    rota_weights *b = &self->b;
    self->kernels = (kernels ? kernels : rota_strip_kernels_here(0))->weights;
    self->a = matmul->a;
    self->is_exact = matmul->out.type.dtype == ROTA_I32;
    self->is_scaled = has_factors(b) || (is_byte(b->format->dtype) && !self->is_exact);
    self->block_bits =
        b->block >= b->k ? 8 * sizeof(size_t) - 2 : (unsigned)__builtin_ctzl(b->block);

    self->is_by_columns = self->kernels->by_columns && suits_columns(matmul);
    const rota_tile_kernels *dots = self->is_by_columns ? NULL : choose_dots(matmul);
    rota_weights_lay_out(b, dots != NULL);
    self->has_excess = dots && self->a.type.dtype == ROTA_U8;
    self->tiles = self->is_by_columns ? self->kernels->by_columns
                  : dots              ? dots
                                      : choose_widening(matmul);
    self->depth =
        self->is_by_columns ? b->k : rota_round_up(matmul->chain, dots ? ROTA_GROUP_TERMS : 1);
    if (self->tiles) {
        lay_out_staging(matmul, self->tiles->group_bytes);
    } else if (self->a.type.dtype != ROTA_F32) {
        lay_out_staging(matmul, ROTA_GROUP_TERMS * sizeof(float));
        replace_a(matmul);
    }
    if (matmul->shared_workspace > ROTA_TENSOR_LIMIT)
        return rota_fail(error, ROTA_LIMIT, "a copy of %s would be past the limit of %s bytes",
                         rota_type_text(self->a.type).text, ROTA_TENSOR_LIMIT_POWER);
    return ROTA_OK;
}

void rota_mixed_reserve(rota_matmul *matmul) {
    rota_mixed_matmul *self = matmul->mixed;
    const rota_weight_array *values = &self->b.arrays[ROTA_VALUES];
    if (self->tiles)
        matmul->workspace = 0;
    else
        self->depth = matmul->depth;
    size_t rows = rota_round_up(self->depth, ROTA_GROUP_TERMS) / self->b.format->terms;
    self->values_offset = rota_matmul_reserve(
        matmul, values->is_packed || self->is_by_columns ? 0 : rows * ROTA_TILE_COLUMNS,
        values->layout.element);
    bool expands = self->tiles && self->tiles->expand && matmul->m > ROTA_STREAMED_ROWS;
    self->expanded_offset = rota_matmul_reserve(matmul, expands ? rows * ROTA_TILE_COLUMNS : 0, 2);
    size_t blocks = self->is_scaled ? (self->depth >> self->block_bits) + 2 : 0;
    for (rota_weight_part part = ROTA_SCALES; part < ROTA_WEIGHT_PARTS; part++)
        self->factors_offset[part] =
            rota_matmul_reserve(matmul, blocks * ROTA_TILE_COLUMNS, sizeof(float));
    /* A tile has at most twice the rows of a live run and the gap after it. */
    size_t summed = self->tiles ? 2 * rota_min(matmul->m, ROTA_SUMMED_ROWS) + ROTA_TILE_ROWS : 0;
    self->sums_bytes = summed * ROTA_TILE_COLUMNS * sizeof(float);
    self->panels =
        !values->is_packed && column_step(values->view) == 1 && matmul->m <= ROTA_TURN_TAKING_ROWS
            ? ROTA_NEIGHBOUR_PANELS
            : 1;
    self->sums_offset = rota_matmul_reserve(matmul, self->panels, self->sums_bytes);
}
