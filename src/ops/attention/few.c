/* Attention for few rows, whose keys and values are read once, where they lie.
 *
 * Heads that are interleaved in memory make a unit, and take each tile in turn, so that memory is
 * read in order. If there are few units, the keys that each needs are cut into parts, whose running
 * softmaxes are then joined in order. The cuts depend on the unit alone, and not on the threads. */
#include "base/checked.h"
#include "base/tuning.h"
#include "ops/attention/tiles.h"
#include "ops/attention/ways.h"
#include "ops/vectors.h"
#include "pool/pool.h"

#include <float.h>

/* These set the order of sums, so changing them changes results. */
enum {
    MOST_UNIT_HEADS = 32,
    MOST_UNIT_ROWS = 128,
    MOST_KEY_PARTS = 32,    /* of all units */
    LEAST_CUT_BYTES = 32768 /* of keys and values. Eight times as many make twice the parts. */
};

/* What is known of a unit before any key is read. */
typedef struct unit {
    rota_head heads[MOST_UNIT_HEADS];
    rota_row_group groups[MOST_UNIT_HEADS];
    rota_range needed;
    size_t parts;
    bool is_compact;
    rota_row rows[];
} unit;

/* The running softmax of a unit's rows. */
typedef struct state {
    float *largest, *totals, *sums;
} state;

/* A thread's workspace. */
typedef struct bench {
    unit *unit; /* and `state`, if units are not cut */
    state state;
    float *queries, *keys, *values, *addends;
} bench;

typedef struct few_call {
    rota_attending attending;
    size_t parts; /* the most that a unit has */
    size_t tasks;
    size_t share; /* of the tasks, that a thread begins with */
} few_call;

static size_t padded(size_t width) {
    return rota_round_up(width, ROTA_FEW_LANES);
}

static size_t unit_rows(const rota_attention *self) {
    return self->unit_heads * self->rows;
}

static size_t unit_count(const rota_attention *self) {
    return self->heads / self->unit_heads;
}

static unit *carve_unit(const rota_attention *self, rota_carver *carver) {
    return rota_carve(carver, sizeof(unit) + unit_rows(self) * sizeof(rota_row));
}

static state carve_state(const rota_attention *self, rota_carver *carver) {
    size_t column = unit_rows(self) * sizeof(float);
    state made;
    made.largest = rota_carve(carver, column);
    made.totals = rota_carve(carver, column * ROTA_FEW_LANES);
    made.sums = rota_carve(carver, column * padded(self->value_width));
    return made;
}

static bench carve_bench(const rota_attention *self, rota_carver *carver) {
    bench made;
    made.unit = carve_unit(self, carver);
    made.state = carve_state(self, carver);
    made.queries = rota_carve(carver, unit_rows(self) * padded(self->key_width) * sizeof(float));
    made.keys = rota_carve(carver, ROTA_FEW_TILE * padded(self->key_width) * sizeof(float));
    made.values = rota_carve(carver, ROTA_FEW_TILE * padded(self->value_width) * sizeof(float));
    made.addends = rota_carve(carver, ROTA_FEW_TILE * self->rows * sizeof(float));
    return made;
}

/* The shared workspace has each unit, followed by the states of its parts. */
static size_t shared_offset(const rota_attention *self, size_t index, size_t part) {
    rota_carver of_unit = {0};
    rota_carver of_state = {0};
    carve_unit(self, &of_unit);
    carve_state(self, &of_state);
    return (index + 1) * of_unit.used + (index * self->most_parts + part) * of_state.used;
}

static unit *shared_unit(const rota_attending *call, size_t index) {
    const rota_attention *self = call->attention;
    size_t offset = index > 0 ? shared_offset(self, index - 1, self->most_parts) : 0;
    return (unit *)(call->data->shared_workspace + offset);
}

static state shared_state(const rota_attending *call, size_t index, size_t part) {
    rota_carver carver = {(uintptr_t)call->data->shared_workspace,
                          shared_offset(call->attention, index, part)};
    return carve_state(call->attention, &carver);
}

static size_t count_unit_heads(const rota_attention *self) {
    if (self->batch_axes == 0)
        return 1;
    rota_view key = self->views[ROTA_KEY];
    uint32_t last = self->batch_axes - 1;
    if (key.strides[last] >= key.strides[last + 1])
        return 1;
    size_t count = rota_min(MOST_UNIT_HEADS, MOST_UNIT_ROWS / self->rows);
    while ((size_t)key.type.dims[last] % count != 0)
        count--;
    return count;
}

static size_t count_parts(const rota_attention *self, size_t keys, size_t most) {
    size_t key_bytes = self->key_width * rota_dtype_size(self->views[ROTA_KEY].type.dtype) +
                       self->value_width * rota_dtype_size(self->views[ROTA_VALUE].type.dtype);
    size_t parts = 1;
    for (size_t bytes = keys * self->unit_heads * key_bytes;
         bytes >= LEAST_CUT_BYTES && 2 * parts <= most; bytes /= 8)
        parts *= 2;
    return parts;
}

void rota_prepare_few_rows(rota_attention *self) {
    self->unit_heads = count_unit_heads(self);
    self->most_parts = count_parts(self, self->keys, MOST_KEY_PARTS / unit_count(self));
    self->most_tasks = unit_count(self) * self->most_parts;
    rota_carver counter = {0};
    carve_bench(self, &counter);
    self->thread_workspace = counter.used;
    if (self->most_parts > 1)
        self->shared_workspace = shared_offset(self, unit_count(self) - 1, self->most_parts);
}

/* Whether at least half of the bytes from one key to the next are the unit's. */
static bool is_compact(const rota_attention *self, rota_matrix matrix) {
    return matrix.step >= matrix.column_step &&
           matrix.step <= 2 * self->unit_heads * matrix.width * rota_dtype_size(matrix.dtype);
}

static void find_unit(const rota_attending *call, size_t index, unit *found) {
    const rota_attention *self = call->attention;
    found->needed = (rota_range){0};
    for (size_t i = 0; i < self->unit_heads; i++) {
        rota_row *rows = found->rows + i * self->rows;
        found->heads[i] = rota_find_head(call, index * self->unit_heads + i);
        rota_find_rows(call, &found->heads[i], (rota_span){0, self->rows}, rows);
        rota_group_rows(rows, self->rows, &found->groups[i]);
        found->needed = rota_covering_range(found->needed, found->groups[i].needed);
    }
    found->is_compact =
        is_compact(self, found->heads->keys) && is_compact(self, found->heads->values);
    found->parts = count_parts(self, rota_range_length(found->needed), self->most_parts);
}

static void pack_query(const rota_row *row, size_t width, float *to) {
    size_t at = 0;
    if (rota_has_products(row)) {
        for (; at + FLOAT_LANES <= width; at += FLOAT_LANES)
            *(floats *)(to + at) = *(const floats *)(row->query + at) * row->scale;
        for (; at < width; at++)
            to[at] = row->query[at] * row->scale;
    }
    for (; at < padded(width); at++)
        to[at] = 0;
}

static void begin_part(const rota_attention *self, const unit *taker, float *queries, state own) {
    size_t rows = unit_rows(self);
    for (size_t i = 0; i < rows; i++) {
        pack_query(&taker->rows[i], self->key_width, queries + i * padded(self->key_width));
        own.largest[i] = -FLT_MAX;
    }
    memset(own.totals, 0, rows * ROTA_FEW_LANES * sizeof(float));
    memset(own.sums, 0, rows * padded(self->value_width) * sizeof(float));
}

/* In place if the kernel can read it there. */
static rota_tile find_tile(const rota_attention_kernels *kernels, rota_matrix from, rota_range keys,
                           float *room) {
    bool is_wide = from.dtype == ROTA_F32;
    if (from.column_step == (is_wide ? 4 : 2) && from.width % ROTA_FEW_LANES == 0 &&
        (is_wide || kernels->streaming->few_widens))
        return (rota_tile){from.data + (size_t)keys.first * from.step, from.step, from.dtype};
    rota_pack_tile(kernels, from, keys, room, padded(from.width));
    return (rota_tile){(const char *)room, padded(from.width) * sizeof(float), ROTA_F32};
}

static void take_turn(const rota_attending *call, const bench *room, size_t index, rota_range tile,
                      rota_ahead *ahead) {
    const rota_attention *self = call->attention;
    const rota_row_group *group = &room->unit->groups[index];
    rota_range part = rota_needed_part(group, tile);
    if (rota_is_empty(part))
        return;
    const float *addends[ROTA_MOST_FEW_ROWS];
    if (group->has_addends)
        rota_find_addends(call, group, part, room->addends, ROTA_FEW_TILE, addends);
    int32_t starts[ROTA_MOST_FEW_ROWS];
    int32_t ends[ROTA_MOST_FEW_ROWS];
    bool cuts = rota_cuts_rows(group, part);
    for (size_t i = 0; cuts && i < group->count; i++) {
        starts[i] = group->rows[i].sight->needed.first;
        ends[i] = group->rows[i].sight->needed.end;
    }
    const rota_head *head = &room->unit->heads[index];
    size_t row = index * self->rows;
    self->kernels->streaming->few(&(rota_few_turn){
        group->count, padded(self->key_width), padded(self->value_width),
        .queries = room->queries + row * padded(self->key_width),
        .largest = room->state.largest + row, .totals = room->state.totals + row * ROTA_FEW_LANES,
        .sums = room->state.sums + row * padded(self->value_width),
        .keys = find_tile(self->kernels, head->keys, part, room->keys),
        .values = find_tile(self->kernels, head->values, part, room->values),
        .first = (size_t)part.first, .count = rota_range_length(part), .ahead = ahead,
        .cap = call->cap, .addends = group->has_addends ? addends : NULL,
        .starts = cuts ? starts : NULL, .ends = ends});
}

static rota_range tile_at(int32_t key, rota_range whole) {
    return rota_common_range((rota_range){key, key + (int32_t)ROTA_FEW_TILE}, whole);
}

/* Spreads the asking for `tile` over the work on `keys` others. */
static rota_ahead aim_at(const rota_attention *self, const unit *taker, rota_range tile,
                         size_t keys) {
    const rota_head *head = taker->heads;
    if (rota_is_empty(tile) || !taker->is_compact)
        return (rota_ahead){(uintptr_t)taker, (uintptr_t)taker};
    size_t bytes = rota_range_length(tile) * rota_max(head->keys.step, head->values.step);
    size_t numbers = keys * self->unit_heads * rota_div_up(self->rows, ROTA_FEW_ROWS_AT_ONCE) *
                     (padded(self->key_width) + padded(self->value_width));
    return (rota_ahead){(uintptr_t)head->keys.data + (size_t)tile.first * head->keys.step,
                        (uintptr_t)head->values.data + (size_t)tile.first * head->values.step, 0,
                        bytes / 2, rota_div_up(bytes * ROTA_FEW_PACE_NUMBERS, numbers)};
}

/* The first tile has no work to hide behind, but still comes faster in order. */
static void fetch_now(const rota_attention *self, const unit *taker, rota_range tile) {
    rota_ahead ahead = aim_at(self, taker, tile, 1);
    ahead.pace = ROTA_LINE / 2;
    for (size_t half = ahead.other_place; ahead.place < half || ahead.other_place < half;)
        rota_ask_ahead(&ahead);
}

static rota_range keys_of_part(const unit *taker, size_t part) {
    size_t each =
        rota_round_up(rota_div_up(rota_range_length(taker->needed), taker->parts), ROTA_TILE_GROUP);
    int32_t first = taker->needed.first + (int32_t)(part * each);
    return rota_common_range((rota_range){first, first + (int32_t)each}, taker->needed);
}

/* `later` is null, or the unit that has `later_part`, which this thread will probably run next. */
static void run_part(const rota_attending *call, const bench *room, size_t part, const unit *later,
                     size_t later_part) {
    const rota_attention *self = call->attention;
    const unit *taker = room->unit;
    rota_range own = keys_of_part(taker, part);
    rota_range tile = tile_at(own.first, own);
    fetch_now(self, taker, tile);
    begin_part(self, taker, room->queries, room->state);
    while (!rota_is_empty(tile)) {
        rota_range next = tile_at(tile.end, own);
        rota_ahead ahead = aim_at(self, taker, next, rota_range_length(tile));
        if (rota_is_empty(next) && later) {
            rota_range keys = keys_of_part(later, later_part);
            ahead = aim_at(self, later, tile_at(keys.first, keys), rota_range_length(tile));
        }
        for (size_t i = 0; i < self->unit_heads; i++)
            take_turn(call, room, i, tile, &ahead);
        tile = next;
    }
}

/* Sets what each part's sums count for, and returns the row's largest score. */
static float weigh_parts(const state *parts, size_t count, size_t row, float *weights) {
    float largest = -FLT_MAX;
    for (size_t i = 0; i < count; i++)
        largest = parts[i].largest[row] > largest ? parts[i].largest[row] : largest;
    float total = 0;
    for (size_t first = 0; first < count; first += FLOAT_LANES) {
        floats x = {0};
        EACH(j, FLOAT_LANES) if (first + j < count) x[j] = parts[first + j].largest[row] - largest;
        if (count > 1)
            exponentials(&x, 1);
        store_floats(weights + first, count > 1 ? x : splat(1), FLOAT_LANES);
    }
    for (size_t i = 0; i < count; i++) {
        const float *lanes = parts[i].totals + row * ROTA_FEW_LANES;
        floats four = load_floats(lanes, FLOAT_LANES) + load_floats(lanes + 4, FLOAT_LANES);
        total += weights[i] * ((four[0] + four[2]) + (four[1] + four[3]));
    }
    for (size_t i = 0; i < count; i++)
        weights[i] /= total;
    return largest;
}

static void end_row(const rota_attending *call, const unit *ended, const state *parts,
                    size_t index) {
    const rota_row *row = &ended->rows[index];
    size_t width = call->attention->value_width;
    float weights[MOST_KEY_PARTS];
    float largest = weigh_parts(parts, ended->parts, index, weights);
    floats probe = {0};
    for (size_t at = 0; at < width; at += FLOAT_LANES) {
        floats sum = {0};
        for (size_t i = 0; i < ended->parts; i++)
            sum +=
                load_floats(parts[i].sums + index * padded(width) + at, FLOAT_LANES) * weights[i];
        store_floats(row->result + at, sum, lanes_before(width, at));
        probe += sum * 0;
    }
    rota_settle_row(call, &ended->heads[index / call->attention->rows], row, largest,
                    probe[0] + probe[1] + probe[2] + probe[3] == 0);
}

static bench find_bench(const rota_attending *call, unsigned thread) {
    rota_carver carver = {(uintptr_t)call->data->thread_workspace +
                          thread * call->attention->thread_workspace};
    return carve_bench(call->attention, &carver);
}

static void whole_task(const void *context, size_t index, unsigned thread) {
    const rota_attending *call = context;
    bench room = find_bench(call, thread);
    find_unit(call, index, room.unit);
    run_part(call, &room, 0, NULL, 0);
    for (size_t row = 0; row < unit_rows(call->attention); row++)
        end_row(call, room.unit, &room.state, row);
}

static void part_task(const void *context, size_t task, unsigned thread) {
    const few_call *call = context;
    size_t index = task / call->parts;
    size_t part = task % call->parts;
    bench room = find_bench(&call->attending, thread);
    room.unit = shared_unit(&call->attending, index);
    room.state = shared_state(&call->attending, index, part);
    if (part >= room.unit->parts)
        return;
    bool is_last = part + 1 == room.unit->parts;
    size_t next = is_last ? (index + 1) * call->parts : task + 1;
    bool is_ours = next < call->tasks && next / call->share == task / call->share;
    const unit *later = is_ours ? shared_unit(&call->attending, next / call->parts) : NULL;
    run_part(&call->attending, &room, part, later, next % call->parts);
}

static void joining_task(const void *context, size_t index, unsigned thread) {
    (void)thread;
    const rota_attending *call = context;
    const unit *ended = shared_unit(call, index);
    state parts[MOST_KEY_PARTS];
    for (size_t part = 0; part < ended->parts; part++)
        parts[part] = shared_state(call, index, part);
    for (size_t row = 0; row < unit_rows(call->attention); row++)
        end_row(call, ended, parts, row);
}

void rota_attend_few_rows(const rota_attending *attending, rota_pool *pool) {
    const rota_attention *self = attending->attention;
    size_t units = unit_count(self);
    if (self->most_parts == 1) {
        rota_pool_for(pool, units, whole_task, attending, self);
        return;
    }
    few_call call = {*attending};
    for (size_t index = 0; index < units; index++) {
        unit *found = shared_unit(attending, index);
        find_unit(attending, index, found);
        call.parts = rota_max(call.parts, found->parts);
    }
    call.tasks = units * call.parts;
    call.share = rota_div_up(call.tasks, rota_pool_threads(pool));
    rota_pool_for(pool, call.tasks, part_task, &call, self);
    rota_pool_for(pool, units, joining_task, attending, &self->most_parts);
}
