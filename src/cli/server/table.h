/* Columns of text. A table is a JSON list of rows, and a row a list of strings. */
#ifndef ROTA_CLI_SERVER_TABLE_H
#define ROTA_CLI_SERVER_TABLE_H

#include <jansson.h>
#include <stdio.h>

#define PROGRAM_SIDES "llrlr" /* of the cells that begin a program's row */

/* Adds a row that begins with the program's name, state, version, backend and pid, or with their
 * headings if it is null. Takes over `further`, a list of the other cells. */
void add_program_row(json_t *table, json_t *program, json_t *further);

/* `sides` has a letter for each column: "r" aligns it right, and "l" or none left. */
void print_table(FILE *stream, json_t *table, const char *sides);

/* In characters, as it would be printed. Its first row has all the columns. */
size_t table_width(json_t *table);

double count_failures(json_t *program); /* of requests and of runs */
double all_requests(json_t *program);

/* A cell such as "1.5ms": that sum of seconds over the requests that have succeeded since the
 * description `earlier`, which may be null. */
json_t *mean_time(json_t *program, json_t *earlier, const char *key);

#endif
