#define VECTORS_NEON
#include "ops/attention/few_template.h"
#include "ops/attention/panel_template.h"

static const rota_streaming_kernels streaming = {attend_few, !IS_PORTABLE, widen, to_lines,
                                                 to_rows};
const rota_attention_kernels rota_attention_neon = {LINE, attend_panel, &streaming};
