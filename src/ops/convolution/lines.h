/* Goes through output pixels as lines of windows that meet the same taps, for the operations that
 * mix no channels. */
#ifndef ROTA_OPS_CONVOLUTION_LINES_H
#define ROTA_OPS_CONVOLUTION_LINES_H

#include "ops/convolution/kernels.h"
#include "ops/convolution/window.h"

/* So that a sum is one chain. */
#define ROTA_MAX_LINE_TAPS 384

/* Steps count floats. */
typedef struct rota_lines {
    const rota_window *windows; /* with at most ROTA_MAX_LINE_TAPS in all */
    size_t channels;
    const float *input;
    size_t image_step;
    const float *weights; /* at the first tap; or null */
    float *out;
    size_t out_step;
    void (*run)(const void *context, const rota_line *line);
    const void *context;
} rota_lines;

/* Runs the first of those pixels, as many as suit the cache, and returns how many that was. */
size_t rota_run_lines(const rota_lines *lines, rota_span pixels);

#endif
