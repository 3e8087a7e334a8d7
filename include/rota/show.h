/* A show region: the latest whole frame of a program, in shared memory. One process writes it, and
 * any number read it with no lock and no tearing. Neither side ever waits for the other.
 *
 * A server in a fleet keeps one for each program that can be placed, at STATE_DIR/show/NAME. */
#ifndef ROTA_SHOW_H
#define ROTA_SHOW_H

#include "base.h"
#include "program.h"
#include "tensor.h"

ROTA_BEGIN_DECLS

typedef struct rota_show rota_show;

/* What is known of a frame. Machines are given by number. */
typedef struct rota_frame_info {
    size_t size;       /* set it to sizeof(rota_frame_info) */
    uint64_t sequence; /* 1 for the first frame that this region showed, and then one more each */
    uint64_t epoch;    /* of the plan that it was made under; 0 if local or alone */
    uint64_t number;   /* it only rises within an epoch */
    uint64_t wait_ns;  /* from the coming of its first part to that of its last */
    uint64_t shown_at; /* as by `rota_now` */
    rota_place mode;
    bool is_alone; /* this machine is cut off from its fleet, so the frame is provisional */
    uint8_t owner; /* or the pinned machine; this one if local or alone; 255 if it has no number */
    uint8_t part_count;
    uint8_t renderers[ROTA_MAX_PARTS];
} rota_frame_info;

/* Maps the region at `path`, to read it. The caller owns `*show`. Any thread.
 * Fails with ROTA_NOT_FOUND, ROTA_SYSTEM, ROTA_INVALID, ROTA_UNSUPPORTED or ROTA_NO_MEMORY. */
ROTA_API rota_status rota_show_open(const char *path, rota_show **show, rota_error *error);

/* No other call on it may be under way. Null is ignored. */
ROTA_API void rota_show_close(rota_show *show);

/* The tensors of a whole frame. A port lives as long as the show; null past the last. */
ROTA_API size_t rota_show_output_count(const rota_show *show);
ROTA_API const rota_port *rota_show_output(const rota_show *show, size_t index);

/* Copies out the latest frame, once there is one whose sequence is above `after`.
 *
 * The caller owns the tensors. With a `count` of 0 it gives only `info`, which may be null too.
 * A copy that the writer overtakes is made again, so after a failure the tensors hold no frame.
 * Any thread. Does not allocate, and makes no system call if the frame is there. Fails with
 * ROTA_INVALID, with ROTA_EXPIRED at `until`, or with ROTA_CLOSED if there is no such frame and the
 * writer has gone: open the path again then. */
ROTA_API rota_status rota_show_read(rota_show *show, uint64_t after, rota_deadline until,
                                    const rota_tensor *outputs, size_t count, rota_frame_info *info,
                                    rota_error *error);

ROTA_END_DECLS

#endif
