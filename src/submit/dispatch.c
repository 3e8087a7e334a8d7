/* A submitted dispatch. */
#include "base/error.h"
#include "pool/pool.h"
#include "submit/work.h"

#include <string.h>

typedef struct dispatch {
    rota_work work;
    rota_kernel *kernel;
    rota_dim3 grid;
    size_t arg_count;
    rota_kernel_arg args[];
} dispatch;

static rota_status run(rota_work *work, rota_error *error) {
    const dispatch *self = (dispatch *)work;
    return rota_pool_dispatch(work->pool, self->kernel, self->grid, self->args, self->arg_count,
                              error);
}

rota_status rota_submit_dispatch(rota_pool *pool, rota_kernel *kernel, rota_dim3 grid,
                                 const rota_kernel_arg *args, size_t arg_count,
                                 const rota_submit_options *given, rota_error *error) {
    static const rota_work_kind kind = {sizeof(dispatch), run};
    ROTA_TRY(rota_check_dispatch(kernel, grid, arg_count, error));
    if (arg_count > 0 && !args)
        return rota_fail(error, ROTA_INVALID, "the arguments are null");
    rota_submit_options options;
    ROTA_TRY(rota_read_submit_options(given, &options, error));
    rota_work *work;
    ROTA_TRY(rota_work_create(&kind, arg_count * sizeof *args, pool, &options, &work, error));
    dispatch *self = (dispatch *)work;
    self->kernel = kernel;
    self->grid = grid;
    self->arg_count = arg_count;
    if (arg_count > 0)
        memcpy(self->args, args, arg_count * sizeof *args);
    rota_work_start(work, &options);
    return ROTA_OK;
}
