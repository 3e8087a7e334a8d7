/* The operands and options that each routine takes. */
#ifndef ROTA_OPS_LINALG_SIGNATURE_H
#define ROTA_OPS_LINALG_SIGNATURE_H

#include "ops/linalg/lapack.h"

typedef enum rota_parameter_use {
    ROTA_IS_READ,
    ROTA_IS_WRITTEN,
    ROTA_IS_OPTIONAL, /* written if it is given, and otherwise not computed */
} rota_parameter_use;

typedef enum rota_parameter_element {
    ROTA_AS_MATRIX,
    ROTA_AS_REAL, /* of the matrix's precision */
    ROTA_AS_COMPLEX,
    ROTA_AS_INTEGER,
} rota_parameter_element;

typedef struct rota_parameter {
    const char *key;
    char shape[3]; /* a letter for each axis after the batch's; see `size_named` */
    rota_role role;
    rota_parameter_use use;
    rota_parameter_element element;
} rota_parameter;

typedef struct rota_signature {
    char name[6], complex_name[6];
    unsigned options;                                        /* a bit for each rota_option */
    rota_parameter parameters[ROTA_LAPACK_MAX_OPERANDS + 1]; /* the source first; ends in zeros */
} rota_signature;

extern const rota_signature rota_signatures[ROTA_ROUTINES];
extern const char *const rota_option_keys[ROTA_OPTIONS];

#endif
