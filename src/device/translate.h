/* A program as a device takes it: the script of its plans, and the layout of device memory. */
#ifndef ROTA_DEVICE_TRANSLATE_H
#define ROTA_DEVICE_TRANSLATE_H

#include "resident/layout.h"

#include "device/script.h"

#define ROTA_MAX_SCRIPT_WORDS (1 << 22)
#define ROTA_MAX_DEVICE_KERNELS 1024

typedef struct translation {
    /* Memory begins with the setup, the state, the members, the constants and the parameters.
     * Then come these bytes. */
    rota_device_setup setup;
    size_t constants, params, tables;
    char *bytes;
    size_t size;

    const char *kernels[ROTA_MAX_DEVICE_KERNELS]; /* by number; the program owns the names */
    size_t kernel_count;
    uint64_t most_workgroups; /* in a step */
    bool needs_one_node;      /* it has state or members, which a device's nodes do not share */
} translation;

/* The caller frees `bytes`, also after a failure. Fails with ROTA_UNSUPPORTED for what only
 * the CPU has, or with ROTA_LIMIT or ROTA_NO_MEMORY. */
rota_status translate(const rota_program *program, translation *result, rota_error *error);

#endif
