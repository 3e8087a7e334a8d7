/* The passes of sums, norms and dots of rows, as plain loops. They spend less time on an element
 * than the instructions would, and far less on the start of a line. Only for f32. */
#include "ops/fusion/slots_template.h"

#define PANEL (ROTA_PARTIAL_BYTES / sizeof(element))

/* Reads a tile's instructions, one after the other. */
typedef struct matcher {
    const tile_slots *slots;
    const rota_instruction *now;
} matcher;

/* If the next instruction is that, on one of those streams, takes it and returns the stream. */
static __attribute__((noinline)) const rota_stream *match(matcher *self, rota_opcode opcode,
                                                          uint32_t streams) {
    const size_t index = self->now->a;
    if (self->now->opcode != opcode || index >= ROTA_MAX_STREAMS || !(streams >> index & 1) ||
        self->slots->tile->streams[index].dtype != ELEMENT_TYPE)
        return NULL;
    self->now++;
    return &self->slots->tile->streams[index];
}

static bool match_opcode(matcher *self, rota_opcode opcode) {
    const bool is_next = self->now->opcode == opcode;
    self->now += is_next;
    return is_next;
}

INLINE const float *line_of(const rota_stream *stream, size_t line) {
    return (const float *)(stream->data + line * stream->line_step);
}

/* Sums */

/* With c for a number in each line. */
typedef enum sum_kind {
    SUM_OF_X,
    SUM_OF_SQUARES,     /* of x - c */
    SUM_OF_BOTH,        /* x, and then its squares */
    SUM_OF_DIFFERENCES, /* the squares of x - y */
    SUM_OF_DISTANCES,   /* the magnitudes of x - y */
    SUM_OF_PRODUCTS,    /* of x and y */
} sum_kind;

typedef struct sum_pass {
    const rota_stream *x, *y, *centre;
} sum_pass;

typedef struct lane_sums {
    vector first[PARTIAL_VECTORS], second[PARTIAL_VECTORS];
} lane_sums;

INLINE void add_panel(lane_sums *sums, sum_kind kind, const float *x, const float *y, vector centre,
                      size_t count) {
    EVERY(j, PARTIAL_VECTORS) {
        const size_t lanes = lanes_before(count, j * LANES);
        const size_t at = lanes > 0 ? j * LANES : 0;
        vector term = load_floats(x + at, lanes);
        if (kind == SUM_OF_SQUARES)
            term -= centre;
        if (kind == SUM_OF_SQUARES && count < PANEL)
            term = choose(first_lanes(lanes), term, all(0));
        if (kind == SUM_OF_DIFFERENCES || kind == SUM_OF_DISTANCES)
            term -= load_floats(y + at, lanes);
        if (kind == SUM_OF_X || kind == SUM_OF_BOTH)
            sums->first[j] += term;
        else if (kind == SUM_OF_DISTANCES)
            sums->first[j] += absolute(term);
        else if (kind == SUM_OF_PRODUCTS)
            sums->first[j] = multiply_add(term, load_floats(y + at, lanes), sums->first[j]);
        else
            sums->first[j] = multiply_add(term, term, sums->first[j]);
        if (kind == SUM_OF_BOTH)
            sums->second[j] = multiply_add(term, term, sums->second[j]);
    }
}

/* Each block is summed apart, so that the running sums are as short as the instructions' are. */
INLINE void sum_lines(const rota_fusion_tile *tile, sum_pass pass, sum_kind kind) {
    const size_t width = tile->width;
    vector *first = tile->reductions[0].partials;
    vector *second = tile->reductions[kind == SUM_OF_BOTH].partials;
    for (size_t line = 0, lines = tile->lines; line < lines; line++) {
        const float *x = line_of(pass.x, line);
        const float *y = kind >= SUM_OF_DIFFERENCES ? line_of(pass.y, line) : x;
        const vector centre = all(kind == SUM_OF_SQUARES ? *line_of(pass.centre, line) : 0);
        lane_sums sums = {0};
        size_t at = width / BLOCK * BLOCK;
        for (; at + PANEL <= width; at += PANEL)
            add_panel(&sums, kind, x + at, y + at, centre, PANEL);
        if (at < width)
            add_panel(&sums, kind, x + at, y + at, centre, width - at);
        for (at = 0; at + BLOCK <= width; at += BLOCK) {
            lane_sums block = {0};
            EVERY(i, BLOCK / PANEL)
            add_panel(&block, kind, x + at + i * PANEL, y + at + i * PANEL, centre, PANEL);
            EVERY(j, PARTIAL_VECTORS) sums.first[j] += block.first[j];
            EVERY(j, PARTIAL_VECTORS) sums.second[j] += block.second[j];
        }
        EVERY(j, PARTIAL_VECTORS) first[line * PARTIAL_VECTORS + j] = sums.first[j];
        if (kind == SUM_OF_BOTH)
            EVERY(j, PARTIAL_VECTORS) second[line * PARTIAL_VECTORS + j] = sums.second[j];
    }
}

/* These return false if the instructions are not of their kind. */
static bool run_sum_pass(const tile_slots *slots) {
    static const float zero = 0;
    const rota_stream no_centre = {(uintptr_t)&zero};
    const rota_fusion_tile *tile = slots->tile;
    matcher code = {slots, tile->code};
    sum_pass pass = {match(&code, ROTA_OP_LOAD, slots->in_place)};
    const bool sums_x = match_opcode(&code, ROTA_OP_REDUCE_SUM);
    if (!sums_x && !(pass.centre = match(&code, ROTA_OP_SUBTRACT, slots->repeated)))
        pass.y = match(&code, ROTA_OP_SUBTRACT, slots->in_place);
    const bool squares = match_opcode(&code, ROTA_OP_SQUARE);
    const bool is_distance = !squares && pass.y && match_opcode(&code, ROTA_OP_ABS);
    if (!squares && !is_distance && (pass.centre || pass.y))
        return false;
    if (!squares && !sums_x && !is_distance)
        pass.y = match(&code, ROTA_OP_MULTIPLY, slots->in_place);
    if (!pass.x || !tile->reduces_along_lines ||
        ((squares || !sums_x) && !match_opcode(&code, ROTA_OP_REDUCE_SUM)) ||
        !match_opcode(&code, ROTA_OP_END))
        return false;
    pass.centre = pass.centre ? pass.centre : &no_centre;
    if (sums_x && squares)
        sum_lines(tile, pass, SUM_OF_BOTH);
    else if (is_distance)
        sum_lines(tile, pass, SUM_OF_DISTANCES);
    else if (pass.y && squares)
        sum_lines(tile, pass, SUM_OF_DIFFERENCES);
    else if (pass.y)
        sum_lines(tile, pass, SUM_OF_PRODUCTS);
    else if (squares)
        sum_lines(tile, pass, SUM_OF_SQUARES);
    else
        sum_lines(tile, pass, SUM_OF_X);
    return true;
}

/* Scaling */

/* With c and r for numbers in each line. */
typedef enum scale_kind {
    SCALE_IN_TURN,  /* (x - c) * r * gain + bias */
    SCALE_DIVIDING, /* (x - c) / r * gain + bias */
    SCALE_AT_ONCE,  /* (x - c) * (r * gain) + bias */
} scale_kind;

typedef struct scale_pass {
    const rota_stream *x, *out;
    const rota_stream *centre, *factor, *gain, *bias; /* or null */
} scale_pass;

typedef struct scale_line {
    const float *x, *gain, *bias;
    float *out;
    vector centre, factor;
} scale_line;

INLINE void scale_vector(const scale_line *line, scale_kind kind, size_t at, size_t lanes) {
    vector x = load_floats(line->x + at, lanes) - line->centre;
    vector gain = all(1);
    vector bias = all(-0.0F);
    if (line->gain)
        gain = load_floats(line->gain + at, lanes);
    if (line->bias)
        bias = load_floats(line->bias + at, lanes);
    if (kind == SCALE_AT_ONCE)
        gain *= line->factor;
    else if (kind == SCALE_IN_TURN)
        x *= line->factor;
    else
        x /= line->factor;
    store_floats(line->out + at, multiply_add(x, gain, bias), lanes);
}

INLINE void scale_lines(const rota_fusion_tile *tile, scale_pass pass, scale_kind kind) {
    const size_t width = tile->width;
    for (size_t i = 0, lines = tile->lines; i < lines; i++) {
        const scale_line line = {line_of(pass.x, i),
                                 pass.gain ? line_of(pass.gain, i) : NULL,
                                 pass.bias ? line_of(pass.bias, i) : NULL,
                                 (float *)line_of(pass.out, i),
                                 all(pass.centre ? *line_of(pass.centre, i) : 0),
                                 all(pass.factor ? *line_of(pass.factor, i) : 1)};
        size_t at = 0;
        for (; at + LANES <= width; at += LANES)
            scale_vector(&line, kind, at, LANES);
        if (at < width)
            scale_vector(&line, kind, at, width % LANES);
    }
}

/* Takes "multiply_add a b", if `a` is that slot and `b` is read in place. */
static __attribute__((noinline)) const rota_stream *match_bias(matcher *self, size_t gain) {
    const rota_instruction *now = self->now;
    if (now->opcode != ROTA_OP_MULTIPLY_ADD || now->a != gain || now->b >= ROTA_MAX_STREAMS ||
        !(self->slots->in_place >> now->b & 1))
        return NULL;
    self->now++;
    return &self->slots->tile->streams[now->b];
}

/* As Flax has it: the factor times the gain, and then x times that. */
static bool match_at_once(matcher *code, scale_pass *pass) {
    const uint32_t vectors = code->slots->in_place;
    pass->gain = match(code, ROTA_OP_MULTIPLY, vectors);
    if (!pass->gain || (pass->x = match(code, ROTA_OP_MULTIPLY, vectors)))
        return pass->gain;
    const size_t temporary = code->now->a;
    if (temporary < ROTA_MAX_STREAMS || !match_opcode(code, ROTA_OP_STORE))
        return false;
    pass->x = match(code, ROTA_OP_LOAD, vectors);
    pass->centre = match(code, ROTA_OP_SUBTRACT, code->slots->repeated);
    return (pass->bias = match_bias(code, temporary));
}

static scale_kind match_in_turn(matcher *code, scale_pass *pass) {
    const uint32_t vectors = code->slots->in_place;
    const uint32_t numbers = code->slots->repeated;
    pass->x = match(code, ROTA_OP_LOAD, vectors);
    pass->centre = match(code, ROTA_OP_SUBTRACT, numbers);
    const rota_stream *divisor = match(code, ROTA_OP_DIVIDE, numbers);
    pass->factor = divisor ? divisor : match(code, ROTA_OP_MULTIPLY, numbers);
    const size_t gain = code->now->a;
    if (gain < ROTA_MAX_STREAMS && vectors >> gain & 1 && (pass->bias = match_bias(code, gain)))
        pass->gain = &code->slots->tile->streams[gain];
    else
        pass->gain = match(code, ROTA_OP_MULTIPLY, vectors);
    return divisor ? SCALE_DIVIDING : SCALE_IN_TURN;
}

static bool run_scale_pass(const tile_slots *slots) {
    matcher code = {slots, slots->tile->code};
    scale_pass pass = {.factor = match(&code, ROTA_OP_LOAD, slots->repeated)};
    if (pass.factor && !match_at_once(&code, &pass))
        return false;
    const scale_kind kind = pass.factor ? SCALE_AT_ONCE : match_in_turn(&code, &pass);
    pass.out = match(&code, ROTA_OP_STORE, slots->in_place);
    if (!pass.x || !pass.out || !match_opcode(&code, ROTA_OP_END))
        return false;
    if (kind == SCALE_AT_ONCE)
        scale_lines(slots->tile, pass, SCALE_AT_ONCE);
    else if (kind == SCALE_IN_TURN)
        scale_lines(slots->tile, pass, SCALE_IN_TURN);
    else
        scale_lines(slots->tile, pass, SCALE_DIVIDING);
    return true;
}

static __attribute__((noinline)) bool run_shortcut(const tile_slots *slots) {
    return slots->tile->reduction_count > 0 ? run_sum_pass(slots) : run_scale_pass(slots);
}
