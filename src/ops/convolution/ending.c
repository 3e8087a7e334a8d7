/* What follows a convolution's sums. */
#include "ops/convolution/ways.h"

#include <math.h>

enum {
    PIXELS_AT_ONCE = 64
};

const rota_ending *rota_find_ending(const rota_convolution *self, const rota_convolution_data *data,
                                    size_t group, size_t column, rota_ending *ending) {
    size_t feature = group * self->features + column;
    *ending = (rota_ending){
        .mean = data->mean ? data->mean + feature : NULL,
        .scale = data->scale ? data->scale + feature : NULL,
        .bias = data->bias ? data->bias + feature : NULL,
        .add_step = self->add_step,
        .relu = self->relu,
        .ceiling = self->ceiling > 0 ? self->ceiling : INFINITY,
    };
    if (self->add.strides)
        ending->add =
            (const float *)data->product.add + group * (size_t)self->add.strides[0] + column;
    return self->is_normalized || self->relu || self->ceiling > 0 || ending->add ? ending : NULL;
}

static void end_listed(const rota_convolution *self, const rota_convolution_data *data,
                       const size_t *pixels, size_t count) {
    bool runs_on = (size_t)self->out.strides[0] == self->features &&
                   (!self->add.strides || (size_t)self->add.strides[0] == self->features);
    size_t together = runs_on ? self->groups : 1;
    for (size_t group = 0; group < self->groups; group += together) {
        rota_ending ending;
        rota_outputs out = {outputs_at(self, data, group, 0), self->out_step, pixels, count,
                            together * self->features};
        if (rota_find_ending(self, data, group, 0, &ending))
            self->kernels->end(&out, &ending);
    }
}

void rota_end_pixels(const rota_convolution *self, const rota_convolution_data *data,
                     rota_span span) {
    rota_ending ending;
    if (!rota_find_ending(self, data, 0, 0, &ending))
        return;
    live_pixels live = {data->product.live, span.first + span.count};
    size_t pixels[PIXELS_AT_ONCE];
    for (size_t pixel = span.first; pixel < live.end;) {
        size_t count = 0;
        for (; pixel < live.end && count < PIXELS_AT_ONCE; pixel++)
            if (is_live_pixel(&live, pixel))
                pixels[count++] = pixel;
        end_listed(self, data, pixels, count);
    }
}

/* A bit for each of the panel's columns in which that tap has a weight that is not finite. */
static unsigned spoiled_columns(const rota_convolution *self, const float *panel, size_t tap) {
    unsigned columns = 0;
    for (size_t channel = 0; channel < self->channels; channel++) {
        size_t row = panel_row(self, tap, channel - channel % self->depth) + channel % self->depth;
        for (size_t i = 0; i < self->panel; i++)
            columns |= (unsigned)!isfinite(panel[row * self->panel + i]) << i;
    }
    return columns;
}

static void spoil_tap(const rota_convolution *self, const rota_live *live, size_t tap, float *out,
                      unsigned columns) {
    int64_t at[ROTA_CONVOLUTION_AXES];
    for (int axis = LAST; axis >= 0; tap /= (size_t)self->windows[axis--].taps)
        at[axis] = (int64_t)tap % self->windows[axis].taps;
    live_pixels all = {live, self->pixels};
    rota_pixel pixel = {0};
    for (size_t index = 0; index < self->pixels; index++, rota_next_pixel(self->windows, &pixel)) {
        bool is_skipped = false;
        for (int axis = 0; axis < ROTA_CONVOLUTION_AXES; axis++)
            is_skipped |= rota_window_input(&self->windows[axis], pixel.at[axis], at[axis]) < 0;
        for (size_t i = 0; is_skipped && columns >> i && is_live_pixel(&all, index); i++)
            if (columns >> i & 1)
                out[index * self->out_step + i] = NAN;
    }
}

void rota_spoil_outputs(const rota_convolution *self, const rota_convolution_data *data) {
    for (int axis = 0; axis < ROTA_CONVOLUTION_AXES; axis++)
        if (self->windows[axis].input_dilation > 1)
            return; /* JAX skips them too */
    for (size_t group = 0; group < self->groups; group++)
        for (size_t column = 0; column < self->features; column += self->panel)
            for (size_t tap = 0; tap < self->taps; tap++) {
                const float *panel = panels_at(self, data->product.b, group, column);
                unsigned columns = spoiled_columns(self, panel, tap);
                if (columns)
                    spoil_tap(self, data->product.live, tap, outputs_at(self, data, group, column),
                              columns);
            }
}

size_t rota_live_images(const rota_convolution *self, const rota_convolution_data *data) {
    const rota_live *live = data->product.live;
    size_t images = (size_t)self->out.type.dims[1];
    if (!live)
        return images;
    size_t each = self->pixels / images;
    images = rota_div_up(rota_live_end(live, live->longest, ROTA_OVER_ROWS, self->pixels), each);
    for (size_t group = 0; group < self->groups; group++) {
        rota_padded_rows out = {(char *)outputs_at(self, data, group, 0),
                                self->out_step * sizeof(float), self->features * sizeof(float)};
        rota_clear_padding(live, NULL, out,
                           (rota_span){images * each, self->pixels - images * each});
    }
    return images;
}
