/* A program's machine code. It is either an image, laid out by the exporter from XLA's objects, or
 * a shared library from a C compiler. */
#ifndef ROTA_PROGRAM_CODE_H
#define ROTA_PROGRAM_CODE_H

#include "base/memory.h"
#include "program/file.h"

typedef void rota_function(void);

typedef struct rota_code {
    size_t size;
    rota_pages image;
    void *library;
    int library_fd;    /* with `library`, unless that came with the file */
    rota_bytes object; /* the library as it is stored */
    rota_bytes source; /* of the same kernels, if they are portable */
} rota_code;

typedef struct rota_symbol {
    rota_function *address;
    const char *outside;  /* as in rota_step */
    bool is_opaque;       /* written by hand: it may fail, and take any time */
    bool takes_unaligned; /* its operands need only the alignment of their elements */
} rota_symbol;

void rota_code_unload(rota_code *code);

/* library.c */
rota_status rota_library_open(rota_code *code, rota_bytes object, rota_error *error);
rota_function *rota_library_function(const rota_code *code, const char *name);
void rota_library_close(rota_code *code);

/* plan.c: how a loop inside a kernel asks whether to go on. It is fmod, except that it gives 0 for
 * a NaN in a step that "polls", once the call must stop. XLA's kernels can call only libm. */
double rota_poll_stop(double x, double y);

/* imports.c: a function that an image may call, or null. */
rota_function *rota_import(const char *name);

#endif
