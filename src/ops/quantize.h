/* Rounds weights to a smaller format, and widens them again. Export and the replacing of parameters
 * share this, so the same weights give the same bytes on any machine. */
#ifndef ROTA_OPS_QUANTIZE_H
#define ROTA_OPS_QUANTIZE_H

#include <rota/tensor.h>

/* The stored form is the values, in the tensor's order, and then the scales, from a multiple of
 * ROTA_ALIGNMENT. A weight is its value times its block's scale. */
typedef struct rota_quantization {
    unsigned bits;               /* 4 or 8 for integers; 16 for bf16 */
    rota_dtype dtype;            /* of the weights as they are given */
    size_t outer, length, inner; /* the elements before the blocks' axis, along it, and after it */
    size_t block;
    size_t values_size, scales_offset, size;
    bool has_scales; /* bf16 has none, and nor have weights that are given as i4 or u4 */
} rota_quantization;

/* `format` is "bf16", "int8" or "int4". Refuses a type or a block that does not suit it. */
rota_status rota_quantization_init(rota_quantization *quantization, const char *format,
                                   rota_type type, size_t axis, size_t block, rota_error *error);

/* `stored` starts as zeros. Fails if a weight that is to become an integer is not finite. */
rota_status rota_quantize(const rota_quantization *quantization, const void *weights, char *stored,
                          rota_error *error);
void rota_dequantize(const rota_quantization *quantization, const char *stored, void *weights);

/* Whether rota_dequantize would give those weights. Only for a form that has scales. */
bool rota_dequantizes_to(const rota_quantization *quantization, const char *stored,
                         const void *weights);

#endif
