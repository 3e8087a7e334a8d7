#define VECTORS_AVX2
#include "ops/attention/few_template.h"
#include "ops/attention/panel_template.h"

const rota_streaming_kernels rota_streaming_avx2 = {attend_few, !IS_PORTABLE, widen, to_lines,
                                                    to_rows};
const rota_attention_kernels rota_attention_avx2 = {LINE, attend_panel, &rota_streaming_avx2};
