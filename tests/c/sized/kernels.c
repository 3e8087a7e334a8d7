/* A module with sessions and sizes, whose state is a running total. */
#include <rota/kernel.h>

/* Adds each row's numbers to its total, and reports that, the variant's rows and its length. */
const char *add(const rota_kernel_frame *frame) {
    const int32_t *sizes = frame->args[0].data;
    const int32_t *x = frame->args[1].data;
    int32_t *totals = frame->args[2].data;
    int32_t *reports = frame->args[3].data;
    size_t rows = frame->args[2].size / sizeof *totals;
    size_t length = frame->args[1].size / sizeof *x / rows;
    for (size_t row = 0; row < rows; row++) {
        for (int32_t i = 0; i < sizes[row]; i++)
            totals[row] += x[row * length + (size_t)i];
        if (totals[row] < 0)
            return "overdrawn";
        reports[3 * row] = totals[row];
        reports[3 * row + 1] = (int32_t)rows;
        reports[3 * row + 2] = (int32_t)length;
    }
    return NULL;
}

/* Takes 20 off the total at each step. */
const char *spend(const rota_kernel_frame *frame) {
    size_t row = frame->workgroup->x;
    int32_t *total = (int32_t *)frame->args[0].data + row;
    int32_t *left = (int32_t *)frame->args[1].data + row;
    ((int32_t *)frame->args[2].data)[row] = *total -= 20;
    ((uint8_t *)frame->args[3].data)[row] = --*left == 0;
    return *total < 0 ? "overdrawn" : NULL;
}
