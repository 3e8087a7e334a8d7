#define VECTORS_AVX512
#include "ops/elementary/template.h"

void rota_elementary_avx512(const rota_elements *elements) {
    run(elements);
}
