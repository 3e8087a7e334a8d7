#include "ops/sums.h"

void rota_totals_add(const rota_totals *self, bool is_first) {
    double *sum = self->sums;
    for (size_t row = 0; row < self->rows; row++)
        for (size_t at = row * self->out_row, end = at + self->columns; at < end; at++, sum++) {
            double section =
                self->dtype == ROTA_F32 ? ((float *)self->out)[at] : ((double *)self->out)[at];
            *sum = is_first ? section : *sum + section;
        }
}

void rota_totals_store(const rota_totals *self) {
    const double *sum = self->sums;
    for (size_t row = 0; row < self->rows; row++)
        for (size_t at = row * self->out_row, end = at + self->columns; at < end; at++, sum++)
            if (self->dtype == ROTA_F32)
                ((float *)self->out)[at] = (float)*sum;
            else
                ((double *)self->out)[at] = *sum;
}
