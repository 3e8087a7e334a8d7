/* A program's state as a file: the container of a program file, whose manifest lists the state. In
 * the state's bytes, each tensor is at its buffer's offset; for a program with sessions, they are
 * the encoded table. Any thread. */
#ifndef ROTA_STORE_SNAPSHOT_H
#define ROTA_STORE_SNAPSHOT_H

#include "program/program.h"
#include "store/store.h"

#define SNAPSHOT_VERSION 1

/* The caller unmaps `*pages`, of which the file is the first `*size` bytes. */
rota_status pack_snapshot(const rota_program *program, rota_bytes state, rota_pages *pages,
                          size_t *size, rota_error *error);

/* Packs it, and then does as `store_write` does. */
rota_status write_snapshot(const store *disk, const char *folder, const char *name,
                           const rota_program *program, rota_bytes state, rota_error *error);

/* The state is the `data` of `*file`, which the caller closes. Fails with ROTA_INVALID for bytes
 * that are no snapshot of this program's state, or with ROTA_NO_MEMORY. */
rota_status open_snapshot(const rota_program *program, rota_bytes bytes, rota_file *file,
                          rota_error *error);

#endif
