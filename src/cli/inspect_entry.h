/* The part of `rota inspect` that shows one entry. */
#ifndef ROTA_CLI_INSPECT_ENTRY_H
#define ROTA_CLI_INSPECT_ENTRY_H

#include "program/program.h"

/* A line such as "1, 4, 16; invariant" after the label, unless the entry is not batched. */
void print_batch_sizes(const char *label, const rota_entry *entry);

/* About how many lines the next function prints. */
size_t entry_lines(const rota_entry *entry, size_t most);

/* A list that would take more than `most` lines is cut, or if it is of steps, summed up. With
 * SIZE_MAX nothing is left out. Fails only if memory runs out. */
rota_status print_entry(const rota_entry *entry, size_t most, rota_error *error);

#endif
