/* Attention must be close to its definition in f64, whatever the layout, the masks and the padding.
 * Its bits must not depend on the threads, nor on the instruction set if that is fused. */
#include "../random.h"
#include "check_padding.h"
#include "check_products.h"

#include "ops/attention/attention.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum {
    MOST_KEYS = 1500,
    RANK = 5
};

typedef struct sizes {
    size_t outer, inner, t, g, keys, terms, columns;
} sizes;

typedef struct problem {
    sizes size;
    rota_attention attention;
    rota_attention_data data;
    int64_t dims[ROTA_ATTENTION_OPERANDS][RANK], strides[ROTA_ATTENTION_OPERANDS][RANK];
    size_t elements[ROTA_ATTENTION_OPERANDS];
    padding padded;
} problem;

static float uniform(void) {
    return (float)random_below(1 << 20) / (1 << 19) - 1;
}

static bool one_in(size_t count) {
    return random_below(count) == 0;
}

/* The axes lie in a random order, with gaps. Inputs may repeat along some. */
static void lay_out(problem *self, rota_attention_operand which, rota_dtype dtype, uint32_t rank,
                    const size_t *dims) {
    bool is_cache = which == ROTA_KEY || which == ROTA_VALUE;
    bool has_dense_rows = rank == RANK || (is_cache && !one_in(3));
    uint32_t order[RANK];
    for (uint32_t i = 0; i < rank; i++) {
        uint32_t other = has_dense_rows && i == rank - 1 ? i : (uint32_t)random_below(i + 1);
        order[i] = other == i ? i : order[other];
        order[other] = i;
    }
    size_t span = 1;
    size_t stride = 1;
    for (uint32_t i = rank; i-- > 0;) {
        uint32_t axis = order[i];
        bool may_repeat = which != ROTA_RESULT && axis < (is_cache ? 2U : 4U);
        bool repeats = may_repeat && one_in(which < ROTA_RESULT ? 8 : 2);
        self->dims[which][axis] = (int64_t)dims[axis];
        self->strides[which][axis] = repeats ? 0 : (int64_t)stride;
        span += repeats ? 0 : (dims[axis] - 1) * stride;
        stride = repeats ? stride : stride * dims[axis] + (one_in(4) ? 3 : 0);
    }
    self->attention.views[which] =
        (rota_view){{dtype, rank, self->dims[which]}, self->strides[which]};
    self->elements[which] = span;
    self->data.operands[which] = calloc(span, rota_dtype_size(dtype));
}

static void *element(const problem *self, rota_attention_operand which, const size_t *index) {
    rota_view view = self->attention.views[which];
    size_t offset = 0;
    for (uint32_t axis = 0; axis < view.type.rank; axis++)
        offset += index[axis] * (size_t)view.strides[axis];
    char *data = self->data.operands[which];
    return data ? data + offset * rota_dtype_size(view.type.dtype) : NULL;
}

static double number_at(const void *place, rota_dtype dtype) {
    if (dtype == ROTA_F32)
        return *(const float *)place;
    unsigned bits = *(const uint16_t *)place;
    int digits = dtype == ROTA_F16 ? 10 : 7;
    int top = (1 << (15 - digits)) - 1;
    int exponent = (int)(bits >> digits) & top;
    unsigned fraction = bits & ((1U << digits) - 1);
    double size = exponent == top ? (fraction ? NAN : INFINITY)
                  : exponent == 0 ? ldexp(fraction, 1 - top / 2 - digits)
                                  : ldexp(fraction + (1U << digits), exponent - top / 2 - digits);
    return bits >> 15 ? -size : size;
}

static void fill_numbers(problem *self, rota_attention_operand which, bool has_oddities) {
    rota_dtype dtype = self->attention.views[which].type.dtype;
    void *data = self->data.operands[which];
    size_t odd = has_oddities && one_in(2) ? random_below(self->elements[which]) : SIZE_MAX;
    for (size_t i = 0; i < self->elements[which]; i++) {
        float x = i != odd ? uniform() : one_in(2) ? NAN : one_in(2) ? INFINITY : -INFINITY;
        uint32_t bits;
        memcpy(&bits, &x, sizeof bits);
        unsigned half = i != odd ? (unsigned)(fabsf(x) * 0x3C00) : isnan(x) ? 0x7E00 : 0x7C00;
        if (dtype == ROTA_F32)
            ((float *)data)[i] = x;
        else
            ((uint16_t *)data)[i] = dtype == ROTA_BF16 ? bits >> 16 : bits >> 31 << 15 | half;
    }
}

/* Runs of true and false, from single keys to many tiles. */
static bool next_flag(bool *flag, size_t run) {
    return *flag ^= one_in(run);
}

static void add_masks(problem *self, const size_t *scores) {
    static const size_t runs[] = {2, 40, 400};
    bool flag = one_in(2);
    if (one_in(3)) {
        lay_out(self, ROTA_MASK, ROTA_BOOL, RANK, scores);
        for (size_t i = 0, run = runs[random_below(3)]; i < self->elements[ROTA_MASK]; i++)
            ((uint8_t *)self->data.operands[ROTA_MASK])[i] = next_flag(&flag, run);
    }
    if (one_in(3)) {
        lay_out(self, ROTA_BIAS, ROTA_F32, RANK, scores);
        float low = (float[]){-3, -INFINITY, -FLT_MAX, -1e30F}[random_below(4)];
        for (size_t i = 0, run = runs[random_below(3)]; i < self->elements[ROTA_BIAS]; i++)
            ((float *)self->data.operands[ROTA_BIAS])[i] = next_flag(&flag, run) ? uniform() : low;
    }
    for (rota_attention_operand which = ROTA_STARTS; which <= ROTA_LENGTHS; which++) {
        if (which == ROTA_FILL || !one_in(which == ROTA_ENDS ? 2 : 4))
            continue;
        lay_out(self, which, ROTA_I32, which == ROTA_LENGTHS ? 2 : 4, scores);
        for (size_t i = 0; i < self->elements[which]; i++)
            ((int32_t *)self->data.operands[which])[i] =
                one_in(30) ? (one_in(2) ? INT32_MIN : INT32_MAX)
                           : (int32_t)random_below(scores[4] + 4) / (which == ROTA_STARTS ? 2 : 1);
    }
}

static void add_scalar(problem *self, rota_attention_operand which, float value) {
    lay_out(self, which, ROTA_F32, 0, NULL);
    *(float *)self->data.operands[which] = value;
}

static void make_problem(problem *self, sizes n) {
    static const rota_dtype dtypes[] = {ROTA_F32, ROTA_F32, ROTA_F16, ROTA_BF16};
    *self = (problem){n};
    size_t scores[] = {n.outer, n.inner, n.t, n.g, n.keys};
    lay_out(self, ROTA_QUERY, ROTA_F32, RANK, (size_t[]){n.outer, n.inner, n.t, n.g, n.terms});
    lay_out(self, ROTA_RESULT, ROTA_F32, RANK, (size_t[]){n.outer, n.inner, n.t, n.g, n.columns});
    lay_out(self, ROTA_KEY, dtypes[random_below(4)], 4,
            (size_t[]){n.outer, n.inner, n.keys, n.terms});
    lay_out(self, ROTA_VALUE, dtypes[random_below(4)], 4,
            (size_t[]){n.outer, n.inner, n.keys, n.columns});
    if (!one_in(4)) {
        lay_out(self, ROTA_SCALE, ROTA_F32, 4, scores);
        fill_numbers(self, ROTA_SCALE, false);
    }
    if (one_in(5))
        add_scalar(self, ROTA_CAP, 3);
    if (!one_in(5))
        add_scalar(self, ROTA_FILL, (float[]){-FLT_MAX, -1e30F, -2}[random_below(3)]);
    add_masks(self, scores);
    self->attention.masking = (rota_masking)random_below(4);
    /* Where the masked keys may have weight, NaN at those that the bias hides may show or not. */
    const float *fill = self->data.operands[ROTA_FILL];
    bool may_weigh = self->attention.masking == ROTA_ADD || (fill && *fill == -2);
    bool has_oddities = !(may_weigh && self->data.operands[ROTA_BIAS]) && one_in(3);
    for (rota_attention_operand which = ROTA_QUERY; which <= ROTA_VALUE; which++)
        fill_numbers(self, which, has_oddities);
    if (one_in(4)) {
        add_padded_axis(&self->padded, ROTA_OVER_BATCHES, &(size_t){n.outer * n.inner});
        add_padded_axis(&self->padded, ROTA_OVER_ROWS, &(size_t){n.t * n.g});
        choose_lengths(&self->padded);
        self->data.live = &self->padded.live;
    }
}

static double read(const problem *self, rota_attention_operand which, const size_t *index,
                   double otherwise) {
    const void *place = element(self, which, index);
    rota_dtype dtype = self->attention.views[which].type.dtype;
    return !place               ? otherwise
           : dtype == ROTA_I32  ? *(const int32_t *)place
           : dtype == ROTA_BOOL ? *(const uint8_t *)place
                                : number_at(place, dtype);
}

typedef struct scored {
    double score;
    bool is_masked, is_hidden;
} scored;

/* Large terms swallow a score in f32, and so they must here. */
static double plus(double score, double term) {
    return fabs(term) > 1e6 ? (float)(score + term) : score + term;
}

/* `at` has the row's four indices, and the key. */
static scored score_of(const problem *self, const size_t *at) {
    double score = 0;
    for (size_t i = 0; i < self->size.terms; i++)
        score += read(self, ROTA_QUERY, (size_t[]){at[0], at[1], at[2], at[3], i}, 0) *
                 read(self, ROTA_KEY, (size_t[]){at[0], at[1], at[4], i}, 0);
    score *= read(self, ROTA_SCALE, at, 1);
    if (self->data.operands[ROTA_CAP])
        score = read(self, ROTA_CAP, at, 0) * tanh(score);
    double bias = read(self, ROTA_BIAS, at, 0);
    double fill = read(self, ROTA_FILL, at, -INFINITY);
    double key = (double)at[4];
    if (key >= read(self, ROTA_STARTS, at, 0) && key < read(self, ROTA_ENDS, at, INFINITY) &&
        read(self, ROTA_MASK, at, 1) != 0)
        return (scored){plus(score, bias), false, bias <= ROTA_HIDING_BIAS};
    double scores[] = {[ROTA_REPLACE] = fill,
                       [ROTA_REPLACE_BEFORE_BIAS] =
                           plus(plus(0, fill) + bias, fill < -1e6 ? 2e6 : 0),
                       [ROTA_ADD] = plus(score, fill + bias),
                       [ROTA_DROP] = -INFINITY};
    rota_masking masking = self->attention.masking;
    return (scored){scores[masking], true,
                    masking != ROTA_ADD || fmin(fill, bias) <= ROTA_HIDING_BIAS};
}

/* Returns false if the row is all zeros. Hidden keys are left out if others outweigh them. */
static bool find_weights(const problem *self, const size_t *row, size_t keys, double *weights) {
    static scored scores[MOST_KEYS];
    double largest[2] = {-INFINITY, -INFINITY};
    bool shows_any = false;
    for (size_t key = 0; key < keys; key++) {
        scored one = scores[key] = score_of(self, (size_t[]){row[0], row[1], row[2], row[3], key});
        if (isnan(one.score) || one.score > largest[one.is_hidden])
            largest[one.is_hidden] = one.score;
        shows_any |= !one.is_masked;
    }
    bool takes_hidden = largest[0] < -1e6 || (largest[1] > -1e6 && isfinite(largest[1]));
    double most =
        takes_hidden && !isnan(largest[0]) && !(largest[1] <= largest[0]) ? largest[1] : largest[0];
    double total = 0;
    for (size_t key = 0; key < keys; key++) {
        weights[key] = scores[key].is_hidden && !takes_hidden ? 0 : exp(scores[key].score - most);
        total += weights[key];
        weights[key] = weights[key] == 0 && scores[key].is_hidden ? -1 : weights[key];
    }
    for (size_t key = 0; key < keys; key++)
        weights[key] = weights[key] < 0 && total > 0 ? -1 : weights[key] / total;
    return keys > 0 && (shows_any || self->attention.masking != ROTA_DROP);
}

static bool is_row_right(const problem *self, size_t head, size_t row) {
    static double weights[MOST_KEYS];
    sizes n = self->size;
    size_t at[] = {head / n.inner, head % n.inner, row / n.g, row % n.g, 0};
    size_t keys = (size_t)fmax(0, fmin(read(self, ROTA_LENGTHS, at, INFINITY), (double)n.keys));
    if (!is_live(&self->padded, (size_t[]){head, row, 0, 0}, ROTA_OVER_ROWS) ||
        !find_weights(self, at, keys, weights))
        keys = 0;
    for (at[4] = 0; at[4] < n.columns; at[4]++) {
        double due = 0;
        for (size_t key = 0; key < keys; key++)
            if (!(weights[key] < 0))
                due +=
                    weights[key] * read(self, ROTA_VALUE, (size_t[]){at[0], at[1], key, at[4]}, 0);
        double got = read(self, ROTA_RESULT, at, 0);
        if (isnan(due) ? !isnan(got) : !(got == due || fabs(got - due) <= 3e-6)) {
            printf("head %zu, row %zu, column %zu: %g for %g\n", head, row, at[4], got, due);
            return false;
        }
    }
    return true;
}

static void run(problem *self, const rota_strip_kernels *kernels, rota_pool *pool) {
    rota_attention attention = self->attention;
    rota_attention_prepare(&attention, kernels);
    size_t of_threads = attention.thread_workspace * rota_pool_threads(pool);
    size_t shared = attention.shared_workspace;
    self->data.thread_workspace = memset(aligned(of_threads), 0xFF, of_threads);
    self->data.shared_workspace = memset(aligned(shared), 0xFF, shared);
    memset(self->data.operands[ROTA_RESULT], 0x55, self->elements[ROTA_RESULT] * sizeof(float));
    rota_attention_run(&attention, &self->data, pool);
    free(self->data.thread_workspace);
    free(self->data.shared_workspace);
}

static uint32_t hash_result(const problem *self) {
    uint32_t hash = 0;
    for (size_t i = 0; i < self->elements[ROTA_RESULT]; i++) {
        float x = ((const float *)self->data.operands[ROTA_RESULT])[i];
        uint32_t bits;
        memcpy(&bits, &x, sizeof bits);
        hash = hash * 31 + (isnan(x) ? 1 : bits);
    }
    return hash;
}

static void free_problem(problem *self) {
    for (size_t i = 0; i < ROTA_ATTENTION_OPERANDS; i++)
        free(self->data.operands[i]);
}

/* The second run has other threads, and finds the first axis through tables. */
static bool check(const rota_strip_kernels *kernels, rota_pool *pool, sizes n) {
    problem self;
    make_problem(&self, n);
    run(&self, kernels, NULL);
    uint32_t hash = hash_result(&self);
    char *tables[2][4];
    for (size_t i = 0; i < 2 * n.outer; i++)
        tables[i % 2][i / 2] = element(&self, ROTA_KEY + i % 2, (size_t[RANK]){i / 2});
    self.data.key_table = tables[0];
    self.data.value_table = tables[1];
    run(&self, kernels, pool);
    bool is_right = hash == hash_result(&self);
    size_t rows = n.t * n.g;
    for (size_t i = 0; is_right && i < n.outer * n.inner * rows;
         i += 1 + random_below(1 + rows / 16))
        is_right = is_row_right(&self, i / rows, i % rows);
    if (!is_right)
        printf("%s is wrong for attention of %zu by %zu, masked in way %d\n", kernels->name, rows,
               n.keys, self.attention.masking);
    free_problem(&self);
    return is_right;
}

/* One head with dense operands and no mask. */
static void make_plain(problem *self, size_t rows, size_t keys, size_t width) {
    *self = (problem){{1, 1, rows, 1, keys, width, width}};
    for (rota_attention_operand which = ROTA_QUERY; which <= ROTA_RESULT; which++) {
        bool is_cache = which == ROTA_KEY || which == ROTA_VALUE;
        uint32_t rank = is_cache ? 4 : RANK;
        for (uint32_t axis = 0; axis < rank; axis++)
            self->dims[which][axis] = self->strides[which][axis] = 1;
        self->dims[which][2] = (int64_t)(is_cache ? keys : rows);
        self->dims[which][rank - 1] = self->strides[which][2] = (int64_t)width;
        self->attention.views[which] =
            (rota_view){{ROTA_F32, rank, self->dims[which]}, self->strides[which]};
        size_t count = self->elements[which] = (size_t)self->dims[which][2] * width;
        float *data = self->data.operands[which] = malloc(count * sizeof(float));
        for (size_t i = 0; i < count; i++)
            data[i] = (float)((i + which) * 7919 % 1009) / 504 - 1;
    }
}

static bool has_the_usual_bits(const rota_strip_kernels *kernels) {
    static const uint32_t BITS = 0xeaf072c6;
    uint32_t hash = 0;
    for (size_t rows = 5; rows < 60; rows += 48) {
        problem self;
        make_plain(&self, rows, 211, 24);
        run(&self, kernels, NULL);
        hash = hash * 31 + hash_result(&self);
        free_problem(&self);
    }
    if (hash != BITS)
        printf("%s gives attention other bits: %#x\n", kernels->name, hash);
    return hash == BITS;
}

/* The keys before and after those that the rows need lie in pages that cannot be read. */
static bool leaves_hidden_keys_alone(const rota_strip_kernels *kernels, size_t rows, bool by_mask) {
    enum {
        WIDTH = 512,
        THIRD = 32, /* keys, which fill whole pages of up to 64 KiB */
        BYTES = THIRD * WIDTH * sizeof(float)
    };
    problem self;
    make_plain(&self, rows, 3 * THIRD, WIDTH);
    char *pages = mmap(NULL, 3 * BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + BYTES, BYTES, PROT_READ | PROT_WRITE);
    memcpy(pages + BYTES, self.data.operands[ROTA_KEY], BYTES);
    problem guarded = self;
    guarded.data.operands[ROTA_KEY] = guarded.data.operands[ROTA_VALUE] = pages;
    int32_t range[] = {THIRD, 2 * THIRD};
    uint8_t mask[3 * THIRD] = {0};
    memset(mask + THIRD, 1, THIRD);
    const int64_t strides[RANK] = {0, 0, 0, 0, 1};
    for (size_t i = 0; i < (by_mask ? 1U : 2U); i++) {
        size_t which = by_mask ? ROTA_MASK : ROTA_STARTS + i;
        guarded.data.operands[which] = by_mask ? (void *)mask : &range[i];
        guarded.attention.views[which] =
            (rota_view){{by_mask ? ROTA_BOOL : ROTA_I32, 4, self.dims[ROTA_QUERY]}, strides};
    }
    run(&guarded, kernels, NULL);
    bool is_right = isfinite(*(const float *)self.data.operands[ROTA_RESULT]);
    munmap(pages, 3 * BYTES);
    free_problem(&self);
    return is_right;
}

static size_t up_to(size_t most) {
    return 1 + random_below(most);
}

static size_t some_width(void) {
    return one_in(2) ? up_to(20) : 8 * up_to(5);
}

#ifndef ROUNDS
#define ROUNDS 24
#endif

bool check_attention(const rota_strip_kernels *kernels, rota_pool *const pools[3]) {
    bool all_are_right = !kernels->fused || has_the_usual_bits(kernels);
    for (size_t i = 0; i < 4; i++)
        all_are_right &= leaves_hidden_keys_alone(kernels, i % 2 ? 2 : 17, i / 2);
    for (size_t round = 0; round < ROUNDS; round++) {
        rota_pool *pool = pools[1 + round % 2];
        size_t keys = up_to(round % 4 ? 100 : MOST_KEYS);
        all_are_right &= check(
            kernels, pool,
            (sizes){up_to(2), up_to(3), up_to(4), up_to(3), keys, some_width(), some_width()});
        size_t t = round % 16 ? 16 + up_to(20) : 400;
        keys = up_to(round % 4 == 1 ? 300 : 40);
        all_are_right &= check(kernels, pool,
                               (sizes){1, up_to(2), t, up_to(2), keys, some_width(), some_width()});
    }
    return all_are_right;
}
