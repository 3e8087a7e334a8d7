/* The softmax kernel.
 *
 * A row goes by panels, whatever the width of a vector, and each lane of a panel has a sum of its
 * own. So the bits are the same with any instruction set that has fused multiply-add. */
#include "ops/strip.h"
#include "ops/vectors.h"

#include <math.h>

#define PANEL MOST_FLOAT_LANES
#define PARTS (PANEL / FLOAT_LANES)

enum {
    TERMS_AT_ONCE = 1024 /* in f32; such sums are added in f64 */
};

/* A vector of the last panel, which the length cuts. What is past that reads as -inf. */
INLINE floats scaled_end(const rota_softmax_rows *row, size_t at) {
    size_t room = lanes_before(row->width, at);
    floats x = load_floats(row->input + (room ? at : 0), room);
    return choose(first_lanes(lanes_before(row->length, at)), x * row->scale, splat(-INFINITY));
}

typedef float quarter __attribute__((vector_size(16)));

INLINE quarter larger(quarter a, quarter b) {
    __typeof__(a > b) is_a = a > b;
    return (quarter)((is_a & (__typeof__(is_a))a) | (~is_a & (__typeof__(is_a))b));
}

/* It passes over NaN, which then spreads through the sum. */
INLINE float largest_of(const rota_softmax_rows *row, size_t whole) {
    floats largest[PARTS];
    EACH(j, PARTS) largest[j] = splat(-INFINITY);
    for (size_t at = 0; at < whole; at += PANEL)
        EACH(j, PARTS) {
            floats x = load_floats(row->input + at + j * FLOAT_LANES, FLOAT_LANES) * row->scale;
            largest[j] = choose(x > largest[j], x, largest[j]);
        }
    if (whole < row->length)
        EACH(j, PARTS) {
            floats x = scaled_end(row, whole + j * FLOAT_LANES);
            largest[j] = choose(x > largest[j], x, largest[j]);
        }
    quarter q[4];
    memcpy(q, largest, sizeof q);
    quarter four = larger(larger(q[0], q[1]), larger(q[2], q[3]));
    quarter two = larger(four, (quarter){four[2], four[3], four[0], four[1]});
    return two[0] > two[1] ? two[0] : two[1];
}

INLINE float total_of(const floats *sums) {
    quarter q[4];
    memcpy(q, sums, sizeof q);
    quarter four = (q[0] + q[2]) + (q[1] + q[3]);
    return (four[0] + four[2]) + (four[1] + four[3]);
}

/* Writes the exponentials of one or two panels, and adds them up. The length may cut the last. */
INLINE void add_panels(const rota_softmax_rows *row, size_t at, size_t panels, bool is_end,
                       float largest, floats *sums) {
    const size_t count = panels * PARTS;
    const size_t uncut = is_end ? count - PARTS : count;
    floats x[2 * PARTS];
    EACH(j, uncut)
    x[j] = load_floats(row->input + at + j * FLOAT_LANES, FLOAT_LANES) * row->scale - largest;
    EACH(j, count - uncut) x[uncut + j] = scaled_end(row, at + (uncut + j) * FLOAT_LANES) - largest;
    exponentials(x, count);
    EACH(j, count) {
        size_t room = j < uncut ? FLOAT_LANES : lanes_before(row->width, at + j * FLOAT_LANES);
        if (room > 0)
            store_floats(row->out + at + j * FLOAT_LANES, x[j], room);
        sums[j % PARTS] += x[j];
    }
}

/* Writes the exponentials. Their sum is what it returns, and the panel that it leaves in `rest`. */
INLINE double exponentiate(const rota_softmax_rows *row, float largest, floats *rest) {
    double total = 0;
    floats sums[PARTS];
    EACH(j, PARTS) sums[j] = splat(0);
    size_t at = 0;
    while (at + 2 * PANEL <= row->length) {
        add_panels(row, at, 2, false, largest, sums);
        at += 2 * PANEL;
        if (at % TERMS_AT_ONCE == 0) {
            total += total_of(sums);
            EACH(j, PARTS) sums[j] = splat(0);
        }
    }
    if (at + PANEL < row->length)
        add_panels(row, at, 2, true, largest, sums);
    else if (at < row->length)
        add_panels(row, at, 1, true, largest, sums);
    EACH(j, PARTS) rest[j] = sums[j];
    return total;
}

INLINE void normalize(const rota_softmax_rows *row, float factor) {
    size_t at = 0;
    for (; at + FLOAT_LANES <= row->length; at += FLOAT_LANES)
        store_floats(row->out + at, load_floats(row->out + at, FLOAT_LANES) * factor, FLOAT_LANES);
    if (at < row->length) {
        size_t room = lanes_before(row->width, at);
        floats x = load_floats(row->out + at, room) * factor;
        store_floats(row->out + at, choose(first_lanes(row->length - at), x, splat(0)), room);
        at += room;
    }
    if (at < row->width)
        memset(row->out + at, 0, (row->width - at) * sizeof(float));
}

/* Each pass goes over all the rows, so that one row's long chain of steps overlaps the next's. */
static void softmax(const rota_softmax_rows *rows) {
    const size_t whole = rows->length / PANEL * PANEL;
    float found[ROTA_SOFTMAX_ROWS];
    double totals[ROTA_SOFTMAX_ROWS];
    floats rests[ROTA_SOFTMAX_ROWS][PARTS];
    rota_softmax_rows row = *rows;
    for (size_t i = 0; i < row.count; i++, row.input += row.width)
        found[i] = largest_of(&row, whole);
    row.input = rows->input;
    for (size_t i = 0; i < row.count; i++, row.input += row.width, row.out += row.width)
        totals[i] = exponentiate(&row, found[i], rests[i]);
    for (size_t i = 0; i < row.count; i++)
        found[i] = 1 / (float)(totals[i] + total_of(rests[i]));
    row.out = rows->out;
    for (size_t i = 0; i < row.count; i++, row.out += row.width)
        normalize(&row, found[i]);
}
