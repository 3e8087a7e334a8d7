#include "ops/elementary/elementary.h"

#include "base/checked.h"
#include "base/tuning.h"
#include "pool/pool.h"

typedef struct elementary_call {
    rota_elementary_kernel *kernel;
    const rota_elements *elements;
} elementary_call;

size_t rota_elementary_tasks(size_t count) {
    return rota_div_up(count, ROTA_ELEMENTARY_TASK_ELEMENTS);
}

static void run_task(const void *context, size_t task, unsigned thread) {
    (void)thread;
    const elementary_call *call = context;
    size_t first = task * ROTA_ELEMENTARY_TASK_ELEMENTS;
    rota_elements part = *call->elements;
    part.x += first * part.x_step;
    part.y += first * part.y_step;
    part.out += first;
    part.count = rota_min(part.count - first, ROTA_ELEMENTARY_TASK_ELEMENTS);
    call->kernel(&part);
}

void rota_elementary_run(rota_elementary_kernel *kernel, const rota_elements *elements,
                         rota_pool *pool) {
    rota_pool_for(pool, rota_elementary_tasks(elements->count), run_task,
                  &(elementary_call){kernel, elements}, NULL);
}
