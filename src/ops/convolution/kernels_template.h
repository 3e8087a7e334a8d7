/* An instruction set's file defines KERNELS, the name of its table, and includes this. */
#include "ops/convolution/chain_template.h"
#include "ops/convolution/line_template.h"
#include "ops/convolution/narrow_template.h"
#include "ops/convolution/winograd_template.h"

const rota_convolution_kernels KERNELS = {
    .lanes = FLOAT_LANES,
    .width = STRIP_COLUMNS > ROTA_PANEL_FLOATS ? STRIP_COLUMNS : ROTA_PANEL_FLOATS,
    .multiply = multiply,
    .multiply_narrow = multiply_narrow,
    .end = end,
    .transform_inputs = transform_inputs,
    .transform_weights = transform_weights,
    .transform_outputs = transform_outputs,
    .pool = pool,
    .weigh = weigh,
};
