/* A fusion's kernels. The including file defines the instruction set as ops/vectors.h says, and
 * ELEMENT_BYTES. */
#include "ops/fusion/streams_template.h"

#define PARTIAL_VECTORS (ROTA_PARTIAL_BYTES / sizeof(vector))

/* Reductions */

INLINE vector identity_of(rota_opcode opcode) {
    return all(opcode == ROTA_OP_REDUCE_SUM   ? 0
               : opcode == ROTA_OP_REDUCE_MAX ? -INFINITY
                                              : INFINITY);
}

INLINE vector combine(rota_opcode opcode, vector a, vector b) {
    if (opcode == ROTA_OP_REDUCE_SUM)
        return a + b;
    if (opcode == ROTA_OP_REDUCE_MAX)
        return maximum(a, b);
    return minimum(a, b);
}

/* Combines the upper half of the vectors with the lower, until `left` remain. */
INLINE void halve(rota_opcode opcode, vector *x, size_t count, size_t left) {
    EACH(level, 3) {
        const size_t half = count >> level >> 1;
        if (half >= left)
            EVERY(j, half) x[j] = combine(opcode, x[j], x[j + half]);
    }
}

/* Lane i gets lane i ^ distance. */
INLINE vector swapped(vector x, size_t distance) {
#ifdef __clang__
    vector result = x;
    EVERY(i, LANES) result[i] = x[i ^ distance];
    return result;
#else
    return __builtin_shuffle(x, *(const mask *)LANE_NUMBERS ^ (signed_lane)distance);
#endif
}

/* Leaves one element for each line, in place of its lanes. */
INLINE void join_lanes(rota_opcode opcode, void *partials, size_t lines) {
    for (size_t line = 0; line < lines; line++) {
        vector x[PARTIAL_VECTORS];
        EVERY(j, PARTIAL_VECTORS) x[j] = ((const vector *)partials)[line * PARTIAL_VECTORS + j];
        halve(opcode, x, PARTIAL_VECTORS, 1);
        EACH(level, 4)
        if (LANES >> level > 1)
            x[0] = combine(opcode, x[0], swapped(x[0], LANES >> level >> 1));
        ((element *)partials)[line] = x[0][0];
    }
}

/* A sum keeps the exact error of each addition. That is NaN once the sum is not finite. */
static void fold(const rota_reduction *reduction, size_t count, rota_turn turn) {
    const vector *partials = reduction->partials;
    vector *totals = reduction->totals;
    vector *errors = reduction->errors;
    const rota_opcode opcode = reduction->opcode;
    for (size_t j = 0; j * LANES < count; j++) {
        vector total = partials[j];
        vector error = {0};
        if (!turn.is_first && opcode == ROTA_OP_REDUCE_SUM) {
            total += totals[j];
            vector added = total - totals[j];
            error = errors[j] + ((totals[j] - (total - added)) + (partials[j] - added));
            if (turn.is_last)
                total += (vector)((absolute(error) < all(INFINITY)) & (mask)error);
        } else if (!turn.is_first) {
            total = combine(opcode, totals[j], total);
        }
        totals[j] = total;
        errors[j] = error;
    }
}

static void begin_reduction(const rota_fusion_tile *tile, const rota_reduction *reduction) {
    const vector identity = identity_of(reduction->opcode);
    const size_t count = tile->reduces_along_lines ? tile->lines * PARTIAL_VECTORS
                                                   : (tile->width + BLOCK - 1) / BLOCK * VECTORS;
    vector *partials = reduction->partials;
    for (size_t j = 0; j < count; j++)
        partials[j] = identity;
}

static void end_reduction(const rota_fusion_tile *tile, const rota_reduction *reduction) {
    if (tile->reduces_along_lines && reduction->opcode == ROTA_OP_REDUCE_SUM)
        join_lanes(ROTA_OP_REDUCE_SUM, reduction->partials, tile->lines);
    else if (tile->reduces_along_lines)
        join_lanes(reduction->opcode == ROTA_OP_REDUCE_MAX ? ROTA_OP_REDUCE_MAX
                                                           : ROTA_OP_REDUCE_MIN,
                   reduction->partials, tile->lines);
    fold(reduction, tile->reduces_along_lines ? tile->lines : tile->width, tile->turn);
}

/* Blocks */

/* The slot's block is at `start` plus `moves & offset`, where `offset` is the block's in the line.
 */
typedef struct slot {
    uintptr_t start, moves;
} slot;

/* Some whole blocks of a line, or the last if it is cut short. */
typedef struct stretch {
    size_t line;
    size_t first, end; /* in bytes of elements */
    const mask *kept;  /* which lanes of a cut block count; or null */
} stretch;

INLINE void reduce(rota_opcode opcode, const rota_fusion_tile *tile, void *partials,
                   const vector *x, const stretch *part, size_t offset) {
    if (!tile->reduces_along_lines) {
        vector *columns = (vector *)((char *)partials + offset);
        EVERY(j, VECTORS) columns[j] = combine(opcode, columns[j], x[j]);
        return;
    }
    vector terms[VECTORS / 2];
    if (__builtin_expect(part->kept != NULL, 0))
        EVERY(j, VECTORS / 2) {
            const size_t far = j + VECTORS / 2;
            terms[j] = combine(opcode, pick(part->kept[j], x[j], identity_of(opcode)),
                               pick(part->kept[far], x[far], identity_of(opcode)));
        }
    else
        EVERY(j, VECTORS / 2) terms[j] = combine(opcode, x[j], x[j + VECTORS / 2]);
    halve(opcode, terms, VECTORS / 2, PARTIAL_VECTORS);
    vector *lanes = (vector *)partials + part->line * PARTIAL_VECTORS;
    EVERY(j, PARTIAL_VECTORS) lanes[j] = combine(opcode, lanes[j], terms[j]);
}

/* Each instruction ends in a jump of its own to the next, which is predicted far better than one
 * that they share. */
/* NOLINTBEGIN(bugprone-macro-parentheses,readability-function-*) */
#define BLOCK_OF(index) ((vector *)(slots[index].start + (slots[index].moves & offset)))
#define NEXT goto *labels[(++now)->opcode]
#define UNARY(formula)                                                                             \
    EVERY(j, VECTORS) x[j] = formula;                                                              \
    NEXT
#define BINARY(formula)                                                                            \
    a = BLOCK_OF(now->a);                                                                          \
    UNARY(formula)
#define TERNARY(formula)                                                                           \
    b = BLOCK_OF(now->b);                                                                          \
    BINARY(formula)
#define REDUCE(opcode)                                                                             \
    reduce(opcode, tile, tile->reductions[now->a].partials, x, part, offset);                      \
    NEXT

static __attribute__((noinline)) void run_blocks(const rota_fusion_tile *tile, const slot *slots,
                                                 const stretch *part) {
    static const void *const labels[] = {
        [ROTA_OP_LOAD] = &&load,
        [ROTA_OP_STORE] = &&store,
        [ROTA_OP_ADD] = &&add,
        [ROTA_OP_SUBTRACT] = &&subtract,
        [ROTA_OP_SUBTRACT_FROM] = &&subtract_from,
        [ROTA_OP_MULTIPLY] = &&multiply,
        [ROTA_OP_DIVIDE] = &&divide,
        [ROTA_OP_DIVIDE_INTO] = &&divide_into,
        [ROTA_OP_MAXIMUM] = &&maximum,
        [ROTA_OP_MINIMUM] = &&minimum,
        [ROTA_OP_LESS] = &&less,
        [ROTA_OP_LESS_EQUAL] = &&less_equal,
        [ROTA_OP_GREATER] = &&greater,
        [ROTA_OP_GREATER_EQUAL] = &&greater_equal,
        [ROTA_OP_EQUAL] = &&equal,
        [ROTA_OP_NOT_EQUAL] = &&not_equal,
        [ROTA_OP_MULTIPLY_ADD] = &&multiply_add,
        [ROTA_OP_SELECT] = &&select,
        [ROTA_OP_NEGATE] = &&negate,
        [ROTA_OP_ABS] = &&abs,
        [ROTA_OP_SQUARE] = &&square,
        [ROTA_OP_SQRT] = &&function,
        [ROTA_OP_EXP] = &&function,
        [ROTA_OP_LOG] = &&function,
        [ROTA_OP_ROUND_BF16] = &&round_bf16,
        [ROTA_OP_REDUCE_SUM] = &&reduce_sum,
        [ROTA_OP_REDUCE_MAX] = &&reduce_max,
        [ROTA_OP_REDUCE_MIN] = &&reduce_min,
        [ROTA_OP_END] = &&end,
    };
    vector x[VECTORS];
    vector spilled[VECTORS];
    vector *a;
    const vector *b;
    const rota_instruction *now;
    size_t offset = part->first;
begin: /* with the first instruction, which is a load */
    now = tile->code;
load:
    BINARY(a[j]);
store:
    a = BLOCK_OF(now->a);
    EVERY(j, VECTORS) a[j] = x[j];
    NEXT;
add:
    BINARY(x[j] + a[j]);
subtract:
    BINARY(x[j] - a[j]);
subtract_from:
    BINARY(a[j] - x[j]);
multiply:
    BINARY(x[j] * a[j]);
divide:
    BINARY(x[j] / a[j]);
divide_into:
    BINARY(a[j] / x[j]);
maximum:
    BINARY(maximum(x[j], a[j]));
minimum:
    BINARY(minimum(x[j], a[j]));
less:
    BINARY(one_where(x[j] < a[j]));
less_equal:
    BINARY(one_where(x[j] <= a[j]));
greater:
    BINARY(one_where(x[j] > a[j]));
greater_equal:
    BINARY(one_where(x[j] >= a[j]));
equal:
    BINARY(one_where(x[j] == a[j]));
not_equal:
    BINARY(one_where(x[j] != a[j]));
multiply_add:
    TERNARY(multiply_add(x[j], a[j], b[j]));
select:
    TERNARY(pick(x[j] != 0, a[j], b[j]));
negate:
    UNARY(-x[j]);
abs:
    UNARY(absolute(x[j]));
square:
    UNARY(x[j] * x[j]);
round_bf16:
    UNARY(BY_TYPE(round_bf16(x[j]), x[j]));
function:
    EVERY(j, VECTORS) spilled[j] = x[j];
    apply_function(now->opcode, spilled);
    UNARY(spilled[j]);
reduce_sum:
    REDUCE(ROTA_OP_REDUCE_SUM);
reduce_max:
    REDUCE(ROTA_OP_REDUCE_MAX);
reduce_min:
    REDUCE(ROTA_OP_REDUCE_MIN);
end:
    offset += ROTA_BLOCK_BYTES;
    if (offset < part->end)
        goto begin;
}
/* NOLINTEND(bugprone-macro-parentheses,readability-function-*) */

/* Lines */

/* NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared */
#define EACH_IN(i, set)                                                                            \
    for (uint32_t rest = (set), i; rest && (i = (uint32_t)__builtin_ctz(rest), true);              \
         rest &= rest - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A tile's slots, and its streams of each kind, as sets of bits. */
typedef struct tile_run {
    const rota_fusion_tile *tile;
    uint32_t dense, repeated, staged; /* each stream is one of these */
    uint32_t written;
    uint32_t stale; /* whose own blocks must be filled again for this line */
    slot whole[ROTA_SLOTS], cut[ROTA_SLOTS]; /* for whole blocks, and for a last one that is not */
} tile_run;

INLINE element *own_block(const rota_fusion_tile *tile, size_t index) {
    return (element *)(tile->blocks + index * ROTA_BLOCK_BYTES);
}

INLINE uintptr_t address_in(const rota_stream *stream, size_t line, size_t column) {
    return stream->data + line * stream->line_step + column * stream->step;
}

static __attribute__((noinline)) void run_staged(const tile_run *self, const slot *slots,
                                                 const stretch *part, size_t count) {
    const rota_fusion_tile *tile = self->tile;
    const rota_stream *streams = tile->streams;
    const size_t column = part->first / sizeof(element);
    EACH_IN(i, self->staged & ~self->written)
    fetch(own_block(tile, i), &streams[i], address_in(&streams[i], part->line, column), count);
    run_blocks(tile, slots, part);
    EACH_IN(i, self->staged & self->written)
    put(own_block(tile, i), &streams[i], address_in(&streams[i], part->line, column), count);
}

INLINE void run_whole_blocks(tile_run *self, size_t line, size_t bytes) {
    const rota_fusion_tile *tile = self->tile;
    EACH_IN(i, self->dense) self->whole[i].start = address_in(&tile->streams[i], line, 0);
    if (!self->staged)
        run_blocks(tile, self->whole, &(stretch){line, 0, bytes});
    for (size_t at = 0; self->staged && at < bytes; at += ROTA_BLOCK_BYTES)
        run_staged(self, self->whole, &(stretch){line, at, at}, BLOCK);
}

INLINE void run_cut_block(const tile_run *self, size_t line, size_t column) {
    static const signed_lane ramp[2 * BLOCK] = {[0 ... BLOCK - 1] = -1};
    const rota_fusion_tile *tile = self->tile;
    const size_t count = tile->width - column;
    const size_t at = column * sizeof(element);
    const stretch part = {line, at, at, (const mask *)(ramp + BLOCK - count)};
    EACH_IN(i, self->dense & self->stale & ~self->written)
    fetch_part(own_block(tile, i), address_in(&tile->streams[i], line, column), count);
    if (self->staged)
        run_staged(self, self->cut, &part, count);
    else
        run_blocks(tile, self->cut, &part);
    EACH_IN(i, self->dense & self->written)
    put_part(own_block(tile, i), address_in(&tile->streams[i], line, column), count);
}

/* Returns the streams that differ from line to line. */
INLINE uint32_t sort_streams(tile_run *self) {
    const rota_fusion_tile *tile = self->tile;
    uint32_t varying = 0;
    self->dense = self->repeated = self->staged = self->written = 0;
    for (size_t i = 0; i < tile->stream_count; i++) {
        const rota_stream *stream = &tile->streams[i];
        const uint32_t bit = (uint32_t)1 << i;
        self->whole[i] = self->cut[i] = (slot){(uintptr_t)own_block(tile, i)};
        if (stream->step == 0 && !stream->is_written) {
            self->repeated |= bit;
        } else if (stream->dtype == ELEMENT_TYPE && stream->step == sizeof(element)) {
            self->dense |= bit;
            self->whole[i].moves = UINTPTR_MAX;
        } else {
            self->staged |= bit;
        }
        self->written |= stream->is_written ? bit : 0;
        varying |= stream->line_step ? bit : 0;
    }
    return varying;
}

static void run(const rota_fusion_tile *tile) {
    tile_run self; /* too large to clear */
    self.tile = tile;
    self.stale = UINT32_MAX;
    const uint32_t varying = sort_streams(&self);
    for (size_t i = ROTA_MAX_STREAMS; i < ROTA_MAX_STREAMS + tile->temporary_count; i++)
        self.whole[i] = self.cut[i] = (slot){(uintptr_t)own_block(tile, i)};
    for (size_t i = 0; i < tile->reduction_count; i++)
        begin_reduction(tile, &tile->reductions[i]);
    const size_t whole = tile->width / BLOCK * BLOCK;
    for (size_t line = 0; line < tile->lines; line++, self.stale = varying) {
        EACH_IN(i, self.repeated & self.stale)
        repeat(own_block(tile, i), &tile->streams[i], address_in(&tile->streams[i], line, 0));
        if (whole > 0)
            run_whole_blocks(&self, line, whole * sizeof(element));
        if (whole < tile->width)
            run_cut_block(&self, line, whole);
    }
    for (size_t i = 0; i < tile->reduction_count; i++)
        end_reduction(tile, &tile->reductions[i]);
}
