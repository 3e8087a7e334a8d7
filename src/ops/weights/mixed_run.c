/* Runs one part of a mixed matmul, a panel of `b` at a time. */
#include "base/tuning.h"
#include "ops/matmul_blocks.h"
#include "ops/weights/mixed.h"

#include <string.h>

/* One batch's weights, and where a thread puts what it makes of them. */
typedef struct reader {
    const rota_mixed_matmul *mixed;
    const char *matrices[ROTA_WEIGHT_PARTS];
    char *workspace;
} reader;

static reader open_reader(const rota_mixed_part *part) {
    const rota_matmul_data *data = part->data;
    const void *given[] = {data->b, data->scales, data->shifts};
    reader self = {part->matmul->mixed, .workspace = part->workspace};
    for (size_t i = 0; i < ROTA_WEIGHT_PARTS; i++)
        self.matrices[i] =
            rota_weight_array_matrix(&self.mixed->b.arrays[i], given[i], part->batch);
    return self;
}

/* Scales or shifts, as f32: a row for each of those runs of terms. */
static const float *read_factors(const reader *self, rota_weight_part part, rota_span runs,
                                 size_t column) {
    const rota_mixed_matmul *mixed = self->mixed;
    const rota_weight_array *array = &mixed->b.arrays[part];
    const rota_layout *layout = &array->layout;
    const char *matrix = self->matrices[part];
    rota_dtype dtype = array->view.type.dtype;
    float *to = (float *)(self->workspace + mixed->factors_offset[part]);
    if (!matrix) {
        for (size_t i = 0; i < runs.count * ROTA_TILE_COLUMNS; i++)
            to[i] = 1;
        return to;
    }
    bool runs_are_blocks = mixed->b.block == (size_t)1 << mixed->block_bits && !layout->has_one_row;
    if (array->is_packed && (runs_are_blocks || runs.first + runs.count == 1)) {
        const char *from = matrix + rota_layout_offset(layout, runs.first, column);
        size_t bytes = runs.count * ROTA_TILE_COLUMNS * layout->element;
        for (size_t at = 0; at < bytes; at += 64)
            __builtin_prefetch((const void *)((uintptr_t)from + bytes + at), 0, 2);
        if (dtype == ROTA_F32)
            return (const float *)from;
        mixed->kernels->convert(from, dtype, runs.count * ROTA_TILE_COLUMNS, to);
        return to;
    }
    for (size_t i = 0; i < runs.count; i++) {
        size_t block = ((runs.first + i) << mixed->block_bits) / mixed->b.block;
        float gathered[ROTA_TILE_COLUMNS];
        const void *from = gathered;
        if (array->is_packed)
            from = matrix + rota_layout_offset(layout, block, column);
        else
            rota_layout_pack_part(layout, array->view, matrix, (rota_span){block, 1}, column,
                                  (char *)gathered);
        mixed->kernels->convert(from, dtype, ROTA_TILE_COLUMNS, to + i * ROTA_TILE_COLUMNS);
    }
    return to;
}

/* Those terms, of which there are some, of the panel at `column`. */
static rota_panel read_panel(const reader *self, rota_span terms, size_t column) {
    const rota_mixed_matmul *mixed = self->mixed;
    const rota_weight_array *values = &mixed->b.arrays[ROTA_VALUES];
    const char *matrix = self->matrices[ROTA_VALUES];
    unsigned halved = mixed->b.format->terms == 2;
    rota_span rows = {terms.first >> halved, terms.count >> halved};
    rota_panel panel = {.terms = terms.count, .block_bits = mixed->block_bits};
    if (values->is_packed) {
        panel.values = matrix + rota_layout_offset(&values->layout, rows.first, column);
        panel.ahead = (uintptr_t)panel.values + ROTA_WEIGHTS_AHEAD_BYTES;
        panel.ahead_step = 64;
    } else {
        char *packed = self->workspace + mixed->values_offset;
        rota_layout_pack_part(&values->layout, values->view, matrix, rows, column, packed);
        panel.values = packed;
        panel.ahead = (uintptr_t)packed;
    }
    if (!mixed->is_scaled)
        return panel;
    size_t first = terms.first >> panel.block_bits;
    panel.phase = terms.first - (first << panel.block_bits);
    rota_span runs = {first, ((panel.phase + terms.count - 1) >> panel.block_bits) + 1};
    panel.scales = read_factors(self, ROTA_SCALES, runs, column);
    if (self->matrices[ROTA_SHIFTS])
        panel.shifts = read_factors(self, ROTA_SHIFTS, runs, column);
    panel.has_offsets = mixed->b.has_offsets;
    return panel;
}

void rota_mixed_widen(const rota_mixed_part *part, rota_span terms, float *panels) {
    reader b = open_reader(part);
    rota_widen_kernel *widen = b.mixed->kernels->widen[b.mixed->b.format->kind];
    for (size_t done = 0; terms.count > 0 && done < part->columns.count;
         done += ROTA_TILE_COLUMNS) {
        rota_panel panel = read_panel(&b, terms, part->columns.first + done);
        widen(&panel, panels + done * terms.count);
    }
}

/* Some rows on their way down one panel. */
typedef struct pass {
    const rota_mixed_part *part;
    const size_t *lengths;
    rota_span rows;
    const char *a;   /* the batch's first row, as staged */
    const char *add; /* the same, or null */
    char *out;
    char *sums;
    size_t column;
    rota_span terms;
    rota_tile tile;
    rota_tile_ending ending;
} pass;

#define SUMS_ROW_BYTES (ROTA_TILE_COLUMNS * sizeof(float))

/* The size of the next tile, as an index of `by_rows`. A tile may have more rows than are left. */
static size_t choose_tile(const rota_tile_kernels *tiles, size_t left) {
    if (left <= 2)
        return left - 1;
    return left <= 4 || (left > tiles->tallest && left <= 8) ? 2 : 3;
}

static void add_tile(pass *self, size_t size, size_t rows, const char *a, char *sums) {
    const rota_tile_kernels *tiles = self->part->matmul->mixed->tiles;
    rota_tile *tile = &self->tile;
    if (self->terms.first == 0)
        memset(sums, 0, rows * SUMS_ROW_BYTES);
    if (self->terms.count == 0)
        return;
    /* Widening kernels have a float for each term, and may start within a group. */
    tile->a = a + self->terms.first * tiles->group_bytes / ROTA_GROUP_TERMS;
    tile->sums = sums;
    tiles->by_rows[size](tile);
}

static void run_rows(pass *self, rota_span rows, size_t panel_lines) {
    const rota_matmul *matmul = self->part->matmul;
    const rota_mixed_matmul *mixed = matmul->mixed;
    rota_tile_ending *ending = &self->ending;
    for (size_t row = rows.first, end = row + rows.count; row < end; row += ending->rows) {
        size_t size = choose_tile(mixed->tiles, end - row);
        size_t height = size == 3 ? mixed->tiles->tallest : (size_t)1 << size;
        char *sums = self->sums + (1 + row - self->rows.first) * SUMS_ROW_BYTES;
        add_tile(self, size, height, self->a + row * mixed->staged_row, sums);
        self->tile.b.ahead += self->tile.b.ahead_step * panel_lines;
        ending->rows = rota_min(height, end - row);
        if (self->terms.first + self->terms.count < matmul->k)
            continue;
        ending->sums = sums;
        ending->out = self->out + (row * ending->out_row + self->column) * sizeof(float);
        if (self->add)
            ending->add = self->add + (row * ending->add_row + self->column) * sizeof(float);
        mixed->kernels->end(ending);
    }
}

/* All the rows pass over some terms of a panel while those are in the first cache. */
static void run_terms(pass *self, const reader *b) {
    const rota_mixed_matmul *mixed = b->mixed;
    const rota_matmul_data *data = self->part->data;
    rota_panel *panel = &self->tile.b;
    if (self->terms.count > 0)
        *panel = read_panel(b, self->terms, self->column);
    size_t bytes =
        self->terms.count * ROTA_TILE_COLUMNS * mixed->b.arrays[ROTA_VALUES].layout.element >>
        (mixed->b.format->terms == 2);
    /* Tiles that read the terms more than once share the fetching of the next. */
    if (self->rows.count > 2 && panel->ahead_step) {
        panel->ahead = (uintptr_t)panel->values + bytes;
        panel->ahead_step = rota_div_up(64, rota_div_up(self->rows.count, mixed->tiles->tallest));
    }
    if (self->ending.excess)
        add_tile(self, 0, 1, data->shared_workspace + mixed->staged_rows * mixed->staged_row,
                 self->sums);
    size_t end = self->rows.first + self->rows.count;
    for (rota_span run = self->rows; run.first < end; run.first += run.count) {
        if (self->lengths)
            run = rota_next_live_rows(data->live, self->lengths, run.first, end);
        run_rows(self, run, bytes / 64);
    }
}

static char *batch_start(const rota_mixed_part *part, rota_view view, const void *data) {
    size_t offset = rota_view_offset(view, part->matmul->batch_axes, part->batch);
    return (char *)data + offset * sizeof(float);
}

void rota_mixed_run_tiles(const rota_mixed_part *part, rota_span rows, const size_t *lengths) {
    const rota_matmul *matmul = part->matmul;
    const rota_mixed_matmul *mixed = matmul->mixed;
    const rota_matmul_data *data = part->data;
    reader b = open_reader(part);
    pass self = {
        part,
        lengths,
        .a = data->shared_workspace +
             rota_distinct_index(mixed->a, part->batch) * matmul->m * mixed->staged_row,
        .add = matmul->add.strides ? batch_start(part, matmul->add, data->add) : NULL,
        .out = batch_start(part, matmul->out, data->out),
        .sums = part->workspace + mixed->sums_offset,
        .tile = {.a_row = mixed->staged_row, .is_exact = mixed->is_exact},
        .ending = {.is_exact = mixed->is_exact,
                   .add_row = matmul->add.strides ? row_step(matmul->add) : 0,
                   .relu = matmul->relu,
                   .out_row = row_step(matmul->out)},
    };
    if (mixed->a.type.dtype == ROTA_U8)
        self.ending.excess = (const uint32_t *)self.sums;
    size_t end = part->columns.first + part->columns.count;
    for (size_t done = 0; done < rows.count; done += ROTA_SUMMED_ROWS) {
        self.rows = (rota_span){rows.first + done, rota_min(ROTA_SUMMED_ROWS, rows.count - done)};
        for (self.column = part->columns.first; self.column < end;
             self.column += ROTA_TILE_COLUMNS) {
            self.ending.columns = rota_min(ROTA_TILE_COLUMNS, end - self.column);
            for (size_t term = 0; term == 0 || term < matmul->k; term += mixed->depth) {
                self.terms = (rota_span){term, rota_min(mixed->depth, matmul->k - term)};
                run_terms(&self, &b);
            }
        }
    }
}
