/* A convolution must give what its definition does. The numbers are small integers, so that any
 * order of sums is exact, and each array is no larger than it must be, for the sanitizers' sake. */
#include "check_padding.h"
#include "check_products.h"
#include "../random.h"

#include "base/tensor.h"
#include "ops/convolution.h"

#include <stdio.h>
#include <string.h>

typedef struct array {
    int64_t dims[6], strides[6];
    float *data;
} array;

enum {
    SMALL_ROUNDS = 300
};

static int64_t between(int64_t least, int64_t most) {
    return least + (int64_t)random_below((size_t)(most - least + 1));
}

/* The groups are either outermost, or next to the last axis. */
static rota_view fill(array *self, bool has_groups_inside) {
    rota_type type = {ROTA_F32, 6, self->dims};
    rota_dense_strides(type, self->strides);
    if (has_groups_inside) {
        for (int axis = 1; axis < 5; axis++)
            self->strides[axis] *= self->dims[0];
        self->strides[0] = self->dims[5];
    }
    size_t count = rota_type_count(type);
    self->data = malloc(count * sizeof(float) + (count == 0));
    for (size_t i = 0; i < count; i++)
        self->data[i] = (float)between(-3, 3);
    return (rota_view){type, self->strides};
}

static void unravel(const int64_t *dims, int rank, int64_t index, int64_t *at) {
    for (int axis = rank; axis-- > 0; index /= dims[axis])
        at[axis] = index % dims[axis];
}

static float element(const array *self, const int64_t at[6]) {
    int64_t offset = 0;
    for (int axis = 0; axis < 6; axis++)
        offset += at[axis] * self->strides[axis];
    return self->data[offset];
}

static float by_definition(const rota_window *windows, const array *input, const array *kernel,
                           const int64_t out[6]) {
    float sum = 0;
    for (int64_t tap = 0; tap < kernel->dims[1] * kernel->dims[2] * kernel->dims[3]; tap++) {
        int64_t q[6] = {out[0], 0, 0, 0, 0, out[5]};
        int64_t x[6] = {out[0], out[1]};
        unravel(kernel->dims + 1, 3, tap, q + 1);
        bool meets = true;
        for (int axis = 0; axis < 3; axis++) {
            rota_window window = windows[axis];
            int64_t dilated = out[2 + axis] * window.stride - window.padding +
                              q[1 + axis] * window.kernel_dilation;
            x[2 + axis] = dilated / window.input_dilation;
            meets = meets && dilated >= 0 && dilated % window.input_dilation == 0 &&
                    x[2 + axis] < input->dims[2 + axis];
            if (window.is_reversed)
                q[1 + axis] = kernel->dims[1 + axis] - 1 - q[1 + axis];
        }
        for (; meets && q[4] < kernel->dims[4]; x[5] = ++q[4])
            sum += element(input, x) * element(kernel, q);
    }
    return sum;
}

static void choose_padding(padding *self, const rota_convolution *convolution) {
    size_t pixels = convolution->pixels;
    for (size_t axes = random_below(3); axes > 0; axes--) {
        add_padded_axis(self, ROTA_OVER_ROWS, &pixels);
        self->live.count -= !rota_convolution_skips(convolution, self->axes[self->live.count - 1]);
    }
    choose_lengths(self);
}

static bool unpacks_exactly(const rota_convolution *convolution, const array *kernel) {
    size_t size = rota_type_size(convolution->kernel.type);
    char *again = memset(malloc(size + 1), 0x55, size);
    rota_matmul_unpack(&convolution->matmul, convolution->matmul.packed, again);
    bool is_same = memcmp(again, kernel->data, size) == 0;
    free(again);
    return is_same;
}

static bool check(const rota_strip_kernels *kernels, rota_pool *pool, int round) {
    static const int64_t kinds[][3] = {{1, 1, 1},  {1, 1, 1},  {70, 1, 1}, {5, 1, 1},  {2, 1, 3},
                                       {1, 3, 17}, {2, 16, 5}, {1, 50, 9}, {1, 13, 2}, {1, 0, 2}};
    const int64_t *kind = kinds[round % 10]; /* groups, channels, features */
    int64_t images = between(1, 2);
    array input = {{kind[0], images, 1, 1, 1, kind[1]}};
    array kernel = {{kind[0], 1, 1, 1, kind[1], kind[2]}};
    array out = {{kind[0], images, 1, 1, 1, kind[2]}};
    rota_convolution convolution = {.relu = random_below(2), .kernel_is_constant = random_below(2)};
    for (int axis = 0; axis < 3; axis++) {
        bool is_plain = random_below(2);
        int64_t longest = round % 40 == 0 && axis == 2 ? 2500 : 2 + 3 * axis;
        convolution.windows[axis] = (rota_window){
            is_plain ? 1 : between(1, 3), between(-1, 2), is_plain ? 1 : between(1, 3),
            is_plain ? 1 : between(1, 2), random_below(4) == 0};
        input.dims[2 + axis] = between(1, longest + 2);
        kernel.dims[1 + axis] = between(1, 5);
        out.dims[2 + axis] = between(1, longest);
    }
    if (round >= SMALL_ROUNDS) { /* sums of many chains, and of several sections */
        static const int64_t windows[][3] = {{1, 1, 13000}, {2, 20, 30}, {3, 13, 2}, {1, 35, 390}};
        for (int axis = 0; axis < 3; axis++) {
            int64_t taps = windows[round / 10 % 4][axis];
            kernel.dims[1 + axis] = axis == 2 && kind[0] * kind[1] > 5 ? taps / 15 + 1 : taps;
            input.dims[2 + axis] = kernel.dims[1 + axis] + 1;
            out.dims[2 + axis] = axis == 2 ? 3 : 1;
        }
    }
    array add = out;
    bool has_groups_inside = random_below(4) != 0;
    convolution.input = fill(&input, has_groups_inside);
    convolution.kernel = fill(&kernel, random_below(2));
    convolution.out = fill(&out, has_groups_inside);
    convolution.add = fill(&add, has_groups_inside);
    bool is_right = rota_convolution_prepare(&convolution, kernels, NULL) == ROTA_OK;

    char *packed = aligned(rota_matmul_packed_size(&convolution.matmul));
    char *shared = aligned(convolution.shared_workspace);
    char *workspace = aligned(convolution.workspace * rota_pool_threads(pool));
    if (is_right && convolution.matmul.b_is_packed)
        rota_matmul_pack(&convolution.matmul, kernel.data, packed);
    convolution.matmul.packed = packed;
    padding padded = {0};
    if (is_right && convolution.matmul.b_is_packed)
        is_right = unpacks_exactly(&convolution, &kernel);
    if (is_right && random_below(2))
        choose_padding(&padded, &convolution);
    if (is_right)
        rota_convolution_run(&convolution,
                             &(rota_matmul_data){input.data, kernel.data, add.data, out.data,
                                                 workspace,
                                                 padded.live.count ? &padded.live : NULL},
                             shared, pool);
    for (int64_t i = 0; is_right && i < (int64_t)rota_type_count(convolution.out.type); i++) {
        int64_t at[6];
        unravel(out.dims, 6, i, at);
        float expected =
            by_definition(convolution.windows, &input, &kernel, at) + element(&add, at);
        size_t pixel = (size_t)(i / out.dims[5]) % convolution.pixels;
        if (!is_live(&padded, (size_t[]){0, pixel, 0, 0}, ROTA_OVER_ROWS))
            expected = 0;
        is_right = element(&out, at) == (convolution.relu && expected < 0 ? 0 : expected);
    }
    if (!is_right)
        printf("%s is wrong in convolution %d\n", kernels->name, round);
    void *all[] = {input.data, kernel.data, out.data, add.data, packed, shared, workspace};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        free(all[i]);
    return is_right;
}

bool check_convolutions(const rota_strip_kernels *kernels, rota_pool *const pools[3]) {
    bool is_right = true;
    for (int round = 0; round < SMALL_ROUNDS + 80; round++)
        is_right &= check(kernels, pools[round % 3], round);
    return is_right;
}
