/* What the commands that only look at a program share. */
#ifndef ROTA_CLI_LISTING_H
#define ROTA_CLI_LISTING_H

#include "cli/command.h"
#include "program/program.h"

/* Loads it without running any of its code, or reports why not. The caller releases `*program`. */
exit_code open_to_inspect(const char *path, rota_program **program);

/* Prints a line such as "x: f32[n,3]" for each, after the label unless that is null. */
void print_ports(const char *label, const rota_buffers *ports);

/* The same, cut to `most` lines if that saves a few. The last then counts the rest. */
void print_some_ports(const char *label, const rota_buffers *ports, size_t most);

/* How many lines that prints. */
size_t port_lines(const rota_buffers *ports, size_t most);

/* Such as "1.5 KiB". */
rota_text memory_text(size_t bytes);

#endif
