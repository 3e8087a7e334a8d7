/* The "windows" key of convolution and pooling steps. */
#ifndef ROTA_PROGRAM_STEP_WINDOWS_H
#define ROTA_PROGRAM_STEP_WINDOWS_H

#include "ops/convolution/window.h"
#include "program/step.h"

/* Fills in the last of `windows`. The list must have one for each of `axes`. */
rota_status rota_load_windows(rota_loader *loader, json_t *list, size_t axes,
                              rota_window windows[ROTA_CONVOLUTION_AXES]);

#endif
