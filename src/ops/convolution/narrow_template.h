/* The kernel that multiplies for very few features. A vector holds neighbouring terms of one sum,
 * and each feature's weights are a row of their own. It follows chain_template.h. */

#define NARROW_SUMS 12

typedef float quarter __attribute__((vector_size(16)));

INLINE float total_of(floats x) {
    quarter parts[FLOAT_LANES / 4];
    memcpy(parts, &x, sizeof parts);
    quarter sum = parts[0];
    EACH(i, FLOAT_LANES / 4) if (i > 0) sum += parts[i];
    sum += (quarter){sum[2], sum[3], sum[0], sum[1]};
    return sum[0] + sum[1];
}

INLINE void add_lanes(floats *sums, const float *const *a, size_t at, const float *b, size_t b_row,
                      size_t lanes, size_t rows, size_t columns) {
    floats held[3];
    EACH(j, columns) held[j] = load_floats(b + j * b_row, lanes);
    EACH(i, rows) {
        const floats x = load_floats(a[i] + at, lanes);
        EACH(j, columns) ADD_PRODUCT(sums[i * columns + j], x, held[j]);
    }
}

static __attribute__((noinline)) void store_totals(const place *strip, const floats *sums,
                                                   size_t rows, size_t columns) {
    const rota_outputs out = strip->chain->out;
    const bool accumulates = strip->chain->accumulates;
    for (size_t row = strip->row; row < rota_min(strip->row + rows, out.count); row++) {
        float *to = out.data + out.pixels[row] * out.step + strip->column;
        for (size_t j = 0; j < columns; j++)
            to[j] = total_of(*sums++) + (accumulates ? to[j] : 0);
    }
}

/* Rows past the last repeat it. */
INLINE void narrow_strip(const place *strip, size_t rows, size_t columns) {
    const rota_chain *chain = strip->chain;
    const float *a[NARROW_SUMS];
    EACH(i, rows)
    a[i] = chain->a + chain->a_offsets[rota_min(strip->row + i, chain->out.count - 1)];
    floats sums[NARROW_SUMS];
    EACH(i, rows) EACH(j, columns) sums[i * columns + j] = splat(0);
    const size_t b_row = chain->b_panel;
    for (size_t index = 0; index < chain->term_runs; index++) {
        const rota_terms run = chain->terms[index];
        const float *b = chain->b + strip->column * b_row + run.b;
        size_t at = run.a;
        for (const size_t stop = at + run.count / FLOAT_LANES * FLOAT_LANES; at != stop;
             at += FLOAT_LANES, b += FLOAT_LANES)
            add_lanes(sums, a, at, b, b_row, FLOAT_LANES, rows, columns);
        if (run.count % FLOAT_LANES)
            add_lanes(sums, a, at, b, b_row, run.count % FLOAT_LANES, rows, columns);
    }
    floats spilled[NARROW_SUMS];
    EACH(i, rows) EACH(j, columns) spilled[i * columns + j] = sums[i * columns + j];
    store_totals(strip, spilled, rows, columns);
}

static void multiply_narrow(rota_chain *chain) {
    const size_t columns = chain->out.columns;
    for (place strip = {chain}; strip.row < chain->out.count; strip.row += columns == 1 ? 8 : 4) {
        if (columns == 1)
            narrow_strip(&strip, 8, 1);
        else if (columns == 3)
            narrow_strip(&strip, 4, 3);
        else
            for (strip.column = 0; strip.column < columns; strip.column += 2)
                narrow_strip(&strip, 4, 2);
    }
    if (chain->ending)
        end(&chain->out, chain->ending);
}
