/* Shows the "failures" of a program's description, or of the server's. */
#ifndef ROTA_CLI_SERVER_FAILURE_VIEW_H
#define ROTA_CLI_SERVER_FAILURE_VIEW_H

#include <jansson.h>
#include <stdio.h>

/* For each program in the overview that has any, and for the server: `before`, a line of counts by
 * cause, and a line with the latest. */
void print_failure_summaries(FILE *stream, json_t *overview, const char *before);

/* A table of recent failures, as the server gives them. */
void print_failure_table(json_t *recent);

#endif
