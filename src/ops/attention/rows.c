#include "ops/attention/rows.h"

#include "base/checked.h"

#include <math.h>
#include <string.h>

/* A score this far below the largest has a weight of 0 in f32. */
#define VANISHING_GAP 104.0F

static char *find_in_head(const rota_attending *call, rota_attention_operand which, size_t head) {
    rota_view view = call->attention->views[which];
    char *data = call->data->operands[which];
    if (!data)
        return NULL;
    size_t offset = rota_view_offset(view, call->attention->batch_axes, head);
    return data + offset * rota_dtype_size(view.type.dtype);
}

static rota_matrix find_matrix(const rota_attending *call, rota_attention_operand which,
                               char *const *table, size_t head) {
    const rota_attention *self = call->attention;
    rota_view view = self->views[which];
    size_t size = rota_dtype_size(view.type.dtype);
    const char *data;
    if (table && self->batch_axes > 0) {
        size_t inner = self->heads / (size_t)view.type.dims[0];
        data = table[head / inner] + rota_view_offset(view, self->batch_axes, head % inner) * size;
    } else {
        data = find_in_head(call, which, head);
    }
    const int64_t *strides = view.strides + self->batch_axes;
    size_t width = (size_t)view.type.dims[self->batch_axes + 1];
    return (rota_matrix){data, (size_t)strides[0] * size,
                         width > 1 ? (size_t)strides[1] * size : size, width, view.type.dtype};
}

rota_head rota_find_head(const rota_attending *call, size_t index) {
    rota_head head = {index, find_matrix(call, ROTA_KEY, call->data->key_table, index),
                      find_matrix(call, ROTA_VALUE, call->data->value_table, index),
                      (int32_t)call->attention->keys};
    const int32_t *length = (const int32_t *)find_in_head(call, ROTA_LENGTHS, index);
    if (length && *length < head.length)
        head.length = *length > 0 ? *length : 0;
    return head;
}

static bool are_all_false(const uint8_t *mask) {
    uint64_t words[4];
    memcpy(words, mask, sizeof words);
    return !(words[0] | words[1] | words[2] | words[3]);
}

static int32_t first_true(const uint8_t *mask, rota_range range) {
    while (range.first + 32 <= range.end && are_all_false(mask + range.first))
        range.first += 32;
    while (range.first < range.end && !mask[range.first])
        range.first++;
    return range.first;
}

static rota_range trim_by_mask(const uint8_t *mask, rota_range range) {
    range.first = first_true(mask, range);
    while (range.first + 32 <= range.end && are_all_false(mask + range.end - 32))
        range.end -= 32;
    while (range.first < range.end && !mask[range.end - 1])
        range.end--;
    return range;
}

static bool do_all_hide(const float *bias) {
    int hiding = 0;
    for (size_t i = 0; i < 16; i++)
        hiding += bias[i] <= ROTA_HIDING_BIAS;
    return hiding == 16;
}

static rota_range trim_by_bias(const float *bias, rota_range range) {
    while (range.first + 16 <= range.end && do_all_hide(bias + range.first))
        range.first += 16;
    while (range.first < range.end && bias[range.first] <= ROTA_HIDING_BIAS)
        range.first++;
    while (range.first + 16 <= range.end && do_all_hide(bias + range.end - 16))
        range.end -= 16;
    while (range.first < range.end && bias[range.end - 1] <= ROTA_HIDING_BIAS)
        range.end--;
    return range;
}

static void scan_mask(rota_sight *sight) {
    sight->shown = trim_by_mask(sight->mask, sight->shown);
    size_t length = rota_range_length(sight->shown);
    if (length == 0 || !memchr(sight->mask + sight->shown.first, 0, length))
        sight->mask = NULL;
}

/* NaN is passed over. The lanes are for the compiler to make vectors of. */
static float largest_of(const float *bias, int32_t first, int32_t end) {
    float lanes[8];
    for (size_t i = 0; i < ROTA_COUNT(lanes); i++)
        lanes[i] = -INFINITY;
    for (; first + 8 <= end; first += 8)
        for (int32_t i = 0; i < 8; i++)
            lanes[i] = bias[first + i] > lanes[i] ? bias[first + i] : lanes[i];
    for (; first < end; first++)
        lanes[0] = bias[first] > lanes[0] ? bias[first] : lanes[0];
    for (size_t i = 1; i < ROTA_COUNT(lanes); i++)
        lanes[0] = lanes[i] > lanes[0] ? lanes[i] : lanes[0];
    return lanes[0];
}

/* Of the keys that the range and the mask hide, or more. */
static float largest_hidden_bias(const rota_sight *sight, int32_t length) {
    if (sight->mask)
        return largest_of(sight->bias, 0, length);
    return fmaxf(largest_of(sight->bias, 0, sight->shown.first),
                 largest_of(sight->bias, sight->shown.end, length));
}

/* What is added to a fill that hides is taken to be less than half as large. A higher fill may well
 * be outweighed by the bias. */
static float floor_for(const rota_attending *call, const rota_sight *sight, int32_t length) {
    rota_masking masking = call->attention->masking;
    if (masking == ROTA_DROP)
        return -INFINITY;
    if (masking == ROTA_REPLACE || (masking == ROTA_REPLACE_BEFORE_BIAS && !sight->bias))
        return call->fill + VANISHING_GAP;
    if (call->fill <= ROTA_HIDING_BIAS)
        return call->fill / 2 + VANISHING_GAP;
    return call->fill + largest_hidden_bias(sight, length) + VANISHING_GAP;
}

/* `left` is what the bias leaves of the keys that are shown. */
static rota_row_kind kind_of(const rota_attending *call, const rota_sight *sight, rota_range left) {
    bool shows_none = rota_is_empty(sight->shown);
    switch (call->attention->masking) {
    case ROTA_DROP:
        return shows_none ? ROTA_ROW_OF_ZEROS : ROTA_ROW_SKIPPING;
    case ROTA_ADD:
        return rota_is_empty(left) || !(call->fill <= ROTA_HIDING_BIAS) ? ROTA_ROW_ADDING
                                                                        : ROTA_ROW_SKIPPING;
    default:
        return shows_none ? ROTA_ROW_FILLED : ROTA_ROW_SKIPPING;
    }
}

/* Sets the rest of a sight that has its mask, its bias and its range. */
static void choose_keys(const rota_attending *call, int32_t length, rota_sight *sight) {
    if (sight->mask)
        scan_mask(sight);
    rota_range left = sight->bias ? trim_by_bias(sight->bias, sight->shown) : sight->shown;
    bool hides = sight->mask || rota_range_length(sight->shown) < (size_t)length;
    sight->kind = length == 0 ? ROTA_ROW_OF_ZEROS
                  : hides     ? kind_of(call, sight, left)
                              : ROTA_ROW_SKIPPING;
    sight->floor = -INFINITY;
    if (sight->kind != ROTA_ROW_SKIPPING) {
        sight->needed = (rota_range){0, sight->kind == ROTA_ROW_OF_ZEROS ? 0 : length};
        return;
    }
    sight->needed = sight->shown;
    if (hides)
        sight->floor = floor_for(call, sight, length);
    if (!rota_is_empty(left) && rota_range_length(left) < rota_range_length(sight->shown)) {
        sight->needed = left;
        if (sight->floor < ROTA_HIDING_BIAS / 2)
            sight->floor = ROTA_HIDING_BIAS / 2;
    }
}

/* An operand's rows in one head. Steps count bytes, and are 0 if it is absent. */
typedef struct row_source {
    char *data;
    size_t outer_step, inner_step;
} row_source;

static row_source find_source(const rota_attending *call, rota_attention_operand which,
                              size_t head) {
    char *data = find_in_head(call, which, head);
    if (!data)
        return (row_source){0};
    rota_view view = call->attention->views[which];
    const int64_t *strides = view.strides + call->attention->batch_axes;
    size_t size = rota_dtype_size(view.type.dtype);
    return (row_source){data, (size_t)strides[0] * size, (size_t)strides[1] * size};
}

static void *in_row(row_source source, size_t outer, size_t inner) {
    return source.data ? source.data + outer * source.outer_step + inner * source.inner_step : NULL;
}

static bool are_equal(rota_range a, rota_range b) {
    return a.first == b.first && a.end == b.end;
}

typedef struct row_sources {
    row_source of[ROTA_ENDS + 1];
    size_t group;
    bool hiding_varies; /* from row to row */
} row_sources;

static rota_range read_range(const row_sources *from, int32_t length, size_t t, size_t g) {
    const int32_t *start = in_row(from->of[ROTA_STARTS], t, g);
    const int32_t *end = in_row(from->of[ROTA_ENDS], t, g);
    rota_range given = {start ? *start : 0, end ? *end : length};
    given = rota_common_range(given, (rota_range){0, length});
    return rota_is_empty(given) ? (rota_range){0} : given;
}

/* Neighbours often share their mask, which is then scanned once. Padding has a `length` of 0. */
static void find_run(const rota_attending *call, const row_sources *from, int32_t length,
                     rota_span run, rota_row *rows) {
    size_t t = run.first / from->group;
    size_t g = run.first % from->group;
    const rota_sight *sight = NULL;
    const uint8_t *given_mask = NULL;
    rota_range given = {0};
    for (rota_row *row = rows; row < rows + run.count; row++) {
        if (!sight || from->hiding_varies) {
            rota_range range = read_range(from, length, t, g);
            const uint8_t *mask = in_row(from->of[ROTA_MASK], t, g);
            const float *bias = in_row(from->of[ROTA_BIAS], t, g);
            if (!sight || bias != sight->bias || mask != given_mask || !are_equal(range, given)) {
                row->own.bias = bias;
                row->own.mask = given_mask = mask;
                row->own.shown = given = range;
                choose_keys(call, length, &row->own);
                sight = &row->own;
            }
        }
        const float *scale = in_row(from->of[ROTA_SCALE], t, g);
        row->query = in_row(from->of[ROTA_QUERY], t, g);
        row->result = in_row(from->of[ROTA_RESULT], t, g);
        row->scale = scale ? *scale : 1;
        row->sight = sight;
        if (++g == from->group) {
            g = 0;
            t++;
        }
    }
}

void rota_find_rows(const rota_attending *call, const rota_head *head, rota_span which,
                    rota_row *rows) {
    static const rota_attention_operand by_row[] = {ROTA_QUERY, ROTA_RESULT, ROTA_SCALE, ROTA_BIAS,
                                                    ROTA_MASK,  ROTA_STARTS, ROTA_ENDS};
    const rota_attention *self = call->attention;
    row_sources from;
    from.group = (size_t)self->views[ROTA_QUERY].type.dims[self->batch_axes + 1];
    from.hiding_varies = false;
    for (size_t i = 0; i < ROTA_COUNT(by_row); i++) {
        row_source source = from.of[by_row[i]] = find_source(call, by_row[i], head->index);
        from.hiding_varies |= by_row[i] >= ROTA_BIAS && (source.outer_step || source.inner_step);
    }
    const rota_live *live = call->data->live;
    const size_t *lengths = live ? rota_live_in_batch(live, head->index) : NULL;
    for (size_t row = which.first, end = row + which.count; row < end;) {
        rota_span run = !live     ? which
                        : lengths ? rota_next_live_rows(live, lengths, row, end)
                                  : (rota_span){end};
        if (run.first > row)
            find_run(call, &from, 0, (rota_span){row, run.first - row}, rows + (row - which.first));
        find_run(call, &from, head->length, run, rows + (run.first - which.first));
        row = run.first + run.count;
    }
}

static bool has_addends(const rota_sight *sight) {
    return sight->kind != ROTA_ROW_OF_ZEROS &&
           (sight->kind != ROTA_ROW_SKIPPING || sight->bias || sight->mask);
}

/* Whether the row sees the keys as the one before it does, in which case it adds nothing new. */
static bool repeats(const rota_row *rows, size_t index) {
    return index > 0 && rows[index].sight == rows[index - 1].sight;
}

void rota_group_rows(const rota_row *rows, size_t count, rota_row_group *group) {
    while (count > 0 && rows[count - 1].sight->kind == ROTA_ROW_OF_ZEROS)
        count--;
    rota_range needed = {0};
    rota_range common = {0, INT32_MAX};
    bool any_has_addends = false;
    bool any_has_mask = false;
    for (size_t i = 0; i < count; i++) {
        const rota_sight *sight = rows[i].sight;
        if (repeats(rows, i) || sight->kind == ROTA_ROW_OF_ZEROS)
            continue;
        needed = rota_covering_range(needed, sight->needed);
        common = rota_common_range(common, sight->needed);
        any_has_addends |= has_addends(sight);
        any_has_mask |= sight->mask != NULL;
    }
    *group = (rota_row_group){rows,   count,           needed,
                              common, any_has_addends, any_has_mask || rota_is_empty(common)};
}

rota_range rota_needed_part(const rota_row_group *group, rota_range tile) {
    tile = rota_common_range(tile, group->needed);
    if (!group->has_gaps || rota_is_empty(tile))
        return tile;
    rota_range part = {0};
    for (size_t i = 0; i < group->count && !are_equal(part, tile); i++) {
        if (repeats(group->rows, i))
            continue;
        const rota_sight *sight = group->rows[i].sight;
        rota_range own = rota_common_range(tile, sight->needed);
        if (sight->mask && sight->kind == ROTA_ROW_SKIPPING && !rota_is_empty(own))
            own = trim_by_mask(sight->mask, own);
        part = rota_covering_range(part, own);
    }
    return part;
}

/* These loops have fixed lengths and no branches, so that the compiler makes vectors of them. */
static void fill_by_mask(float *restrict to, const uint8_t *restrict mask, size_t count,
                         float fill) {
    uint32_t bits;
    memcpy(&bits, &fill, sizeof bits);
    size_t at = 0;
    for (; at + 16 <= count; at += 16) {
        uint32_t chosen[16];
        for (size_t i = 0; i < 16; i++)
            chosen[i] = bits & -(uint32_t)(mask[at + i] == 0);
        memcpy(to + at, chosen, sizeof chosen);
    }
    for (; at < count; at++)
        to[at] = mask[at] ? 0 : fill;
}

static void add_bias(float *restrict to, const float *restrict bias, size_t count) {
    size_t at = 0;
    for (; at + 4 <= count; at += 4)
        for (size_t i = 0; i < 4; i++)
            to[at + i] += bias[at + i];
    for (; at < count; at++)
        to[at] += bias[at];
}

static const float *find_addends(const rota_attending *call, const rota_sight *sight,
                                 rota_range tile, float *room) {
    const float *bias = sight->bias ? sight->bias + tile.first : NULL;
    bool skips = sight->kind == ROTA_ROW_SKIPPING;
    if (skips && !sight->mask)
        return bias;
    size_t count = rota_range_length(tile);
    if (sight->mask)
        fill_by_mask(room, sight->mask + tile.first, count, skips ? -INFINITY : call->fill);
    else
        memset(room, 0, count * sizeof *room);
    for (int32_t key = tile.first; !skips && key < tile.end; key++)
        if (key < sight->shown.first || key >= sight->shown.end)
            room[key - tile.first] = call->fill;
    if (bias && (sight->kind != ROTA_ROW_FILLED || call->attention->masking != ROTA_REPLACE))
        add_bias(room, bias, count);
    return room;
}

/* Where keys are skipped, the kernels see to the ranges. */
static bool have_equal_addends(const rota_sight *a, const rota_sight *b) {
    return a == b || (a->kind == ROTA_ROW_SKIPPING && b->kind == ROTA_ROW_SKIPPING &&
                      a->mask == b->mask && a->bias == b->bias);
}

bool rota_find_addends(const rota_attending *call, const rota_row_group *group, rota_range tile,
                       float *room, size_t step, const float **addends) {
    bool are_shared = true;
    for (size_t i = 0; i < group->count; i++) {
        const rota_sight *sight = group->rows[i].sight;
        if (i > 0 && have_equal_addends(sight, group->rows[i - 1].sight)) {
            addends[i] = addends[i - 1];
            continue;
        }
        addends[i] = has_addends(sight) ? find_addends(call, sight, tile, room + i * step) : NULL;
        are_shared = i == 0;
    }
    return are_shared;
}
