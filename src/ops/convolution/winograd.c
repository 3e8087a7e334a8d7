/* A 3x3 convolution by Winograd's F(2x2, 3x3). A third axis is summed over as the channels are.
 *
 * Larger tiles save more products, but lose digits, and let an output depend on inputs outside its
 * window. This one only adds and halves, so small integers stay exact too.
 *
 * The kernel is transformed a block at a time, just before the block is used. That costs as much as
 * a few more tiles, and spares storing and streaming 16 numbers for every 9. */
#include "base/tuning.h"
#include "ops/convolution/regions.h"
#include "ops/sums.h"
#include "pool/pool.h"

#include <math.h>
#include <string.h>

enum {
    MOST_TILES = 56, /* of a task, so that their transforms stay in L2 */
    DEPTH = 64,      /* channels at once, so that a row of the kernel's transform stays in L1 */
    FEWEST_CHANNELS = 16,
    FETCHING_POINTS = 13, /* of the 16, since the last ones may have fewer tiles */
    MOST_CHANNELS = 8192,
    WIDEST = 64, /* columns at once */
    /* What the transforms cost, as tiles, columns and channels more. */
    WEIGHT_TILES = 4,
    INPUT_COLUMNS = 5,
    OUTPUT_CHANNELS = 6,
};

/* The extra line keeps a tile's points in different cache sets. */
#define INPUT_POINT_STEP ((size_t)MOST_TILES * DEPTH + ROTA_PANEL_FLOATS)
#define WEIGHT_PANEL_STEP ((size_t)DEPTH * ROTA_PANEL_FLOATS)

/* A thread's workspace. After it come a row of zeros and a row for outputs that no one wants. */
typedef struct scratch {
    float inputs[ROTA_TILE_POINTS * INPUT_POINT_STEP];
    float weights[ROTA_TILE_SIDE * (DEPTH * WIDEST + ROTA_PANEL_FLOATS)];
    float products[ROTA_TILE_POINTS * (MOST_TILES * WIDEST + ROTA_PANEL_FLOATS)];
    rota_tile tiles[MOST_TILES];
    rota_pixel corners[MOST_TILES];
    size_t indices[MOST_TILES], input_offsets[MOST_TILES];
    size_t pixels[MOST_TILES * ROTA_TILE_OUTPUTS];
    float rows[];
} scratch;

/* A tile with no right outputs needs no last column of points, and one with no lower outputs no
 * last row. In this order, the tiles that need any one point are neighbours. */
enum {
    NO_RIGHT,
    WHOLE,
    NO_LOWER,
    ONLY_CORNER,
    KINDS
};

/* Some tiles and columns of one group. */
typedef struct block {
    const rota_convolution *convolution;
    const float *input, *panels; /* of the group, and of the first column */
    rota_outputs out;
    size_t tiles;
    size_t by_kind[KINDS]; /* how many tiles there are of each */
    scratch *scratch;
} block;

static size_t tiles_along(const rota_convolution *self, int axis) {
    return rota_div_up((size_t)self->windows[axis].outputs, axis > 0 ? 2 : 1);
}

static size_t tiles_in_image(const rota_convolution *self) {
    return tiles_along(self, 0) * tiles_along(self, 1) * tiles_along(self, LAST);
}

static rota_pixel corner_of(const rota_convolution *self, size_t tile) {
    rota_pixel corner;
    for (int axis = LAST; axis >= 0; tile /= tiles_along(self, axis--))
        corner.at[axis] = (int64_t)(tile % tiles_along(self, axis)) * (axis > 0 ? 2 : 1);
    corner.image = (int64_t)tile;
    return corner;
}

static void next_corner(const rota_window *windows, rota_pixel *corner) {
    for (int axis = LAST; axis >= 0; corner->at[axis--] = 0)
        if ((corner->at[axis] += axis > 0 ? 2 : 1) < windows[axis].outputs)
            return;
    corner->image++;
}

/* Makes room at the end of that kind's tiles, by moving the first of each later kind to its end. */
static size_t place_tile(block *self, size_t kind) {
    scratch *memory = self->scratch;
    size_t place = self->tiles++;
    memory->indices[place] = place;
    memory->input_offsets[place] = place * DEPTH;
    for (size_t later = KINDS - 1; later > kind; later--) {
        if (self->by_kind[later] == 0)
            continue;
        size_t first = place - self->by_kind[later];
        memcpy(memory->tiles[place].out, memory->tiles[first].out, sizeof memory->tiles->out);
        memory->corners[place] = memory->corners[first];
        place = first;
    }
    self->by_kind[kind]++;
    return place;
}

/* Lists the tile if it has a live output, and clears the others. `live` is for each of its rows. */
static void add_tile(block *self, const rota_pixel *corner, live_pixels live[2]) {
    const rota_window *windows = self->convolution->windows;
    int64_t first = corner->image;
    for (int axis = 0; axis < ROTA_CONVOLUTION_AXES; axis++)
        first = first * windows[axis].outputs + corner->at[axis];
    scratch *memory = self->scratch;
    float *outs[ROTA_TILE_OUTPUTS];
    bool has_row[2] = {false};
    bool has_column[2] = {false};
    for (int64_t y = 0; y < 2; y++)
        for (int64_t x = 0; x < 2; x++) {
            float **out = &outs[2 * y + x];
            *out = memory->rows + self->convolution->channels;
            if (corner->at[1] + y == windows[1].outputs ||
                corner->at[LAST] + x == windows[LAST].outputs)
                continue;
            size_t pixel = (size_t)(first + y * windows[LAST].outputs + x);
            float *place = self->out.data + pixel * self->out.step;
            if (is_live_pixel(&live[y], pixel)) {
                *out = place;
                has_row[y] = has_column[x] = true;
                memory->pixels[self->out.count++] = pixel;
            } else {
                memset(place, 0, self->out.columns * sizeof(float));
            }
        }
    if (!has_row[0] && !has_row[1])
        return;
    static const size_t kinds[2][2] = {{ONLY_CORNER, NO_LOWER}, {NO_RIGHT, WHOLE}};
    size_t place = place_tile(self, kinds[has_row[1]][has_column[1]]);
    memcpy(memory->tiles[place].out, outs, sizeof outs);
    memory->corners[place] = *corner;
}

static rota_span tiles_that_need(const block *self, size_t point) {
    bool is_last_column = point % ROTA_TILE_SIDE == ROTA_TILE_SIDE - 1;
    bool is_last_row = point / ROTA_TILE_SIDE == ROTA_TILE_SIDE - 1;
    const size_t *counts = self->by_kind;
    size_t first = is_last_column ? counts[NO_RIGHT] : 0;
    size_t end = self->tiles - (is_last_row ? counts[NO_LOWER] : 0) -
                 (is_last_row || is_last_column ? counts[ONLY_CORNER] : 0);
    return (rota_span){first, end - first};
}

/* Points each tile at its inputs, for that tap of the first axis. */
static void point_at_inputs(const block *self, int64_t layer) {
    const rota_convolution *convolution = self->convolution;
    const rota_window down = convolution->windows[1];
    const rota_window along = convolution->windows[LAST];
    for (size_t t = 0; t < self->tiles; t++) {
        const rota_pixel corner = self->scratch->corners[t];
        int64_t z = rota_window_input(&convolution->windows[0], corner.at[0], layer);
        const float **in = self->scratch->tiles[t].in;
        size_t plane = (size_t)(corner.image * convolution->input.strides[1]) +
                       (size_t)z * (size_t)convolution->windows[0].input_step;
        for (size_t i = 0, y = (size_t)(corner.at[1] - down.padding); i < ROTA_TILE_SIDE;
             i++, y++) {
            size_t end = z >= 0 && y < (size_t)down.inputs ? (size_t)along.inputs : 0;
            size_t row = plane + y * (size_t)down.input_step;
            size_t x = (size_t)(corner.at[LAST] - along.padding);
            for (size_t j = 0; j < ROTA_TILE_SIDE; j++, x++)
                *in++ = x < end ? self->input + (row + x * (size_t)along.input_step)
                                : self->scratch->rows;
        }
    }
}

/* Some channels of one layer of the kernel, at some columns. */
typedef struct unit {
    int64_t layer;
    rota_span channels, columns;
} unit;

static unit unit_at(const block *self, int64_t layer, size_t channel, size_t column) {
    const rota_convolution *convolution = self->convolution;
    return (unit){layer,
                  {channel, rota_min(convolution->depth, convolution->channels - channel)},
                  {column, rota_min(convolution->kernels->width, self->out.columns - column)}};
}

static unit next_unit(const block *self, const unit *now) {
    size_t column = now->columns.first + now->columns.count;
    size_t channel = now->channels.first + now->channels.count;
    if (column < self->out.columns)
        return unit_at(self, now->layer, now->channels.first, column);
    return channel < self->convolution->channels ? unit_at(self, now->layer, channel, 0)
                                                 : unit_at(self, now->layer + 1, 0, 0);
}

/* The first tap of the unit's first panel. */
static const float *taps_of(const block *self, const unit *part) {
    const rota_convolution *convolution = self->convolution;
    size_t term =
        panel_row(convolution, (size_t)part->layer * ROTA_TILE_TAPS, part->channels.first);
    return self->panels + part->columns.first / ROTA_PANEL_FLOATS * panel_step(convolution) +
           term * ROTA_PANEL_FLOATS;
}

/* A unit's weights are a piece of each panel. A whole number of strips fetch each. */
static void fetch_unit(const block *self, const unit *next, rota_chain *chain) {
    size_t piece = ROTA_TILE_TAPS * next->channels.count * ROTA_PANEL_BYTES;
    size_t pieces = rota_div_up(next->columns.count, ROTA_PANEL_FLOATS);
    size_t strips = FETCHING_POINTS * rota_div_up(self->tiles, ROTA_STRIP_ROWS);
    chain->ahead = (rota_prefetch){
        .at = (uintptr_t)taps_of(self, next),
        .rate = rota_div_up(16 * piece, strips / pieces * chain->terms->count),
        .end = (uintptr_t)taps_of(self, next) + piece,
        .piece = piece,
        .piece_step = panel_step(self->convolution) * sizeof(float),
        .pieces = pieces,
    };
}

/* Multiplies the transformed inputs by the unit's weights, and returns where the products are. */
static rota_tiles multiply_unit(const block *self, const unit *part, const unit *next) {
    const rota_convolution *convolution = self->convolution;
    const rota_convolution_kernels *kernels = convolution->kernels;
    scratch *memory = self->scratch;
    const size_t panels = rota_div_up(part->columns.count, ROTA_PANEL_FLOATS);
    const size_t width = rota_round_up(part->columns.count, kernels->lanes);
    const size_t product_step = self->tiles * panels * ROTA_PANEL_FLOATS + ROTA_PANEL_FLOATS;
    rota_tile_weights weights = {.channels = part->channels.count,
                                 .point_step = panels * WEIGHT_PANEL_STEP + ROTA_PANEL_FLOATS};
    rota_chain chain = {.out = {.step = width, .columns = width},
                        .b_panel = WEIGHT_PANEL_STEP,
                        .terms = &(rota_terms){.count = part->channels.count},
                        .term_runs = 1,
                        .ahead = {(uintptr_t)memory->weights}};
    if (next->layer < convolution->windows[0].taps)
        fetch_unit(self, next, &chain);
    for (size_t point = 0; point < ROTA_TILE_POINTS; point++) {
        weights.row = point / ROTA_TILE_SIDE;
        for (size_t panel = 0; point % ROTA_TILE_SIDE == 0 && panel < panels; panel++) {
            weights.taps = taps_of(self, part) + panel * panel_step(convolution);
            weights.points = memory->weights + panel * WEIGHT_PANEL_STEP;
            kernels->transform_weights(&weights);
        }
        chain.a = memory->inputs + point * INPUT_POINT_STEP;
        chain.b = memory->weights + point % ROTA_TILE_SIDE * weights.point_step;
        chain.out.data = memory->products + point * product_step;
        rota_span tiles = tiles_that_need(self, point);
        chain.a_offsets = memory->input_offsets + tiles.first;
        chain.out.pixels = memory->indices + tiles.first;
        chain.out.count = tiles.count;
        kernels->multiply(&chain);
    }
    return (rota_tiles){
        memory->tiles, self->tiles, part->columns.first, part->columns.count, memory->products,
        product_step,  width};
}

/* Returns whether all the sums are finite. */
static bool sum_block(const block *self) {
    const rota_convolution *convolution = self->convolution;
    const rota_convolution_kernels *kernels = convolution->kernels;
    scratch *memory = self->scratch;
    bool is_finite = true;
    for (unit part = unit_at(self, 0, 0, 0); part.layer < convolution->windows[0].taps;) {
        if (part.columns.first == 0 && part.channels.first == 0)
            point_at_inputs(self, part.layer);
        if (part.columns.first == 0)
            kernels->transform_inputs(&(rota_tiles){memory->tiles, self->tiles, part.channels.first,
                                                    part.channels.count, memory->inputs,
                                                    INPUT_POINT_STEP, DEPTH});
        unit next = next_unit(self, &part);
        rota_tiles products = multiply_unit(self, &part, &next);
        is_finite &= kernels->transform_outputs(&products, part.layer + part.channels.first > 0);
        part = next;
    }
    return is_finite;
}

/* The transforms subtract, which turns an infinity into NaN, and they can overflow. So each sum
 * that is not finite is taken again, term by term. */
static void mend_pixel(const block *self, size_t index) {
    const rota_convolution *convolution = self->convolution;
    float *sums = self->out.data + index * self->out.step;
    size_t column = 0;
    while (column < self->out.columns && isfinite(sums[column]))
        column++;
    if (column == self->out.columns)
        return;
    rota_pixel pixel = rota_pixel_at(convolution->windows, index);
    rota_stretch stretches[ROTA_CONVOLUTION_AXES] = {0};
    size_t offset = (size_t)(pixel.image * convolution->input.strides[1]);
    for (int axis = 0; axis < ROTA_CONVOLUTION_AXES; axis++) {
        const rota_window *window = &convolution->windows[axis];
        rota_next_stretch(window, (rota_span){(size_t)pixel.at[axis], 1}, &stretches[axis]);
        offset += stretches[axis].input * (size_t)window->input_step;
    }
    float *again = self->scratch->rows + convolution->channels;
    rota_chain chain = {.out = {again, 0, &(size_t){0}, 1, self->out.columns},
                        .a = self->input,
                        .a_offsets = &offset,
                        .b = self->panels,
                        .b_panel = panel_step(convolution)};
    rota_sum_region(convolution, stretches, &chain, NULL);
    for (; column < self->out.columns; column++)
        if (!isfinite(sums[column]))
            sums[column] = again[column];
}

typedef struct winograd_call {
    const rota_convolution *convolution;
    const rota_convolution_data *data;
    size_t tiles, tile_parts, column_parts;
} winograd_call;

static void winograd_task(const void *context, size_t task, unsigned thread) {
    const winograd_call *call = context;
    const rota_convolution *self = call->convolution;
    const rota_convolution_data *data = call->data;
    rota_span columns = share_of(self->features, self->kernels->width, call->column_parts,
                                 task % call->column_parts);
    task /= call->column_parts;
    rota_span tiles = share_of(call->tiles, 1, call->tile_parts, task % call->tile_parts);
    size_t group = task / call->tile_parts;
    scratch *memory = (scratch *)(data->product.workspace + thread * self->workspace);
    block part = {self,
                  (const float *)data->product.a + group * (size_t)self->input.strides[0],
                  panels_at(self, data->product.b, group, columns.first),
                  {outputs_at(self, data, group, columns.first), self->out_step, memory->pixels, 0,
                   columns.count},
                  .scratch = memory};
    live_pixels live[2] = {{data->product.live, self->pixels}, {data->product.live, self->pixels}};
    rota_pixel corner = corner_of(self, tiles.first);
    for (size_t i = 0; i < tiles.count; i++, next_corner(self->windows, &corner))
        add_tile(&part, &corner, live);
    if (part.tiles == 0)
        return;
    memset(memory->rows, 0, self->channels * sizeof(float));
    if (!sum_block(&part))
        for (size_t i = 0; i < part.out.count; i++)
            mend_pixel(&part, memory->pixels[i]);
    rota_ending ending;
    if (rota_find_ending(self, data, group, columns.first, &ending))
        self->kernels->end(&part.out, &ending);
}

/* For each channel of each point. */
static double task_cost(size_t tiles, size_t columns) {
    return (double)(rota_max(tiles, 4) + WEIGHT_TILES) * (double)columns +
           (double)tiles * INPUT_COLUMNS;
}

/* Cutting by tiles repeats the kernel's transform, and cutting by columns the input's. */
static size_t plan(winograd_call *call, size_t threads) {
    const rota_convolution *self = call->convolution;
    size_t work = rota_mul_capped(call->tiles * self->groups * self->features,
                                  ROTA_TILE_POINTS * self->channels);
    threads = rota_max(rota_min(threads, work / ROTA_MATMUL_TASK_WORK), 1);
    size_t fewest = rota_div_up(call->tiles, MOST_TILES);
    size_t widths = rota_div_up(self->features, self->kernels->width);
    double least = INFINITY;
    for (size_t column_parts = 1; column_parts <= rota_min(threads, widths); column_parts++) {
        size_t across = column_parts * self->groups;
        size_t rounds = rota_div_up(fewest * across, threads);
        size_t tile_parts = rota_min(rounds * threads / across, call->tiles);
        size_t columns = rota_div_up(widths, column_parts) * self->kernels->width;
        double cost = (double)rounds * task_cost(rota_div_up(call->tiles, tile_parts),
                                                 rota_min(columns, self->features));
        if (cost < least) {
            least = cost;
            call->tile_parts = tile_parts;
            call->column_parts = column_parts;
        }
    }
    return self->groups * call->tile_parts * call->column_parts;
}

void rota_winograd_run(const rota_convolution *self, const rota_convolution_data *data,
                       rota_pool *pool) {
    winograd_call call = {self, data, rota_live_images(self, data) * tiles_in_image(self)};
    if (call.tiles > 0)
        rota_pool_for(pool, plan(&call, rota_pool_threads(pool)), winograd_task, &call, self);
}

static bool is_three_wide(const rota_window *window) {
    return window->taps == 3 && window->stride == 1 && window->input_dilation == 1 &&
           window->kernel_dilation == 1;
}

static bool is_possible(const rota_convolution *self) {
    return self->may_use_winograd && is_three_wide(&self->windows[1]) &&
           is_three_wide(&self->windows[LAST]) && self->windows[0].input_dilation == 1 &&
           self->channels >= FEWEST_CHANNELS && self->features > ROTA_NARROW_FEATURES &&
           self->taps * self->channels <= (size_t)ROTA_TILE_TAPS * MOST_CHANNELS;
}

size_t rota_winograd_depth(const rota_convolution *self) {
    if (!is_possible(self) || self->channels <= DEPTH)
        return self->channels;
    size_t parts = rota_div_up(self->channels, DEPTH);
    return rota_round_up(rota_div_up(self->channels, parts), ROTA_PANEL_FLOATS);
}

double rota_winograd_cost(const rota_convolution *self) {
    size_t layers = (size_t)self->windows[0].taps;
    if (!is_possible(self))
        return INFINITY;
    size_t tiles = (size_t)self->out.type.dims[1] * tiles_in_image(self);
    size_t parts = rota_div_up(tiles, MOST_TILES);
    size_t depth = self->channels + OUTPUT_CHANNELS * rota_div_up(self->channels, DEPTH);
    size_t columns = rota_round_up(self->features, ROTA_PANEL_FLOATS);
    return (double)parts * task_cost(rota_div_up(tiles, parts), columns) / (double)columns *
           (double)(ROTA_TILE_POINTS * layers * depth);
}

void rota_winograd_prepare(rota_convolution *self) {
    self->workspace = rota_round_up(
        sizeof(scratch) + (self->channels + self->features) * sizeof(float), ROTA_LINE);
    winograd_call call = {self, .tiles = (size_t)self->out.type.dims[1] * tiles_in_image(self)};
    self->most_tasks = plan(&call, ROTA_MAX_THREADS);
}
