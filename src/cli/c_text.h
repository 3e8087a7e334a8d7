/* Users' names and bytes as C source: identifiers, and text for strings and comments. */
#ifndef ROTA_CLI_C_TEXT_H
#define ROTA_CLI_C_TEXT_H

#include "formats/buffer.h"

#define MOST_IDENTIFIER_BYTES 200

typedef struct c_name {
    char text[MOST_IDENTIFIER_BYTES + 32]; /* with room for a suffix */
} c_name;

/* The names of one struct's members, or those of a whole header. */
typedef struct c_scope {
    json_t *names;      /* the caller makes and frees this object */
    const char *prefix; /* of a header's names, which an underscore follows; null in a struct */
} c_scope;

/* Keeps the key's name for it, if that is the key as it is spelled. Do so for every key of a scope
 * before taking any, so that a changed name never takes the place of one that needs no change. */
void c_scope_promise(c_scope scope, const char *key, size_t length);

/* An identifier for the key that the scope does not have yet, and that is no keyword or known macro
 * of C or C++. Only a key that was promised gets a name that was. */
c_name c_scope_take(c_scope scope, const char *key, size_t length, bool was_promised);

/* The key's letters and digits, and an underscore for each run of anything else. */
c_name c_spelling(const char *key, size_t length);

/* Adds the bytes with escapes, so that they end no string, no comment and no line. */
void add_escaped(buffer *out, const char *bytes, size_t size);

/* The same in quotes. */
void add_quoted(buffer *out, const char *text);

#endif
