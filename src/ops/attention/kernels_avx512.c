#define VECTORS_AVX512
#include "ops/attention/panel_template.h"

const rota_attention_kernels rota_attention_avx512 = {LINE, attend_panel, rota_attend_few_avx2,
                                                      rota_widen_tile_avx2, true};
