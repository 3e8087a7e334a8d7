/* Sines, arc tangents and powers, against libm's in f64. */
#include "../random.h"
#include "check_products.h"

#include "ops/elementary/elementary.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    COUNT = 4500, /* more than one task, and no whole number of blocks */
};

static const float specials[] = {0,        -0.0F,     1,   -1,      2,       0.5F, -3,   1e-30F,
                                 INFINITY, -INFINITY, NAN, FLT_MAX, 0x1p21F, 3e9F, 1e30F};
#define SPECIALS (sizeof specials / sizeof *specials)

static float any_float(int least_exponent, int exponents) {
    float magnitude = ldexpf(1 + (float)random_below(1 << 23) * 0x1p-23F,
                             least_exponent + (int)random_below((size_t)exponents));
    return random_below(2) ? magnitude : -magnitude;
}

static void fill(rota_elementary_function function, float *x, float *y) {
    for (size_t i = 0; i < COUNT; i++) {
        x[i] = any_float(-12, 34);
        y[i] = function == ROTA_POW ? any_float(-6, 11) : any_float(-12, 34);
        if (function == ROTA_POW && i % 8)
            x[i] = fabsf(x[i]);
        if (function < ROTA_ATAN2 && i % 4 == 0) /* where nearly everything cancels */
            x[i] = (float)((double)random_below(1000000) * M_PI_2);
    }
    for (size_t i = 0; i < SPECIALS * SPECIALS; i++) {
        x[i] = specials[i % SPECIALS];
        y[i] = specials[i / SPECIALS];
    }
}

static double exactly(rota_elementary_function function, double x, double y) {
    if (function >= ROTA_ATAN2)
        return function == ROTA_POW ? pow(x, y) : atan2(x, y);
    return function == ROTA_SIN ? sin(x) : function == ROTA_COS ? cos(x) : tan(x);
}

static bool is_near(float found, double exact, double places) {
    float rounded = (float)exact;
    if (!isfinite(rounded) || exact == 0)
        return isnan(exact) ? isnan(found) : found == rounded && signbit(found) == signbit(rounded);
    if (fabs(exact) < FLT_MIN) /* it may be flushed */
        return fabsf(found) <= FLT_MIN;
    return fabs(found - exact) <= places * ldexp(1, ilogb(exact) - 23);
}

static bool check(const rota_strip_kernels *kernels, const rota_elements *call, rota_pool *pool) {
    call->out[COUNT] = 7;
    rota_elementary_run(kernels->elementary, call, pool);
    for (size_t i = 0; i < COUNT; i++) {
        float x = call->x[i * call->x_step];
        float y = call->y[i * call->y_step];
        bool is_from_libm = call->function == ROTA_POW ? x <= 0 : !(fabsf(x) <= 0x1p21F);
        if (!is_near(call->out[i], exactly(call->function, x, y), is_from_libm ? 2 : 0.51)) {
            printf("function %d of %a and %a gives %a\n", call->function, x, y, call->out[i]);
            return false;
        }
    }
    return call->out[COUNT] == 7;
}

bool check_elementary(const rota_strip_kernels *kernels, rota_pool *const pools[3]) {
    static float x[COUNT];
    static float y[COUNT];
    static float out[COUNT + 1];
    bool is_right = true;
    for (rota_elementary_function each = 0; each < ROTA_ELEMENTARY_FUNCTIONS; each++) {
        fill(each, x, y);
        is_right &= check(kernels, &(rota_elements){each, x, y, out, COUNT, 1, 1}, pools[each % 3]);
    }
    return is_right &&
           check(kernels, &(rota_elements){ROTA_POW, x, &y[COUNT - 1], out, COUNT, 1, 0}, NULL) &&
           check(kernels, &(rota_elements){ROTA_ATAN2, &x[COUNT - 1], y, out, COUNT, 0, 1}, NULL);
}
