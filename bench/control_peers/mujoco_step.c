/* One mj_step from a given state. The last two inputs are the mjModel and the mjData. */
#include "peer.h"

#include <mujoco/mujoco.h>

void peer_call(const double **inputs, double **outputs) {
    const mjModel *model = (const mjModel *)inputs[4];
    mjData *data = (mjData *)inputs[5];
    mju_copy(data->qpos, inputs[0], (int)model->nq);
    mju_copy(data->qvel, inputs[1], (int)model->nv);
    mju_copy(data->ctrl, inputs[2], (int)model->nu);
    mju_copy(data->qacc_warmstart, inputs[3], (int)model->nv);
    mj_step(model, data);
    mju_copy(outputs[0], data->qpos, (int)model->nq);
    mju_copy(outputs[1], data->qvel, (int)model->nv);
}
