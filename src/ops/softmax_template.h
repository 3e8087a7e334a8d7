/* The softmax kernel. strip_template.h includes this for f32, and lends it its helpers.
 *
 * A row goes by panels, whatever the width of a vector, and each lane of a panel has a sum of its
 * own. So the bits are the same with any instruction set that has fused multiply-add. */
#include <math.h>

#define PARTS (PANEL / LANES)
#define SPLAT(x) ((float)(x) - (VECTOR){0})

typedef int32_t integers __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));

enum {
    TERMS_AT_ONCE = 1024 /* in f32; such sums are added in f64 */
};

INLINE VECTOR choose(integers condition, VECTOR chosen, VECTOR otherwise) {
    return (VECTOR)((condition & (integers)chosen) | (~condition & (integers)otherwise));
}

INLINE VECTOR fused(VECTOR a, VECTOR b, VECTOR sum) {
    return (VECTOR)MULTIPLY_ADD(a, b, sum);
}

/* For x <= 0, or NaN. With x = n ln 2 + r, it is 2^n times a Taylor series in r. Each step is taken
 * for all the vectors, since a processor cannot look far enough ahead to overlap such chains. */
INLINE void exponentials(VECTOR *x, size_t count) {
    static const float terms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    const VECTOR least = SPLAT(-88);               /* where 2^n comes out as 0 */
    const VECTOR rounder = SPLAT(0x1.8p23F + 127); /* leaves n + 127 in the lowest bits */
    VECTOR rounded[2 * PARTS];
    VECTOR series[2 * PARTS];
    EACH(j, count) x[j] = choose(x[j] < least, least, x[j]);
    EACH(j, count) rounded[j] = fused(x[j], SPLAT(0x1.715476p0F), rounder);
    EACH(j, count) x[j] = fused(rounded[j] - rounder, SPLAT(-0x1.62e4p-1F), x[j]);
    EACH(j, count) x[j] = fused(rounded[j] - rounder, SPLAT(-0x1.7f7d1cp-20F), x[j]);
    EACH(j, count) series[j] = SPLAT(1.0F / 5040);
    EACH(i, 7) EACH(j, count) series[j] = fused(x[j], series[j], SPLAT(terms[i]));
    EACH(j, count) x[j] = series[j] * (VECTOR)((words)rounded[j] << 23);
}

/* Of the vector at `at`, how many lanes lie before `end`. */
INLINE size_t lanes_before(size_t end, size_t at) {
    return end >= at + LANES ? LANES : end > at ? end - at : 0;
}

INLINE integers first_lanes(size_t count) {
    static const int32_t ramp[2 * PANEL] = {-1, -1, -1, -1, -1, -1, -1, -1,
                                            -1, -1, -1, -1, -1, -1, -1, -1};
    integers mask;
    memcpy(&mask, ramp + PANEL - count, sizeof mask);
    return mask;
}

/* A vector of the last panel, which the length cuts. What is past that reads as -inf. */
INLINE VECTOR scaled_end(const rota_softmax_rows *row, size_t at) {
    size_t room = lanes_before(row->width, at);
    VECTOR x = OWN(load)(row->input + (room ? at : 0), room);
    return choose(first_lanes(lanes_before(row->length, at)), x * row->scale, SPLAT(-INFINITY));
}

typedef float quarter __attribute__((vector_size(16)));

INLINE quarter larger(quarter a, quarter b) {
    __typeof__(a > b) is_a = a > b;
    return (quarter)((is_a & (__typeof__(is_a))a) | (~is_a & (__typeof__(is_a))b));
}

/* It passes over NaN, which then spreads through the sum. */
INLINE float largest_of(const rota_softmax_rows *row, size_t whole) {
    VECTOR largest[PARTS];
    EACH(j, PARTS) largest[j] = SPLAT(-INFINITY);
    for (size_t at = 0; at < whole; at += PANEL)
        EACH(j, PARTS) {
            VECTOR x = OWN(load)(row->input + at + j * LANES, LANES) * row->scale;
            largest[j] = choose(x > largest[j], x, largest[j]);
        }
    if (whole < row->length)
        EACH(j, PARTS) {
            VECTOR x = scaled_end(row, whole + j * LANES);
            largest[j] = choose(x > largest[j], x, largest[j]);
        }
    quarter q[4];
    memcpy(q, largest, sizeof q);
    quarter four = larger(larger(q[0], q[1]), larger(q[2], q[3]));
    quarter two = larger(four, (quarter){four[2], four[3], four[0], four[1]});
    return two[0] > two[1] ? two[0] : two[1];
}

INLINE float total_of(const VECTOR *sums) {
    quarter q[4];
    memcpy(q, sums, sizeof q);
    quarter four = (q[0] + q[2]) + (q[1] + q[3]);
    return (four[0] + four[2]) + (four[1] + four[3]);
}

/* Writes the exponentials of one or two panels, and adds them up. The length may cut the last. */
INLINE void add_panels(const rota_softmax_rows *row, size_t at, size_t panels, bool is_end,
                       float largest, VECTOR *sums) {
    const size_t count = panels * PARTS;
    const size_t uncut = is_end ? count - PARTS : count;
    VECTOR x[2 * PARTS];
    EACH(j, uncut) x[j] = OWN(load)(row->input + at + j * LANES, LANES) * row->scale - largest;
    EACH(j, count - uncut) x[uncut + j] = scaled_end(row, at + (uncut + j) * LANES) - largest;
    exponentials(x, count);
    EACH(j, count) {
        size_t room = j < uncut ? LANES : lanes_before(row->width, at + j * LANES);
        if (room > 0)
            OWN(store)(row->out + at + j * LANES, x[j], room);
        sums[j % PARTS] += x[j];
    }
}

/* Writes the exponentials. Their sum is what it returns, and the panel that it leaves in `rest`. */
INLINE double exponentiate(const rota_softmax_rows *row, float largest, VECTOR *rest) {
    double total = 0;
    VECTOR sums[PARTS];
    EACH(j, PARTS) sums[j] = SPLAT(0);
    size_t at = 0;
    while (at + 2 * PANEL <= row->length) {
        add_panels(row, at, 2, false, largest, sums);
        at += 2 * PANEL;
        if (at % TERMS_AT_ONCE == 0) {
            total += total_of(sums);
            EACH(j, PARTS) sums[j] = SPLAT(0);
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
    for (; at + LANES <= row->length; at += LANES)
        OWN(store)(row->out + at, OWN(load)(row->out + at, LANES) * factor, LANES);
    if (at < row->length) {
        size_t room = lanes_before(row->width, at);
        VECTOR x = OWN(load)(row->out + at, room) * factor;
        OWN(store)(row->out + at, choose(first_lanes(row->length - at), x, SPLAT(0)), room);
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
    VECTOR rests[ROTA_SOFTMAX_ROWS][PARTS];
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

#undef PARTS
#undef SPLAT
