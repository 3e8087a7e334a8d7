/* The writing side of a show region. One thread at a time. */
#ifndef ROTA_SHOW_WRITER_H
#define ROTA_SHOW_WRITER_H

#include "program/program.h"

#include <rota/show.h>

typedef struct rota_show_writer rota_show_writer;

/* Makes a region for frames of these outputs, and links `path` to it in one step. The memory goes
 * with the last process that maps it, even after a kill. The caller owns `*writer`. */
rota_status rota_show_writer_create(const char *path, const rota_buffers *outputs,
                                    rota_show_writer **writer, rota_error *error);

/* Tells readers that it has closed, and removes the link if it is still ours. Null is ignored. */
void rota_show_writer_destroy(rota_show_writer *writer);

/* The buffer that is not on show. Fill it, with each output at its offset, and then commit. */
char *rota_show_writer_begin(rota_show_writer *writer);

/* Shows it. The `size`, `sequence` and `shown_at` of `info` are filled in here. */
void rota_show_writer_commit(rota_show_writer *writer, rota_frame_info info);

#endif
