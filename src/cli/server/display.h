/* Shows what a server sent. None of its control characters reach the terminal. */
#ifndef ROTA_CLI_SERVER_DISPLAY_H
#define ROTA_CLI_SERVER_DISPLAY_H

#include "cli/command.h"

typedef struct plain_text {
    char text[512];
} plain_text;

plain_text make_plain(const char *text);

/* A string or a whole number in the object, or "-" if it is neither. */
plain_text field_text(json_t *object, const char *key);

/* 0 if it is not a number. */
double field_number(json_t *object, const char *key);

/* Such as "3.5M", or "-" for 0. */
plain_text bytes_text(double bytes);

/* A program's line after a change, such as "sum: running, version 2". If it kept its state, a line
 * on standard error says so. */
void print_change(json_t *program);

/* A line with the program's models, after `before`; or nothing if its only one is its own name. */
void print_models(json_t *program, const char *before);

/* As `report`, for a message that may quote the server. */
exit_code report_foreign(exit_code code, const rota_error *error);

void print_json(FILE *stream, json_t *json, size_t flags);

#endif
