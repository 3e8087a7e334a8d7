/* What each row of attention reads and writes, and which keys it needs. */
#ifndef ROTA_OPS_ATTENTION_ROWS_H
#define ROTA_OPS_ATTENTION_ROWS_H

#include "ops/attention/attention.h"
#include "ops/attention/kernels.h"

#include <string.h>

/* Keys, from `first` up to `end`. */
typedef struct rota_range {
    int32_t first, end;
} rota_range;

static inline bool rota_is_empty(rota_range range) {
    return range.first >= range.end;
}

static inline size_t rota_range_length(rota_range range) {
    return rota_is_empty(range) ? 0 : (size_t)(range.end - range.first);
}

static inline rota_range rota_common_range(rota_range a, rota_range b) {
    return (rota_range){a.first > b.first ? a.first : b.first, a.end < b.end ? a.end : b.end};
}

static inline rota_range rota_covering_range(rota_range a, rota_range b) {
    if (rota_is_empty(a) || rota_is_empty(b))
        return rota_is_empty(a) ? b : a;
    return (rota_range){a.first < b.first ? a.first : b.first, a.end > b.end ? a.end : b.end};
}

/* One call. */
typedef struct rota_attending {
    const rota_attention *attention;
    const rota_attention_data *data;
    const float *cap; /* or null */
    float fill;
} rota_attending;

/* The keys or the values of a head. Steps count bytes. */
typedef struct rota_matrix {
    const char *data;
    size_t step, column_step, width;
    rota_dtype dtype;
} rota_matrix;

typedef struct rota_head {
    size_t index;
    rota_matrix keys, values;
    int32_t length;
} rota_head;

typedef enum rota_row_kind {
    ROTA_ROW_OF_ZEROS, /* padding, or all its keys are dropped */
    ROTA_ROW_SKIPPING, /* hidden keys get no weight */
    ROTA_ROW_ADDING,   /* hidden keys have the fill added */
    ROTA_ROW_FILLED,   /* all keys are hidden, and the fill replaces their scores */
} rota_row_kind;

/* How a row sees the keys. */
typedef struct rota_sight {
    const float *bias;   /* or null */
    const uint8_t *mask; /* null if it hides nothing in `shown` */
    rota_range shown;    /* the range, less the ends that the mask hides */
    rota_range needed;   /* what the tiles must cover */
    float floor;         /* a largest score up to this would leave weight to what was skipped */
    rota_row_kind kind;
} rota_sight;

typedef struct rota_row {
    const float *query;
    float *result;
    float scale;
    const rota_sight *sight; /* its own, or that of an earlier row */
    rota_sight own;
} rota_row;

/* Whether the row's scores depend on its query. */
static inline bool rota_has_products(const rota_row *row) {
    return row->sight->kind == ROTA_ROW_SKIPPING || row->sight->kind == ROTA_ROW_ADDING;
}

/* Rows that take their tiles together. */
typedef struct rota_row_group {
    const rota_row *rows;
    size_t count;      /* without the rows of zeros at the end */
    rota_range needed; /* by any */
    rota_range common; /* to all but the rows of zeros */
    bool has_addends;
    bool has_gaps; /* a tile in `needed` may be of no use */
} rota_row_group;

rota_head rota_find_head(const rota_attending *call, size_t index);

/* Describes some of the head's rows, in the order of T and then G. */
void rota_find_rows(const rota_attending *call, const rota_head *head, rota_span which,
                    rota_row *rows);

void rota_group_rows(const rota_row *rows, size_t count, rota_row_group *group);

/* The part of `tile` that the group must take, which may be empty. */
rota_range rota_needed_part(const rota_row_group *group, rota_range tile);

/* Whether some row must leave out some of `tile`. */
static inline bool rota_cuts_rows(const rota_row_group *group, rota_range tile) {
    return tile.first < group->common.first || tile.end > group->common.end;
}

/* For each row, what its scores in `tile` get added, or null. `room` has `step` floats for each.
 * Returns whether it is the same for all. */
bool rota_find_addends(const rota_attending *call, const rota_row_group *group, rota_range tile,
                       float *room, size_t step, const float **addends);

/* plain.c */
void rota_attend_plainly(const rota_attending *call, const rota_head *head, const rota_row *row);

/* Call it once the row's result has been written from the tiles, with its largest score. It writes
 * the result again if that may be wrong. */
static inline void rota_settle_row(const rota_attending *call, const rota_head *head,
                                   const rota_row *row, float largest, bool is_finite) {
    if (row->sight->kind == ROTA_ROW_OF_ZEROS)
        memset(row->result, 0, head->values.width * sizeof(float));
    else if (!is_finite || !(largest > row->sight->floor))
        rota_attend_plainly(call, head, row);
}

#endif
