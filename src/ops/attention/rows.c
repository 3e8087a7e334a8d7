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

static void scan_mask(rota_row *row) {
    row->shown = trim_by_mask(row->mask, row->shown);
    size_t length = rota_range_length(row->shown);
    if (length == 0 || !memchr(row->mask + row->shown.first, 0, length))
        row->mask = NULL;
}

/* Where something is added to the fill, it is taken to be less than half as large. */
static float floor_for(const rota_attending *call, const rota_row *row) {
    rota_masking masking = call->attention->masking;
    if (masking == ROTA_DROP)
        return -INFINITY;
    bool is_added_to = masking == ROTA_ADD || (masking == ROTA_REPLACE_BEFORE_BIAS && row->bias);
    return (is_added_to ? call->fill / 2 : call->fill) + VANISHING_GAP;
}

static rota_row_kind kind_of(const rota_attending *call, const rota_row *row) {
    bool shows_none = rota_is_empty(row->shown);
    switch (call->attention->masking) {
    case ROTA_DROP:
        return shows_none ? ROTA_ROW_OF_ZEROS : ROTA_ROW_SKIPPING;
    case ROTA_ADD:
        return shows_none || !(call->fill <= ROTA_HIDING_BIAS) ? ROTA_ROW_ADDING
                                                               : ROTA_ROW_SKIPPING;
    default:
        return shows_none ? ROTA_ROW_FILLED : ROTA_ROW_SKIPPING;
    }
}

/* Sets the rest of a row that has its mask, its bias and its range. */
static void choose_keys(const rota_attending *call, int32_t length, rota_row *row) {
    if (row->mask)
        scan_mask(row);
    bool hides = row->mask || rota_range_length(row->shown) < (size_t)length;
    row->kind = length == 0 ? ROTA_ROW_OF_ZEROS : hides ? kind_of(call, row) : ROTA_ROW_SKIPPING;
    row->floor = -INFINITY;
    if (row->kind != ROTA_ROW_SKIPPING) {
        row->needed = (rota_range){0, row->kind == ROTA_ROW_OF_ZEROS ? 0 : length};
        return;
    }
    row->needed = row->shown;
    if (hides)
        row->floor = floor_for(call, row);
    rota_range trimmed = row->bias ? trim_by_bias(row->bias, row->shown) : row->shown;
    if (!rota_is_empty(trimmed) && rota_range_length(trimmed) < rota_range_length(row->shown)) {
        row->needed = trimmed;
        row->floor = row->floor > ROTA_HIDING_BIAS / 2 ? row->floor : ROTA_HIDING_BIAS / 2;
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

static void clear_rows(rota_row *rows, size_t first, size_t end) {
    for (; first < end; first++)
        rows[first] = (rota_row){.result = rows[first].result};
}

static void clear_padding(const rota_live *live, size_t head, rota_span which, rota_row *rows) {
    const size_t *lengths = rota_live_in_batch(live, head);
    for (size_t row = which.first, end = row + which.count; row < end;) {
        rota_span run = lengths ? rota_next_live_rows(live, lengths, row, end) : (rota_span){end};
        clear_rows(rows, row - which.first, run.first - which.first);
        row = run.first + run.count;
    }
}

static bool hide_the_same(const rota_row *a, const rota_row *b) {
    return a->mask == b->mask && a->bias == b->bias && a->shown.first == b->shown.first &&
           a->shown.end == b->shown.end;
}

/* Neighbours often share their mask, which is then scanned once. */
static void choose_all_keys(const rota_attending *call, int32_t length, rota_row *rows,
                            size_t count) {
    rota_row given;
    const rota_row *chosen = NULL;
    for (rota_row *row = rows; row < rows + count; row++) {
        if (!row->query)
            continue;
        if (chosen && hide_the_same(row, &given)) {
            *row =
                (rota_row){row->query,    row->result,    row->bias,     chosen->mask, row->scale,
                           chosen->shown, chosen->needed, chosen->floor, chosen->kind};
            continue;
        }
        given = *row;
        choose_keys(call, length, row);
        chosen = row;
    }
}

void rota_find_rows(const rota_attending *call, const rota_head *head, rota_span which,
                    rota_row *rows) {
    const rota_attention *self = call->attention;
    row_source queries = find_source(call, ROTA_QUERY, head->index);
    row_source results = find_source(call, ROTA_RESULT, head->index);
    row_source biases = find_source(call, ROTA_BIAS, head->index);
    row_source masks = find_source(call, ROTA_MASK, head->index);
    row_source scales = find_source(call, ROTA_SCALE, head->index);
    row_source starts = find_source(call, ROTA_STARTS, head->index);
    row_source ends = find_source(call, ROTA_ENDS, head->index);
    size_t group = (size_t)self->views[ROTA_QUERY].type.dims[self->batch_axes + 1];
    size_t t = which.first / group;
    size_t g = which.first % group;
    for (size_t i = 0; i < which.count; i++) {
        const float *scale = in_row(scales, t, g);
        const int32_t *start = in_row(starts, t, g);
        const int32_t *end = in_row(ends, t, g);
        rota_range given = {start ? *start : 0, end ? *end : INT32_MAX};
        given = rota_common_range(given, (rota_range){0, head->length});
        rows[i] = (rota_row){in_row(queries, t, g), in_row(results, t, g),
                             in_row(biases, t, g),  in_row(masks, t, g),
                             scale ? *scale : 1,    rota_is_empty(given) ? (rota_range){0} : given};
        if (++g == group) {
            g = 0;
            t++;
        }
    }
    if (call->data->live)
        clear_padding(call->data->live, head->index, which, rows);
    choose_all_keys(call, head->length, rows, which.count);
}

static bool has_addends(const rota_row *row) {
    return row->kind != ROTA_ROW_OF_ZEROS &&
           (row->kind != ROTA_ROW_SKIPPING || row->bias || row->mask);
}

rota_row_group rota_group_rows(rota_row *rows, size_t count) {
    rota_row_group group = {rows, .common = {0, INT32_MAX}};
    for (size_t i = 0; i < count; i++) {
        if (rows[i].kind == ROTA_ROW_OF_ZEROS)
            continue;
        group.count = i + 1;
        group.needed = rota_covering_range(group.needed, rows[i].needed);
        group.common = rota_common_range(group.common, rows[i].needed);
        group.has_addends |= has_addends(&rows[i]);
        group.has_gaps |= rows[i].mask != NULL;
    }
    group.has_gaps |= rota_is_empty(group.common);
    return group;
}

rota_range rota_needed_part(const rota_row_group *group, rota_range tile) {
    tile = rota_common_range(tile, group->needed);
    if (!group->has_gaps || rota_is_empty(tile))
        return tile;
    rota_range part = {0};
    for (size_t i = 0; i < group->count && rota_range_length(part) < rota_range_length(tile); i++) {
        const rota_row *row = &group->rows[i];
        rota_range own = rota_common_range(tile, row->needed);
        if (row->mask && row->kind == ROTA_ROW_SKIPPING && !rota_is_empty(own))
            own = trim_by_mask(row->mask, own);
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

static const float *find_row_addends(const rota_attending *call, const rota_row *row,
                                     rota_range tile, float *room) {
    const float *bias = row->bias ? row->bias + tile.first : NULL;
    bool skips = row->kind == ROTA_ROW_SKIPPING;
    if (skips && !row->mask)
        return bias;
    size_t count = rota_range_length(tile);
    if (row->mask)
        fill_by_mask(room, row->mask + tile.first, count, skips ? -INFINITY : call->fill);
    else
        memset(room, 0, count * sizeof *room);
    for (int32_t key = tile.first; !skips && key < tile.end; key++)
        if (key < row->shown.first || key >= row->shown.end)
            room[key - tile.first] = call->fill;
    if (bias && (row->kind != ROTA_ROW_FILLED || call->attention->masking != ROTA_REPLACE))
        add_bias(room, bias, count);
    return room;
}

static bool have_equal_addends(const rota_row *a, const rota_row *b) {
    if (a->kind != b->kind)
        return false;
    return a->kind == ROTA_ROW_SKIPPING ? a->mask == b->mask && a->bias == b->bias
                                        : hide_the_same(a, b);
}

bool rota_find_addends(const rota_attending *call, const rota_row_group *group, rota_range tile,
                       float *room, size_t step, const float **addends) {
    bool are_shared = true;
    for (size_t i = 0; i < group->count; i++) {
        const rota_row *row = &group->rows[i];
        if (i > 0 && have_equal_addends(row, row - 1)) {
            addends[i] = addends[i - 1];
            continue;
        }
        addends[i] = has_addends(row) ? find_row_addends(call, row, tile, room + i * step) : NULL;
        are_shared = i == 0;
    }
    return are_shared;
}
