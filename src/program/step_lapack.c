/* The "lapack" step. */
#include "ops/linalg/signature.h"
#include "ops/linalg/small.h"
#include "program/step.h"

#include <string.h>

static rota_status run_lapack(const rota_step *step, const rota_kernel_arg *args, rota_run *run) {
    const rota_lapack *lapack = step->detail;
    rota_lapack_run(lapack, args,
                    step->workgroups > 1 ? run->thread_workspace : run->shared_workspace,
                    run->pool);
    return ROTA_OK;
}

static rota_status find_routine(rota_loader *loader, json_t *json, rota_routine *routine) {
    const char *name = json_string_value(json_object_get(json, "routine"));
    if (!name)
        return rota_refuse(loader, "\"routine\" must name a routine");
    for (*routine = 0; *routine < ROTA_ROUTINES; ++*routine)
        if (strcmp(name, rota_signatures[*routine].name) == 0)
            return ROTA_OK;
    return rota_fail(loader->error, ROTA_UNSUPPORTED, "this Rota has no routine \"%s\"", name);
}

/* Takes the operands that are given, in the signature's order. */
static rota_status read_keys(rota_loader *loader, json_t *json, rota_step *step,
                             rota_lapack *lapack, rota_view *views) {
    enum {
        COMMON = ROTA_STEP_FIELD_COUNT + 1
    };
    const rota_signature *signature = &rota_signatures[lapack->routine];
    rota_field fields[COMMON + ROTA_OPTIONS + ROTA_LAPACK_MAX_OPERANDS + 1] = {
        ROTA_STEP_FIELDS, ROTA_NEEDS(TEXT, "routine", NULL)};
    rota_field *field = fields + COMMON;
    for (size_t i = 0; i < ROTA_OPTIONS; i++)
        if (signature->options >> i & 1)
            *field++ = (rota_field)ROTA_MAY_HAVE(FLAG, rota_option_keys[i], &lapack->options[i]);
    for (const rota_parameter *p = signature->parameters; p->key; p++)
        *field++ = (rota_field){p->key, ROTA_FIELD_ANY, p->use != ROTA_IS_OPTIONAL, NULL};
    ROTA_TRY(rota_read_field_list(json, fields, loader->error));

    for (const rota_parameter *p = signature->parameters; p->key; p++) {
        json_t *given = json_object_get(json, p->key);
        if (!given)
            continue;
        unsigned access = ROTA_STRIDED | (p->use == ROTA_IS_READ ? ROTA_READS : ROTA_WRITES);
        rota_operand operand;
        ROTA_TRY(rota_load_operand(loader, step, p->key, given, access, &operand));
        views[lapack->operand_count] = operand.view;
        lapack->parameters[lapack->operand_count++] = p;
    }
    return ROTA_OK;
}

/* A result may be exactly the input that it starts as a copy of, and overlaps nothing else. */
static rota_status check_overlaps(rota_loader *loader, const rota_step *step,
                                  const rota_lapack *lapack) {
    const rota_operand *operands = rota_step_operand(loader, step, 0);
    for (size_t i = 0; i < lapack->operand_count; i++) {
        const rota_parameter *result = lapack->parameters[i];
        for (size_t j = 0; j < i && result->use != ROTA_IS_READ; j++) {
            const rota_parameter *other = lapack->parameters[j];
            bool is_pair = (result->role == ROTA_ROLE_OUT && other->role == lapack->source) ||
                           (result->role == ROTA_ROLE_PIVOTS && other->role == ROTA_ROLE_FIXED);
            if (rota_operands_overlap(&operands[i], &operands[j]) &&
                !(is_pair && operands[i].offset == operands[j].offset))
                return rota_refuse(loader, "\"%s\" overlaps \"%s\"", result->key, other->key);
        }
    }
    return ROTA_OK;
}

rota_status rota_load_lapack_step(rota_loader *loader, json_t *json, rota_step *step) {
    rota_lapack *lapack;
    ROTA_KEEP(loader, lapack, 1);
    rota_view views[ROTA_LAPACK_MAX_OPERANDS];
    ROTA_TRY(find_routine(loader, json, &lapack->routine));
    ROTA_TRY(read_keys(loader, json, step, lapack, views));
    ROTA_TRY(rota_lapack_check(lapack, views, loader->error));
    ROTA_TRY(check_overlaps(loader, step, lapack));

    rota_lapack_prepare(lapack);
    if (lapack->needs_openblas && rota_is_wasm(loader->program))
        return rota_fail(loader->error, ROTA_UNSUPPORTED,
                         "%s needs OpenBLAS, which wasm lacks. It has only real gtsv; real potrf "
                         "(lower), getrf, geqrf, orgqr, trsm and syevd of up to %d rows; and real "
                         "gesdd and gesvd of up to %d by %d",
                         rota_signatures[lapack->routine].name, ROTA_SMALL_MATRIX,
                         ROTA_SMALL_MATRIX, ROTA_SMALL_SVD_LENGTH);
    loader->program->needs_openblas |= lapack->needs_openblas;
    if (lapack->needs_openblas && loader->purpose == ROTA_TO_RUN)
        ROTA_TRY(rota_lapack_bind(lapack, loader->error));
    bool is_shared_out = rota_lapack_tasks(lapack) > 1;
    rota_reserve_workspace(loader, is_shared_out ? 0 : lapack->workspace,
                           is_shared_out ? lapack->workspace : 0);
    step->outside = lapack->needs_openblas ? "OpenBLAS" : NULL;
    step->workgroups = is_shared_out ? rota_lapack_tasks(lapack) : 1;
    step->detail = lapack;
    step->function = run_lapack;
    return ROTA_OK;
}
