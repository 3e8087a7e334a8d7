/* A program's state as a file: the container of a program file, whose manifest lists the state. */
#ifndef ROTA_SERVER_SNAPSHOT_H
#define ROTA_SERVER_SNAPSHOT_H

#include "program/program.h"

#include <rota/resident.h>

#define SNAPSHOT_VERSION 1

/* The caller unmaps `*pages`, of which the file is the first `*size` bytes. */
rota_status take_snapshot(rota_resident *resident, const rota_program *program, rota_deadline until,
                          rota_pages *pages, size_t *size, rota_error *error);

/* The same from the state's bytes. */
rota_status pack_snapshot(const rota_program *program, const char *data, rota_pages *pages,
                          size_t *size, rota_error *error);

/* Fails with ROTA_INVALID for bytes that are no snapshot of this program's state. */
rota_status restore_snapshot(rota_resident *resident, const rota_program *program, rota_bytes bytes,
                             rota_deadline until, rota_error *error);

/* A tensor for each buffer, at its offset in `data`, or null. The caller frees them. */
rota_tensor *tensors_over(const rota_buffers *state, const char *data);

#endif
