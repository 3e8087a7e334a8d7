#define VECTORS_AVX2
#define FEW_KERNEL void rota_attend_few_avx2
#define WIDEN_KERNEL void rota_widen_tile_avx2
#define FEW_WIDENS true
#include "ops/attention/few_template.h"
#include "ops/attention/panel_template.h"

const rota_attention_kernels rota_attention_avx2 = {LINE, attend_panel, rota_attend_few_avx2,
                                                    rota_widen_tile_avx2, FEW_WIDENS};
