/* A seccomp filter, from a list of rules.
 *
 * It allocates nothing. libseccomp goes on after an allocation has failed, and may then never
 * return, and a worker closes its sandbox under its memory limit. */
#ifndef ROTA_WORKER_FILTER_H
#define ROTA_WORKER_FILTER_H

#include <rota/base.h>

/* Holds if the argument's bits under `mask` are `value`, so one that is left zeroed always does. */
typedef struct filter_condition {
    unsigned argument;
    uint64_t mask, value;
} filter_condition;

typedef struct filter_rule {
    uint32_t action; /* a SECCOMP_RET_ value */
    uint32_t call;
    filter_condition conditions[2];
} filter_rule;

/* For all threads, for good. The first rule that fits a system call decides. A call in another
 * architecture's convention kills the process. It needs PR_SET_NO_NEW_PRIVS. */
rota_status install_filter(const filter_rule *rules, size_t count, uint32_t otherwise,
                           rota_error *error);

#endif
