/* Changes to a copy of a program's record, which docs/durability.md describes. Any thread. */
#ifndef ROTA_SERVICE_RECORDS_H
#define ROTA_SERVICE_RECORDS_H

#include "service/sources.h"

/* A null or empty text removes the key. */
void set_text(json_t *record, const char *key, const char *text);

/* A version has its folder's number. With UNNUMBERED it gets one that the program has never had. */
void change_number(json_t *record, json_int_t number);

/* Does that too, and keeps the file of `old`, which may be null, for a rollback. */
void change_file(json_t *record, json_t *old, const char *file, json_int_t number);

/* Those that are not given stay, and an empty one goes back to its default. */
void change_settings(json_t *record, json_t *given);

#endif
