#include "base/json.h"

#include "base/error.h"
#include "base/utf8.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Strings are unescaped in place, in a copy of the text that ends in a 0. */
typedef struct reader {
    const char *text;
    char *copy, *at;
    size_t flags, depth;
    rota_error *error;
} reader;

static rota_status refuse(const reader *self, const char *why) {
    size_t line = 1;
    size_t column = 1;
    for (const char *each = self->text; each < self->text + (self->at - self->copy); each++) {
        line += *each == '\n';
        column = *each == '\n' ? 1 : column + ((*each & 0xC0) != 0x80);
    }
    return rota_fail(self->error, ROTA_INVALID, "line %zu, column %zu: %s", line, column, why);
}

static char peek(reader *self) {
    while (*self->at == ' ' || *self->at == '\n' || *self->at == '\t' || *self->at == '\r')
        self->at++;
    return *self->at;
}

static bool take(reader *self, const char *word) {
    size_t length = strlen(word);
    bool is_there = strncmp(self->at, word, length) == 0;
    self->at += is_there ? length : 0;
    return is_there;
}

static bool take_mark(reader *self, char mark) {
    bool is_there = peek(self) == mark;
    self->at += is_there;
    return is_there;
}

/* The number in \uXXXX, or 0. */
static uint32_t take_code_unit(reader *self) {
    char digits[5] = "";
    if (!take(self, "\\u") || strnlen(self->at, 4) < 4 ||
        strspn(memcpy(digits, self->at, 4), "0123456789abcdefABCDEF") < 4)
        return 0;
    self->at += 4;
    return (uint32_t)strtoul(digits, NULL, 16);
}

/* The character that an escape stands for, or 0. */
static uint32_t take_escape(reader *self) {
    static const char letters[] = "\"\\/bfnrt";
    const char *letter = memchr(letters, self->at[1], sizeof letters - 1);
    if (letter) {
        self->at += 2;
        return (uint32_t) "\"\\/\b\f\n\r\t"[letter - letters];
    }
    uint32_t high = take_code_unit(self);
    if (high < 0xD800 || high > 0xDFFF)
        return high;
    uint32_t low = take_code_unit(self);
    bool is_pair = high < 0xDC00 && low >= 0xDC00 && low <= 0xDFFF;
    return is_pair ? 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00) : 0;
}

/* Begins after the opening quote. */
static rota_status read_string(reader *self, const char **string) {
    char *to = self->at;
    *string = to;
    while (*self->at != '"') {
        uint32_t code;
        if (*self->at == '\\') {
            if (!(code = take_escape(self)))
                return refuse(self, "the escape is invalid, or stands for a 0");
            to += rota_utf8_write(to, code);
            continue;
        }
        size_t length = rota_utf8_read(self->at, &code);
        if (length == 0)
            return refuse(self, "the string is not UTF-8");
        if (code < ' ')
            return refuse(self, "the string has no closing quote, or has a control character");
        while (length-- > 0)
            *to++ = *self->at++;
    }
    *to = '\0';
    self->at++;
    return ROTA_OK;
}

static bool take_digits(reader *self) {
    const char *first = self->at;
    while (*self->at >= '0' && *self->at <= '9')
        self->at++;
    return self->at > first;
}

static rota_status read_real(const reader *self, const char *first, json_t **value) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return rota_fail_memory(self->error);
    double real = strtod_l(first, NULL, plain);
    freelocale(plain);
    if (isinf(real))
        return refuse(self, "the number is too large");
    *value = json_real(real);
    return ROTA_OK;
}

static rota_status keep_text(const reader *self, const char *first, json_t **value) {
    *value = json_stringn_nocheck(first, (size_t)(self->at - first));
    return ROTA_OK;
}

static rota_status read_number(reader *self, json_t **value) {
    const char *first = self->at;
    bool takes_any = self->flags & ROTA_JSON_ANY_NUMBER;
    if (takes_any && (take(self, "NaN") || take(self, "Infinity") || take(self, "-Infinity")))
        return keep_text(self, first, value);
    take(self, "-");
    if (!take(self, "0") && !take_digits(self))
        return refuse(self, "expected a value");
    const char *end_of_whole = self->at;
    if (take(self, ".") && !take_digits(self))
        return refuse(self, "expected a digit");
    if (take(self, "e") || take(self, "E")) {
        self->at += *self->at == '+' || *self->at == '-';
        if (!take_digits(self))
            return refuse(self, "expected a digit");
    }
    if (self->at > end_of_whole)
        return read_real(self, first, value);
    errno = 0;
    json_int_t whole = strtoll(first, NULL, 10);
    if (errno == ERANGE)
        return takes_any ? keep_text(self, first, value)
                         : refuse(self, "the whole number is too big for 64 bits");
    *value = json_integer(whole);
    return ROTA_OK;
}

static rota_status read_value(reader *self, json_t **value);

static rota_status read_key(reader *self, const json_t *object, const char **key) {
    if (!take_mark(self, '"'))
        return refuse(self, "expected a key in double quotes");
    ROTA_TRY(read_string(self, key));
    if (self->flags & JSON_REJECT_DUPLICATES && json_object_get(object, *key)) {
        rota_error why;
        rota_error_set(&why, ROTA_INVALID, "duplicate key \"%s\"", *key);
        return refuse(self, why.message);
    }
    return take_mark(self, ':') ? ROTA_OK : refuse(self, "expected a colon");
}

static rota_status read_members(reader *self, json_t *into, char closer) {
    if (take_mark(self, closer))
        return ROTA_OK;
    do {
        const char *key = NULL;
        json_t *member;
        if (closer == '}')
            ROTA_TRY(read_key(self, into, &key));
        ROTA_TRY(read_value(self, &member));
        if (key ? json_object_set_new_nocheck(into, key, member)
                : json_array_append_new(into, member))
            return rota_fail_memory(self->error);
    } while (take_mark(self, ','));
    if (!take_mark(self, closer))
        return refuse(self, closer == '}' ? "expected a comma or }" : "expected a comma or ]");
    return ROTA_OK;
}

static rota_status read_container(reader *self, json_t **value) {
    bool is_object = *self->at++ == '{';
    json_t *container = is_object ? json_object() : json_array();
    if (!container)
        return rota_fail_memory(self->error);
    self->depth++;
    rota_status status = read_members(self, container, is_object ? '}' : ']');
    self->depth--;
    if (status == ROTA_OK)
        *value = container;
    else
        json_decref(container);
    return status;
}

static rota_status read_value(reader *self, json_t **value) {
    *value = NULL;
    char first = peek(self);
    if (self->depth >= JSON_PARSER_MAX_DEPTH)
        return refuse(self, "the nesting is past the limit of 2048");
    if (first == '{' || first == '[')
        return read_container(self, value);
    if (take_mark(self, '"')) {
        const char *string;
        ROTA_TRY(read_string(self, &string));
        *value = json_string_nocheck(string);
    } else if (take(self, "true") || take(self, "false")) {
        *value = json_boolean(first == 't');
    } else if (take(self, "null")) {
        *value = json_null();
    } else {
        ROTA_TRY(read_number(self, value));
    }
    return *value ? ROTA_OK : rota_fail_memory(self->error);
}

static rota_status read_whole(reader *self, size_t size, json_t **value) {
    if (!(self->flags & JSON_DECODE_ANY) && peek(self) != '{' && peek(self) != '[')
        return refuse(self, "expected { or [");
    ROTA_TRY(read_value(self, value));
    if (peek(self) == '\0' && self->at == self->copy + size)
        return ROTA_OK;
    json_decref(*value);
    *value = NULL;
    return refuse(self, "expected the end of the text");
}

rota_status rota_json_parse(const char *text, size_t size, size_t flags, json_t **value,
                            rota_error *error) {
    *value = NULL;
    char *copy = calloc(size + 1, 1);
    if (!copy)
        return rota_fail_memory(error);
    reader self = {size ? text : "", copy, copy, flags, .error = error};
    memcpy(copy, self.text, size);
    rota_status status = read_whole(&self, size, value);
    free(copy);
    return status;
}
