/* The file has a fixed shape, and is refused at the first event that does not fit. So neither its
 * depth nor aliases can make work. */
#include "cli/server/config.h"

#include "base/checked.h"
#include "formats/reserve.h"
#include "service/settings.h"
#include "store/store.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

typedef struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    size_t line; /* for a message */
    rota_bytes text;
    const char *path;
    const own_option *known;
    config *result;
    rota_error *error;
} reader;

#define refuse(self, ...) rota_fail((self)->error, ROTA_INVALID, __VA_ARGS__)

static size_t line_at(rota_bytes text, size_t offset) {
    size_t line = 1;
    for (size_t i = 0; i < rota_min(offset, text.size); i++)
        line += text.data[i] == '\n';
    return line;
}

/* What is hard to see in a file that was typed or pasted. */
static const char *hint_for(rota_bytes text) {
    static const char *const hints[][2] = {{"\n\t", " (indent with spaces, not tabs)"},
                                           {"\xc2\xa0", " (it has a no-break space)"},
                                           {"```", " (take out the ``` lines)"}};
    for (size_t i = 0; i < ROTA_COUNT(hints); i++)
        if (memmem(text.data, text.size, hints[i][0], strlen(hints[i][0])))
            return hints[i][1];
    return "";
}

static rota_status explain_syntax(reader *self) {
    const yaml_parser_t *parser = &self->parser;
    if (parser->error == YAML_MEMORY_ERROR)
        return rota_fail_memory(self->error);
    if (parser->error == YAML_READER_ERROR) {
        self->line = line_at(self->text, parser->problem_offset);
        return refuse(self, "it is not text in UTF-8: %s", parser->problem);
    }
    self->line = parser->problem_mark.line + 1;
    return refuse(self, "it is not valid YAML: %s%s", parser->problem, hint_for(self->text));
}

static bool is_at(const reader *self, yaml_event_type_t type) {
    return self->event.type == type;
}

static const char *scalar(const reader *self) {
    return (const char *)self->event.data.scalar.value;
}

static rota_status advance(reader *self) {
    yaml_event_delete(&self->event);
    if (!yaml_parser_parse(&self->parser, &self->event))
        return explain_syntax(self);
    self->line = self->event.start_mark.line + 1;
    if (is_at(self, YAML_ALIAS_EVENT))
        return refuse(self, "aliases are not read: a setting at the top holds for every program");
    if (is_at(self, YAML_SCALAR_EVENT) && strlen(scalar(self)) != self->event.data.scalar.length)
        return refuse(self, "a text has a NUL in it");
    return ROTA_OK;
}

static bool is_one_of(const char *word, const char *const *words) {
    while (*words && strcasecmp(word, *words) != 0)
        words++;
    return *words != NULL;
}

#define IS_ONE_OF(word, ...) is_one_of(word, (const char *const[]){__VA_ARGS__, NULL})

static bool is_null(const reader *self) {
    return is_at(self, YAML_SCALAR_EVENT) && self->event.data.scalar.plain_implicit &&
           IS_ONE_OF(scalar(self), "", "~", "null");
}

static rota_status check_is_text(reader *self, const char *key) {
    if (!is_at(self, YAML_SCALAR_EVENT))
        return refuse(self, "%s takes one value, not a %s", key,
                      is_at(self, YAML_SEQUENCE_START_EVENT) ? "list" : "mapping");
    return is_null(self) || !*scalar(self) ? refuse(self, "%s needs a value", key) : ROTA_OK;
}

/* Each of the functions that make a `*value` gives a new one, if it succeeds. */

static rota_status read_text(reader *self, const char *key, json_t **value) {
    ROTA_TRY(check_is_text(self, key));
    *value = json_string_nocheck(scalar(self));
    return ROTA_OK;
}

static rota_status read_path(reader *self, const char *key, json_t **value) {
    ROTA_TRY(check_is_text(self, key));
    const char *given = scalar(self), *slash = strrchr(self->path, '/');
    if (strncmp(given, "~/", 2) == 0)
        return refuse(self, "only a shell knows \"~\": give %s in full", key);
    char whole[PATH_MAX];
    int kept = slash && *given != '/' ? (int)(slash + 1 - self->path) : 0;
    if ((size_t)snprintf(whole, sizeof whole, "%.*s%s", kept, self->path, given) >= sizeof whole)
        return refuse(self, "the path of %s is too long", key);
    *value = json_string_nocheck(whole);
    return ROTA_OK;
}

static rota_status read_switch(reader *self, const char *key, bool *is_on) {
    ROTA_TRY(check_is_text(self, key));
    *is_on = IS_ONE_OF(scalar(self), "true", "yes", "on", "1");
    if (*is_on || IS_ONE_OF(scalar(self), "false", "no", "off", "0"))
        return ROTA_OK;
    return refuse(self, "%s must be true or false, not \"%.100s\"", key, scalar(self));
}

typedef rota_status item_reader(reader *self, const char *key, json_t **value);

static rota_status append_item(reader *self, const char *key, item_reader *read, json_t *items) {
    json_t *item;
    ROTA_TRY(read(self, key, &item));
    json_array_append_new(items, item);
    return ROTA_OK;
}

/* One item stands for a list of it. */
static rota_status read_list(reader *self, const char *key, item_reader *read, json_t *items) {
    if (!is_at(self, YAML_SEQUENCE_START_EVENT))
        return append_item(self, key, read, items);
    for (;;) {
        ROTA_TRY(advance(self));
        if (is_at(self, YAML_SEQUENCE_END_EVENT))
            return ROTA_OK;
        ROTA_TRY(append_item(self, key, read, items));
    }
}

/* With a comma between its items, and no spaces. */
static json_t *join_items(const json_t *items) {
    size_t index, size = 1, used = 0;
    json_t *each;
    json_array_foreach(items, index, each) size += json_string_length(each) + 1;
    char *text = sure_malloc(size);
    json_array_foreach(items, index, each) {
        if (index > 0)
            text[used++] = ',';
        for (const char *at = json_string_value(each); *at; at++)
            if (*at != ' ' || used == 0 || text[used - 1] != ',')
                text[used++] = *at;
    }
    json_t *joined = json_stringn_nocheck(text, used);
    free(text);
    return joined;
}

static rota_status read_names(reader *self, const char *key, json_t **value) {
    json_t *items = json_array();
    rota_status status = read_list(self, key, read_text, items);
    if (status == ROTA_OK)
        *value = join_items(items);
    json_decref(items);
    return status;
}

/* By the word that stands for the value in the help. A switch that is off gives null. */
static rota_status read_value(reader *self, const own_option *option, json_t **value) {
    const char *key = option->name, *kind = option->value;
    if (!kind || strcmp(kind, "true|false") == 0) {
        bool is_on;
        ROTA_TRY(read_switch(self, key, &is_on));
        *value = kind ? json_string(is_on ? "true" : "false") : is_on ? json_string("") : NULL;
        return ROTA_OK;
    }
    if (IS_ONE_OF(kind, "PATH", "DIR"))
        return read_path(self, key, value);
    if (IS_ONE_OF(kind, "NAMES", "URLS", "LIST"))
        return read_names(self, key, value);
    ROTA_TRY(check_is_text(self, key));
    return read_text(self, key, value);
}

static rota_status read_option(reader *self, const own_option *option, json_t *into) {
    json_t *value;
    ROTA_TRY(read_value(self, option, &value));
    if (value)
        json_object_set_new(into, option->name, value);
    if (!is_setting(option->name))
        return ROTA_OK;
    json_t *alone = json_pack("{sO}", option->name, value);
    rota_status status = read_settings(alone, &(settings){0}, self->error);
    json_decref(alone);
    return status;
}

static const own_option *find_option(const reader *self, const char *key) {
    const own_option *each = self->known;
    while (each->name && strcmp(each->name, key) != 0)
        each++;
    return each->name && strcmp(key, "config") != 0 ? each : NULL;
}

/* Whether they differ only as state_dir, stateDir and --state-dir do. */
static bool is_spelling_of(const char *key, const char *name) {
    for (;; key++, name++) {
        key += strspn(key, "-_ ");
        name += strspn(name, "-");
        if (!*key || tolower((unsigned char)*key) != *name)
            return !*key && !*name;
    }
}

static rota_status refuse_key(reader *self, const char *key) {
    const own_option *near = self->known;
    while (near->name && !(is_spelling_of(key, near->name) && find_option(self, near->name)))
        near++;
    if (near->name)
        return refuse(self, "unknown key \"%.100s\": it is spelled \"%s\"", key, near->name);
    return refuse(self,
                  "unknown key \"%.100s\": the keys are the options of `rota serve --help`, with "
                  "\"paths\" and \"programs\" at the top, and \"path\" in a program's section",
                  key);
}

/* It starts at the key, and ends at the last event of the value. */
typedef rota_status pair_reader(reader *self, const char *key, json_t *into);

static rota_status read_pairs(reader *self, pair_reader *read, json_t *into, json_t *seen) {
    for (;;) {
        ROTA_TRY(advance(self));
        if (is_at(self, YAML_MAPPING_END_EVENT))
            return ROTA_OK;
        if (!is_at(self, YAML_SCALAR_EVENT))
            return refuse(self, "a key must be a name");
        if (json_object_get(seen, scalar(self)))
            return refuse(self, "the key \"%.200s\" is given twice", scalar(self));
        json_t *key = json_string_nocheck(scalar(self));
        json_object_set_new_nocheck(seen, scalar(self), key);
        ROTA_TRY(read(self, json_string_value(key), into));
    }
}

/* Nothing at all stands for an empty one. */
static rota_status read_mapping(reader *self, const char *shape, pair_reader *read, json_t *into) {
    if (is_null(self))
        return ROTA_OK;
    if (!is_at(self, YAML_MAPPING_START_EVENT))
        return refuse(self, "%s%s", shape, hint_for(self->text));
    json_t *seen = json_object();
    rota_status status = read_pairs(self, read, into, seen);
    json_decref(seen);
    return status;
}

static rota_status read_in_section(reader *self, const char *key, json_t *section) {
    static const own_option path = {"path", "PATH"};
    const own_option *option = strcmp(key, "path") == 0 ? &path : find_option(self, key);
    if (!option)
        return refuse_key(self, key);
    if (option != &path && !is_setting(key))
        return refuse(self, "\"%s\" is the server's option, not a program's: move it to the top",
                      key);
    ROTA_TRY(advance(self));
    return read_option(self, option, section);
}

static rota_status read_section(reader *self, const char *name, json_t *programs) {
    ROTA_TRY(check_program_name(name, self->error));
    ROTA_TRY(advance(self));
    json_t *section = json_object();
    json_object_set_new(programs, name, section);
    return read_mapping(self, "a program's section has lines such as \"queue: 64\"",
                        read_in_section, section);
}

static rota_status read_at_top(reader *self, const char *key, json_t *values) {
    const own_option *option = find_option(self, key);
    bool is_paths = strcmp(key, "paths") == 0;
    if (!option && !is_paths && strcmp(key, "programs") != 0)
        return refuse_key(self, key);
    json_object_set_new(self->result->lines, key, json_integer((json_int_t)self->line));
    ROTA_TRY(advance(self));
    if (option)
        return read_option(self, option, values);
    if (is_paths)
        return is_null(self) ? ROTA_OK : read_list(self, key, read_path, self->result->paths);
    return read_mapping(self,
                        "\"programs\" has a section for each name: files and directories go in "
                        "\"paths\"",
                        read_section, self->result->programs);
}

static rota_status read_documents(reader *self) {
    for (bool is_first = true; !is_at(self, YAML_STREAM_END_EVENT);) {
        ROTA_TRY(advance(self));
        if (!is_at(self, YAML_DOCUMENT_START_EVENT))
            continue;
        ROTA_TRY(advance(self));
        if (!is_first && !is_null(self))
            return refuse(self, "a second document begins, and only one is read");
        is_first &= is_null(self);
        ROTA_TRY(read_mapping(self, "the file is YAML or JSON, with lines such as \"port: 8000\"",
                              read_at_top, self->result->values));
    }
    return ROTA_OK;
}

rota_status parse_config(rota_bytes text, const char *path, const own_option *known, config *result,
                         rota_error *error) {
    *result = (config){json_object(), json_object(), json_array(), json_object()};
    if (text.size > MAX_CONFIG_BYTES)
        return rota_fail(error, ROTA_INVALID, "%s: it is past the limit of %d bytes", path,
                         MAX_CONFIG_BYTES);
    reader self = {.text = text, .path = path, .known = known, .result = result, .error = error};
    if (!yaml_parser_initialize(&self.parser))
        return rota_fail_memory(error);
    yaml_parser_set_input_string(&self.parser, (const unsigned char *)text.data, text.size);
    rota_status status = read_documents(&self);
    yaml_event_delete(&self.event);
    yaml_parser_delete(&self.parser);
    ROTA_TRY_IN(status, error, "%s, line %zu", path, self.line);
    return ROTA_OK;
}

rota_status read_config(const char *path, const own_option *known, config *result,
                        rota_error *error) {
    *result = (config){0};
    FILE *stream = fopen(path, "re");
    if (!stream)
        return rota_fail_errno(error, "%s: cannot open", path);
    char *text = sure_malloc(MAX_CONFIG_BYTES + 1);
    size_t size = fread(text, 1, MAX_CONFIG_BYTES + 1, stream);
    rota_status status = ferror(stream)
                             ? rota_fail_errno(error, "%s: cannot read", path)
                             : parse_config((rota_bytes){text, size}, path, known, result, error);
    free(text);
    fclose(stream);
    return status;
}

void clear_config(config *self) {
    json_decref(self->values);
    json_decref(self->lines);
    json_decref(self->paths);
    json_decref(self->programs);
}
