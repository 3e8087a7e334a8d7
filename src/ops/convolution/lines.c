#include "ops/convolution/lines.h"

#include "ops/convolution/ways.h"

enum {
    LINES_AT_ONCE = 8,
    FLOATS_AT_ONCE = 16 * 1024, /* of outputs, which allow more lines or fewer pixels */
};

/* Lists the taps of the stretches' first output. Returns how many there are. */
static size_t list_taps(const rota_window *windows, const rota_stretch *stretches,
                        rota_line_tap *taps) {
    size_t count = 1;
    taps[0] = (rota_line_tap){0};
    for (int axis = LAST; axis >= 0; axis--) {
        const rota_window *window = &windows[axis];
        const rota_stretch *stretch = &stretches[axis];
        /* Backwards, since the first block is the source of the others. */
        for (size_t i = stretch->taps; i-- > 0;) {
            size_t input = (stretch->input + i * window->tap_leap) * (size_t)window->input_step;
            ptrdiff_t weight =
                (ptrdiff_t)(stretch->tap + i * window->tap_gap) * window->kernel_step;
            for (size_t j = 0; j < count; j++)
                taps[i * count + j] =
                    (rota_line_tap){taps[j].input + input, taps[j].weight + weight};
        }
        count *= stretch->taps;
    }
    return count;
}

/* `line` comes with its input and output at the start of the image and of the plane. */
static void run_region(const rota_lines *self, const rota_stretch *stretches, rota_line line) {
    const rota_window *windows = self->windows;
    rota_line_tap taps[ROTA_MAX_LINE_TAPS];
    line.taps = taps;
    line.tap_count = list_taps(windows, stretches, taps);
    const size_t out_steps[] = {0, (size_t)windows[LAST].outputs * self->out_step, self->out_step};
    line.out += stretches[1].output * out_steps[1] + stretches[LAST].output * out_steps[LAST];
    /* The left and right edges are lines that run down. */
    const int along = stretches[LAST].outputs < 4 && stretches[1].outputs >= 4 ? 1 : LAST;
    const int across = 1 + LAST - along;
    line.pixels = stretches[along].outputs;
    line.input_step = windows[along].phase_leap * (size_t)windows[along].input_step;
    line.out_step = windows[along].phases * out_steps[along];
    for (size_t left = stretches[across].outputs;;) {
        self->run(self->context, &line);
        if (--left == 0)
            return;
        line.input += windows[across].phase_leap * (size_t)windows[across].input_step;
        line.out += windows[across].phases * out_steps[across];
    }
}

size_t rota_run_lines(const rota_lines *self, rota_span pixels) {
    const rota_window *windows = self->windows;
    const size_t width = (size_t)windows[LAST].outputs;
    const rota_pixel first = rota_pixel_at(windows, pixels.first);
    const size_t fitting = rota_max(FLOATS_AT_ONCE / self->channels, 256);
    rota_span down = {(size_t)first.at[1], 1};
    rota_span along = {(size_t)first.at[LAST], rota_min(pixels.count, fitting)};
    along.count = rota_min(along.count, width - along.first);
    if (along.count == width)
        down.count =
            rota_min(rota_min(pixels.count / width, rota_max(fitting / width, LINES_AT_ONCE)),
                     (size_t)windows[1].outputs - down.first);
    const rota_line plane = {.channels = self->channels,
                             .input = self->input + (size_t)first.image * self->image_step,
                             .weights = self->weights,
                             .out = self->out + (pixels.first - down.first * width - along.first) *
                                                    self->out_step};
    rota_stretch stretches[ROTA_CONVOLUTION_AXES] = {0};
    rota_next_stretch(&windows[0], (rota_span){(size_t)first.at[0], 1}, &stretches[0]);
    while (rota_next_stretch(&windows[1], down, &stretches[1]))
        for (stretches[LAST].outputs = 0;
             rota_next_stretch(&windows[LAST], along, &stretches[LAST]);)
            run_region(self, stretches, plane);
    return down.count * along.count;
}
