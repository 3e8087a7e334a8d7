/* The part of `rota inspect` that shows one entry. */
#ifndef ROTA_CLI_INSPECT_ENTRY_H
#define ROTA_CLI_INSPECT_ENTRY_H

#include "program/program.h"

/* A line such as "1, 4, 16; invariant" after the label, unless the entry is not batched. */
void print_batch_sizes(const char *label, const rota_entry *entry);

/* Returns whether it marked a step as calling outside code. */
bool print_entry(const rota_entry *entry);

#endif
