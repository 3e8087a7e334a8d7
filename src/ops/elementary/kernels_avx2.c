#define VECTORS_AVX2
#include "ops/elementary/template.h"

void rota_elementary_avx2(const rota_elements *elements) {
    run(elements);
}
