/* Constants are rearranged once all steps are known, so that they share one mapping. The memory of
 * what is then not read any more is given back. */
#ifndef ROTA_PROGRAM_PACKING_H
#define ROTA_PROGRAM_PACKING_H

#include "program/loader.h"

typedef struct rota_packer {
    const char *layout; /* steps that give the same one for the same operand share the result */
    size_t size;
    const void *detail;
    void (*pack)(const void *detail, const void *constant, char *packed);
    void (*unpack)(const void *detail, const char *packed, void *constant); /* exactly; or null */
} rota_packer;

/* Has the constant `operand` packed, and sets `*packed` then. The step must not read the operand
 * itself. */
rota_status rota_pack_later(rota_loader *loader, const rota_operand *operand, rota_packer packer,
                            const char **packed);
rota_status rota_pack_now(rota_loader *loader);

/* Copies part of the file of a program that has parameters, as it was before packing. The part
 * begins and ends at an edge of the file or of a parameter. Any thread. */
void rota_read_unpacked(const rota_program *program, rota_bytes part, char *to);

#endif
