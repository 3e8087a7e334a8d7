#include "ops/linalg/signature.h"

const char *const rota_option_keys[ROTA_OPTIONS] = {
    [ROTA_OPTION_LOWER] = "lower",
    [ROTA_OPTION_ON_RIGHT] = "on_right",
    [ROTA_OPTION_TRANSPOSE] = "transpose",
    [ROTA_OPTION_ADJOINT] = "adjoint",
    [ROTA_OPTION_UNIT_DIAGONAL] = "unit_diagonal",
    [ROTA_OPTION_FULL] = "full",
};

/* clang-format off */
#define OPTION(name) (1U << ROTA_OPTION_##name)
#define READS(key, role, as, shape) {key, shape, ROTA_ROLE_##role, ROTA_IS_READ, ROTA_AS_##as}
#define WRITES(key, role, as, shape) {key, shape, ROTA_ROLE_##role, ROTA_IS_WRITTEN, ROTA_AS_##as}
#define MAY_WRITE(key, role, as, shape) {key, shape, ROTA_ROLE_##role, ROTA_IS_OPTIONAL, ROTA_AS_##as}
#define A(shape) READS("a", A, MATRIX, shape)
#define B READS("b", B, MATRIX, "mn")
#define OUT WRITES("out", OUT, MATRIX, "mn")
#define INFO WRITES("info", INFO, INTEGER, "")
#define SVD {A("mn"), WRITES("values", VALUES, REAL, "k"), MAY_WRITE("u", LEFT, MATRIX, "mu"), \
             MAY_WRITE("vt", RIGHT, MATRIX, "vn"), INFO}
#define EIGENVALUES WRITES("values", VALUES, MATRIX, "n"), MAY_WRITE("imaginary", IMAGINARY, REAL, "n")

const rota_signature rota_signatures[ROTA_ROUTINES] = {
    [ROTA_POTRF] = {"potrf", "potrf", OPTION(LOWER), {A("nn"), OUT, INFO}},
    [ROTA_GETRF] = {"getrf", "getrf", 0,
        {A("mn"), OUT, WRITES("pivots", PIVOTS, INTEGER, "k"), INFO}},
    [ROTA_TRSM] = {"trsm", "trsm",
        OPTION(LOWER) | OPTION(ON_RIGHT) | OPTION(TRANSPOSE) | OPTION(ADJOINT) | OPTION(UNIT_DIAGONAL),
        {B, A("ss"), OUT}},
    [ROTA_GEQRF] = {"geqrf", "geqrf", 0, {A("mn"), OUT, WRITES("tau", TAU, MATRIX, "k")}},
    [ROTA_GEQP3] = {"geqp3", "geqp3", 0,
        {A("mn"), READS("fixed", FIXED, INTEGER, "n"), OUT, WRITES("pivots", PIVOTS, INTEGER, "n"),
         WRITES("tau", TAU, MATRIX, "k")}},
    [ROTA_ORGQR] = {"orgqr", "ungqr", 0, {A("mn"), READS("tau", TAU, MATRIX, "*"), OUT}},
    [ROTA_ORMQR] = {"ormqr", "unmqr", OPTION(ON_RIGHT) | OPTION(ADJOINT),
        {B, A("s*"), READS("tau", TAU, MATRIX, "*"), OUT}},
    [ROTA_GESDD] = {"gesdd", "gesdd", OPTION(FULL), SVD},
    [ROTA_GESVD] = {"gesvd", "gesvd", OPTION(FULL), SVD},
    [ROTA_SYEVD] = {"syevd", "heevd", OPTION(LOWER),
        {A("nn"), MAY_WRITE("out", OUT, MATRIX, "nn"), WRITES("values", VALUES, REAL, "n"), INFO}},
    [ROTA_GEEV] = {"geev", "geev", 0,
        {A("nn"), EIGENVALUES, MAY_WRITE("left", LEFT, COMPLEX, "nn"),
         MAY_WRITE("right", RIGHT, COMPLEX, "nn"), INFO}},
    [ROTA_GEES] = {"gees", "gees", 0,
        {A("nn"), OUT, MAY_WRITE("vectors", LEFT, MATRIX, "nn"), EIGENVALUES, INFO}},
    [ROTA_SYTRD] = {"sytrd", "hetrd", OPTION(LOWER),
        {A("nn"), OUT, WRITES("diagonal", DIAGONAL, REAL, "n"),
         WRITES("off_diagonal", BELOW, REAL, "e"), WRITES("tau", TAU, MATRIX, "e"), INFO}},
    [ROTA_GEHRD] = {"gehrd", "gehrd", 0, {A("nn"), OUT, WRITES("tau", TAU, MATRIX, "e"), INFO}},
    [ROTA_GTSV] = {"gtsv", "gtsv", 0,
        {B, READS("below", BELOW, MATRIX, "m"), READS("diagonal", DIAGONAL, MATRIX, "m"),
         READS("above", ABOVE, MATRIX, "m"), OUT, INFO}},
};
/* clang-format on */
