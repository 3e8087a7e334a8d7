/* A reader's insides. */
#ifndef ROTA_SHOW_READER_H
#define ROTA_SHOW_READER_H

#include "program/program.h"
#include "show/region.h"

/* Nothing changes after the opening. Every size and offset is from a private copy, and checked. */
struct rota_show {
    int fd;
    rota_show_table *region; /* read-only */
    rota_show_shape shape;
    rota_buffers outputs;
    rota_arena arena;
};

#endif
