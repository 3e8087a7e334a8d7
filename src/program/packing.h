/* Constants are rearranged once all steps are known, so that they share one mapping. The memory of
 * what is then not read any more is given back. */
#ifndef ROTA_PROGRAM_PACKING_H
#define ROTA_PROGRAM_PACKING_H

#include "program/loader.h"
#include "program/readers.h"

typedef struct rota_packer {
    const char *layout; /* steps that give the same one for the same operand share the result */
    size_t size;
    const void *detail;
    void (*pack)(const void *detail, const void *constant, char *packed);
    void (*unpack)(const void *detail, const char *packed, void *constant); /* exactly; or null */
} rota_packer;

/* Has the constant `operand` packed, and sets `*packed` then. The step must not read the operand
 * itself. `pack` gets zeros to write on, and writes nowhere else: it may run in another process. */
rota_status rota_pack_later(rota_loader *loader, const rota_operand *operand, rota_packer packer,
                            const char **packed);

/* After the last step: lays the weights out, and packs them or finds them in the bundle. */
rota_status rota_place_packed(rota_loader *loader);

/* Packs those that were deferred. Unless it keeps its parameters, they cannot be read afterwards.
 */
rota_status rota_pack_now(rota_program *program, bool keeps_params, rota_error *error);

enum {
    ROTA_READ_BY_LOADS = 1, /* the header, the manifest, code and initial state */
    ROTA_READ_BY_CALLS = 2,
    ROTA_READ_BY_PREPARE = 4,
    ROTA_READ_BY_PACKING = 8,
    ROTA_READ_BY_SAVING = 16, /* all of the file that cannot be unpacked */
};
typedef unsigned rota_readership;

/* Counts and sums those readers of the file or of the prepared values. False if there is no memory.
 */
bool rota_find_readers(const rota_program *program, rota_bytes memory, rota_readership whose,
                       rota_readers *readers);

/* Copies part of the file of a program that has parameters, as it was before packing. The part
 * begins and ends at an edge of the file or of a parameter. Any thread. */
void rota_read_unpacked(const rota_program *program, rota_bytes part, char *to);

#endif
