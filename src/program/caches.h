/* Caches: large pieces of a state or a member, of which a call writes only a part.
 *
 * The loader finds them from the steps that use them. Two properties matter.
 *
 * A buffer `is_sparse` if its unwritten pages are to cost nothing. It gets no huge pages, and is
 * cleared and copied by base/sparse.h.
 *
 * A carried buffer `stays` if a batch can use its rows where they lie. Each request then has a
 * *home*, a block of memory with its row of each such buffer, and no row is ever copied to be next
 * to another. A row with no request has the home of one that has, and its updates are skipped.
 *
 * A buffer that a guest's kernels use is neither, since it is copied into the guest's memory. */
#ifndef ROTA_PROGRAM_CACHES_H
#define ROTA_PROGRAM_CACHES_H

#include "program/loader.h"
#include "program/marks.h"

/* The piece of the state that the operand is part of, or null. */
rota_buffer *rota_piece_of(const rota_program *program, const rota_operand *operand);

/* Marks the buffers, and lays out guests and the homes of iterative entries. After all entries are
 * loaded. */
ROTA_COLD rota_status rota_find_caches(rota_loader *loader);

/* Whether the operand has all rows of a buffer that stays, and so needs a table of them. */
bool rota_needs_row_table(const rota_variant *variant, const rota_operand *operand);

/* The bytes of one row of those carried buffers that do not stay. */
size_t rota_moved_size(const rota_buffers *carried, size_t rows);

/* Marks all that the variant writes in a state, but for what its steps mark themselves. */
void rota_mark_overwritten(const rota_variant *variant, char *state);

/* Copies between one of the `pieces` of a state, and other memory. Inwards it marks the state, and
 * a sparse piece has only the chunks written that change. */
void rota_copy_piece(const rota_buffers *pieces, size_t index, char *state, char *theirs,
                     bool inwards);

#endif
