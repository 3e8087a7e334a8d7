#define VECTORS_NEON
#define FEW_KERNEL static void attend_few
#define WIDEN_KERNEL static void widen
#define FEW_WIDENS true
#include "ops/attention/few_template.h"
#include "ops/attention/panel_template.h"

const rota_attention_kernels rota_attention_neon = {LINE, attend_panel, attend_few, widen,
                                                    FEW_WIDENS};
