/* The lines of the user's code that steps came from. */
#ifndef ROTA_PROGRAM_SOURCES_H
#define ROTA_PROGRAM_SOURCES_H

#include "program/loader.h"

/* A row of the program's table, with its names looked up. Any of them may be "". */
typedef struct rota_source {
    const char *file, *scope, *operation;
    const char *library; /* the file that the line led to, if the operation is a library's */
    uint32_t line, library_line;
} rota_source;

rota_source rota_source_at(const rota_program *program, uint32_t row);

/* `index` is below the step's `source_count`. The first is the likeliest. */
static inline rota_source rota_step_source(const rota_program *program, const rota_step *step,
                                           size_t index) {
    return rota_source_at(program, step->sources[index]);
}

/* A step lists one source for each of its lines, and then any others. This counts the former. */
size_t rota_step_line_count(const rota_program *program, const rota_step *step);

/* Such as "robot.py:12 in policy (flax/linen/linear.py:287)". */
typedef struct rota_source_words {
    char text[256];
} rota_source_words;

rota_source_words rota_source_text(rota_source source);

/* Reads the manifest's "sources", which may be null. */
rota_status rota_load_sources(rota_loader *loader, json_t *table);

/* Reads a step's "source", which may be null. */
rota_status rota_load_step_sources(rota_loader *loader, json_t *rows, rota_step *step);

#endif
