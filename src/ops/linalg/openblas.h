/* Opening OpenBLAS, and calling its Fortran functions. */
#ifndef ROTA_OPS_LINALG_OPENBLAS_H
#define ROTA_OPS_LINALG_OPENBLAS_H

#include <rota/base.h>

/* Finds a function such as "dgetrf_". The library then stays for the life of the process. */
rota_status rota_openblas_find(const char *name, void **function, rota_error *error);

/* OpenBLAS retries for ever when it cannot get a buffer. So under RLIMIT_DATA, get one first, and
 * let callers take turns with it. Call this before any other function here. */
rota_status rota_openblas_reserve(rota_error *error);

/* Null arguments are left out, so that one list serves a real routine and its complex counterpart.
 * Every text must be one letter. */
#define rota_openblas_call(function, ...)                                                          \
    rota_openblas_call_list(function, (const void *const[]){__VA_ARGS__},                          \
                            sizeof((const void *const[]){__VA_ARGS__}) / sizeof(void *))

void rota_openblas_call_list(void *function, const void *const *arguments, size_t count);

#endif
