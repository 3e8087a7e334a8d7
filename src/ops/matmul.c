/* Checks a matmul, and decides how to block it for the caches and share it over the pool.
 *
 * A block of `b` stays in L2 while strips of `a` pass over it. `a` is read where it lies. */
#include "ops/matmul.h"

#include "base/checked.h"
#include "base/error.h"
#include "base/tensor.h"
#include "base/tuning.h"
#include "ops/matmul_blocks.h"
#include "ops/sums.h"
#include "ops/weights/mixed.h"

enum {
    CHAIN_UNIT = 16, /* changing it changes results */
    IN_L1_BYTES = 16 * 1024,
    STREAMED_ROWS = 16, /* rows of an unpacked `b` that the prefetcher can follow at once */

    /* Up to this many rows read `b` where it lies, and up to the second figure if it is narrow. */
    STREAMING_ROWS = 4 * ROTA_STRIP_ROWS,
    NARROW_ROWS = 64,

    /* Up to this many rows, packing a wide `b` takes much of the time. */
    BRIEF_ROWS = 128,
    BRIEF_DEPTH = 192,

    /* The products whose threads share the terms. */
    LEAST_SHARED_CHAINS = 6,
    MOST_SHARED_ROWS = 128,
    MOST_SHARED_COLUMNS = 512,
    MOST_SHARED_SUMS = 128 * 128,
    MOST_SHARED_BYTES = 64 << 20,
};

static bool has_shape(const rota_matmul *self, rota_view view, size_t rows, size_t columns) {
    rota_type batch = {view.type.dtype, self->batch_axes, view.type.dims};
    rota_type wanted = {view.type.dtype, self->batch_axes, self->out.type.dims};
    return view.type.rank == self->out.type.rank && rota_same_type(batch, wanted) &&
           (size_t)view.type.dims[self->batch_axes] == rows &&
           (size_t)view.type.dims[self->batch_axes + 1] == columns;
}

/* Chains are nearly equal. */
static void choose_chains(rota_matmul *self) {
    size_t piece = self->source.piece ? self->source.piece : CHAIN_UNIT;
    size_t pieces = rota_max(rota_div_up(self->k, piece), 1);
    size_t most = self->in_lanes ? ROTA_LANE_CHAIN_TERMS : ROTA_CHAIN_TERMS;
    size_t chains = rota_div_up(pieces, most / piece);
    self->chain = rota_div_up(pieces, chains) * piece;
    bool is_exact = rota_dtype_kind(self->out.type.dtype) != 'f';
    self->section = self->chain * (is_exact ? chains : rota_min(chains, ROTA_SECTION_CHAINS));
}

static bool has_small_b(const rota_matmul *self) {
    return rota_mul_capped(self->k * self->element, row_step(self->b)) <= IN_L1_BYTES;
}

/* Such a `b` comes from memory in one stream, even if it is read column by column. */
static bool has_narrow_b(const rota_matmul *self) {
    return row_step(self->b) <= 4 * self->panel;
}

static void choose_copies(rota_matmul *self, const rota_strip_kernels *kernels) {
    bool is_readable = !self->source.pack_b && !self->mixed && !self->b_is_packed &&
                       (column_step(self->b) == 1 || self->n == 1) &&
                       (self->n % self->panel == 0 || kernels->reads_parts);
    /* Packing pays only if several strips use the result. */
    size_t few_rows = has_narrow_b(self) ? NARROW_ROWS : STREAMING_ROWS;
    self->reads_b_in_place =
        is_readable &&
        (self->m <= few_rows || (self->thin && has_narrow_b(self)) || has_small_b(self));
    if (self->in_lanes)
        self->reads_b_in_place = !self->b_is_packed && row_step(self->b) == 1;
    /* Walking down a wide matrix's columns would touch a new page and cache set for each term.
     * Wide tiles walk a quarter as often. */
    size_t term_bytes = rota_mul_capped(column_step(self->a), self->element);
    self->gathers_a = !self->source.find_a && self->n > self->panel &&
                      term_bytes >= (kernels->is_wide ? 4096 : 512) &&
                      rota_mul_capped(self->k, term_bytes) > (size_t)4 * IN_L1_BYTES;
}

static void choose_blocks(rota_matmul *self, const rota_strip_kernels *kernels) {
    self->depth = rota_min(rota_max(self->k, 1), self->section);
    self->width = rota_round_up(self->n, self->mixed ? ROTA_TILE_COLUMNS : self->panel);
    if (self->in_lanes ||
        (self->thin && (self->b_is_packed || (self->reads_b_in_place && has_narrow_b(self)))))
        return;
    if (self->b_is_packed && self->m <= ROTA_STRIP_ROWS && !self->gathers_a && !self->source.find_a)
        return;
    if (self->reads_b_in_place && !has_small_b(self) && !has_narrow_b(self) && !self->thin)
        self->depth = rota_min(self->depth, (size_t)STREAMED_ROWS * (kernels->is_wide ? 3 : 1));
    else if (self->k > ROTA_MATMUL_DEPTH)
        self->depth = ROTA_MATMUL_DEPTH / self->chain * self->chain;
    size_t bytes = ROTA_MATMUL_BLOCK_BYTES;
    /* With few strips a block is used briefly, and the next must fit in the cache beside it. */
    if (self->b_is_packed && self->m <= GATHERED_ROWS)
        bytes /= 3;
    if (packs_plain_b(self) && self->m <= BRIEF_ROWS && column_step(self->b) == 1 &&
        !has_narrow_b(self)) {
        self->depth = rota_min(self->depth, BRIEF_DEPTH);
        bytes /= 2;
    }
    size_t tiles = rota_max(bytes / self->element / self->depth / self->tile, 1);
    self->width = rota_min(self->width, tiles * self->tile);
}

/* Cutting a small result by rows or columns would have each thread read most of both factors. */
static void choose_sharing(rota_matmul *self) {
    size_t chains = rota_div_up(self->k, self->chain);
    self->shares_terms = self->batches == 1 && !self->mixed && !self->gelu && !self->b_is_packed &&
                         chains >= LEAST_SHARED_CHAINS && self->m <= MOST_SHARED_ROWS &&
                         self->n <= MOST_SHARED_COLUMNS && self->m * self->n <= MOST_SHARED_SUMS &&
                         rota_mul_capped(chains, chain_size(self)) <= MOST_SHARED_BYTES;
    if (self->shares_terms)
        self->shared_workspace = chains * chain_size(self);
}

size_t rota_matmul_reserve(rota_matmul *self, size_t count, size_t element) {
    size_t offset = self->workspace;
    self->workspace += rota_round_up(count * element, ROTA_LINE);
    return offset;
}

static void lay_out_workspace(rota_matmul *self) {
    size_t a_rows = self->gathers_a ? GATHERED_ROWS : self->source.find_a ? ROTA_STRIP_ROWS : 0;
    size_t resumed_rows = splits_chains(self) ? self->m : 0;
    size_t totalled_rows = self->k > self->section ? rota_min(self->m, TOTALLED_ROWS) : 0;
    self->workspace = 0;
    rota_matmul_reserve(self, packs_b_each_time(self) ? self->width * self->depth : 0,
                        self->element);
    self->a_offset = rota_matmul_reserve(self, a_rows * self->depth, self->element);
    self->chain_offset = rota_matmul_reserve(self, resumed_rows * self->width, self->element);
    size_t totals = rota_max(totalled_rows * self->width, self->shares_terms ? self->n : 0);
    self->totals_offset = rota_matmul_reserve(self, totals, sizeof(double));
    if (self->mixed)
        rota_mixed_reserve(self);
}

/* A mixed matmul checks its own types. */
static bool has_factors(const rota_matmul *self) {
    rota_dtype dtype = self->out.type.dtype;
    if (!has_shape(self, self->a, self->m, self->k))
        return false;
    if (self->mixed)
        return self->mixed->b.k == self->k && has_shape(self, self->b, row_count(self->b), self->n);
    return self->a.type.dtype == dtype && self->b.type.dtype == dtype &&
           has_shape(self, self->b, self->k, self->n);
}

static bool can_sum_in_lanes(const rota_matmul *self) {
    return !self->mixed && !self->source.pack_b && column_step(self->a) == 1 &&
           self->n * rota_dtype_size(self->out.type.dtype) <= ROTA_PANEL_BYTES;
}

ROTA_COLD rota_status rota_matmul_prepare(rota_matmul *self, const rota_strip_kernels *kernels,
                                          rota_error *error) {
    rota_type out = self->out.type;
    bool fits = out.rank >= 2 && self->a.type.rank == out.rank;
    if (fits) {
        self->batch_axes = out.rank - 2;
        self->m = (size_t)out.dims[out.rank - 2];
        self->n = (size_t)out.dims[out.rank - 1];
        self->k = (size_t)self->a.type.dims[out.rank - 1];
        fits = has_factors(self);
    }
    if (!fits)
        return rota_fail(error, ROTA_INVALID, "%s times %s does not give %s",
                         rota_type_text(self->a.type).text, rota_type_text(self->b.type).text,
                         rota_type_text(out).text);
    if (self->add.strides && !rota_same_type(self->add.type, out))
        return rota_fail(error, ROTA_INVALID, "%s cannot be added to %s",
                         rota_type_text(self->add.type).text, rota_type_text(out).text);
    if (self->n > 1 &&
        (column_step(self->out) != 1 || (self->add.strides && column_step(self->add) != 1)))
        return rota_fail(error, ROTA_INVALID, "the last stride of \"out\" and \"add\" must be 1");
    kernels = kernels ? kernels : rota_strip_kernels_here(0);
    const rota_typed_kernels *typed = rota_kernels_for(kernels, out.dtype);
    if (!typed || (self->relu && rota_dtype_kind(out.dtype) != 'f'))
        return rota_fail(error, ROTA_UNSUPPORTED, "there is no matmul%s for %s",
                         self->relu ? " with relu" : "", rota_dtype_name(out.dtype));
    if (self->gelu && (out.dtype != ROTA_F32 || self->source.pack_b))
        return rota_fail(error, ROTA_UNSUPPORTED, "\"gelu\" is only for f32");
    if (self->in_lanes && !(typed->in_lanes && can_sum_in_lanes(self)))
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "\"in_lanes\" is only for up to 16 columns of f32 or 8 of f64, with dense "
                         "rows in \"a\"");
    self->kernel = typed->strip;
    self->activations = kernels->rows->f32;
    self->batches = rota_view_leading(self->out, self->batch_axes);
    self->element = rota_dtype_size(out.dtype);
    self->panel = ROTA_PANEL_BYTES / self->element;
    self->tile = (kernels->is_wide ? 4 : 2) * self->panel;
    self->work = rota_mul_capped(rota_type_count(out), rota_max(self->k, 1));
    choose_chains(self);
    if (self->mixed)
        ROTA_TRY(rota_mixed_choose(self, kernels, error));
    bool is_thin = self->m > ROTA_STRIP_ROWS && self->n <= typed->lanes && !self->source.find_a;
    self->thin = self->in_lanes ? typed->in_lanes : is_thin ? typed->thin : NULL;
    choose_copies(self, kernels);
    choose_blocks(self, kernels);
    choose_sharing(self);
    lay_out_workspace(self);
    rota_matmul_loops loops = {self->batches, self->m, self->n, self->k};
    self->most_tasks = rota_matmul_plan(self, loops, ROTA_MAX_THREADS).tasks;
    if (self->shares_terms)
        self->most_tasks = rota_max(self->most_tasks, rota_div_up(self->k, self->chain));
    return ROTA_OK;
}

bool rota_matmul_skips(const rota_matmul *self, rota_padded_axis axis) {
    size_t period = axis.step * axis.size;
    switch (axis.loop) {
    case ROTA_OVER_BATCHES:
        return true;
    case ROTA_OVER_ROWS:
        /* Very short runs would waste the registers, and totals are kept for whole blocks. */
        return period == self->m ||
               (period > (size_t)2 * ROTA_STRIP_ROWS && self->k <= self->section);
    case ROTA_OVER_COLUMNS:
        return period == self->n;
    case ROTA_OVER_TERMS:
        return period == self->k && !self->mixed;
    }
    return false;
}

rota_matmul_split rota_matmul_plan(const rota_matmul *self, rota_matmul_loops loops,
                                   unsigned threads) {
    size_t work = rota_mul_capped(loops.batches * loops.m * loops.n, rota_max(loops.k, 1));
    /* One row is bound by reading `b`, so it counts as several. */
    size_t effort = loops.m < 3 ? rota_mul_capped(work, 3) : work;
    size_t wanted = effort / ROTA_MATMUL_TASK_WORK;
    if (threads == 1 || wanted < 2)
        return (rota_matmul_split){loops.batches, 1, 1, 1};
    if (wanted > threads)
        wanted = threads * rota_min(rota_max(wanted / threads / 8, 1), ROTA_TASKS_PER_THREAD);
    if (loops.batches >= wanted) {
        size_t each = loops.batches / wanted;
        return (rota_matmul_split){each, 1, 1, rota_div_up(loops.batches, each)};
    }
    wanted = rota_div_up(wanted, loops.batches);

    /* Cutting by rows keeps each thread on the rows that it had in the step before, but then every
     * part reads, or packs, the whole of `b`. */
    size_t fewest_rows = packs_b_each_time(self)                               ? 512
                         : packed_matrix_size(self) <= ROTA_MATMUL_BLOCK_BYTES ? ROTA_STRIP_ROWS
                                                                               : 128;
    size_t row_parts = 1;
    while (row_parts * 2 <= wanted && loops.m >= row_parts * 2 * fewest_rows)
        row_parts *= 2;
    size_t column_parts =
        rota_min(rota_div_up(wanted, row_parts), rota_div_up(loops.n, 2 * self->panel));
    row_parts =
        rota_min(rota_max(row_parts, wanted / column_parts), rota_div_up(loops.m, ROTA_STRIP_ROWS));
    /* Whole tiles are faster, where they can be shared out evenly. */
    size_t tiles = rota_div_up(loops.n, self->tile);
    if (column_parts >= (size_t)2 * threads && tiles >= column_parts)
        column_parts = rota_div_up(tiles, tiles / column_parts);
    bool is_even = tiles % column_parts == 0 || (tiles > column_parts && column_parts > threads) ||
                   tiles > 8 * column_parts;
    return (rota_matmul_split){1, row_parts, column_parts, loops.batches * row_parts * column_parts,
                               is_even ? self->tile : 2 * self->panel};
}
