/* Stands in for what batchers and residents do not offer yet, and refuses what would need it. */
#ifndef ROTA_PYTHON_PENDING_H
#define ROTA_PYTHON_PENDING_H

#define NOT_YET(error, what) rota_fail(error, ROTA_UNSUPPORTED, what " is not supported yet")

#define rota_resident_set_params(resident, named, count, options, error)                           \
    ((void)(resident), (void)(named), (void)(options), NOT_YET(error, "that"))

#endif
