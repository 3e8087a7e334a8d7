#define VECTORS_AVX512
#include "ops/attention/panel_template.h"

const rota_attention_kernels rota_attention_avx512 = {LINE, attend_panel, &rota_streaming_avx2};
