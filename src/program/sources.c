#include "program/sources.h"

#include <stdio.h>

enum {
    FILE_NAME,
    LINE,
    SCOPE,
    OPERATION,
    LIBRARY,
    LIBRARY_LINE,
    COLUMNS
};

static bool read_below(json_t *json, uint64_t end, uint32_t *number) {
    *number = (uint32_t)json_integer_value(json);
    return json_is_integer(json) && (uint64_t)json_integer_value(json) < end;
}

rota_status rota_load_sources(rota_loader *loader, json_t *table) {
    rota_source_table *self = &loader->program->sources;
    json_t *names = NULL;
    json_t *rows = NULL;
    if (!table)
        return ROTA_OK;
    ROTA_TRY(rota_read_fields(table, loader->error, ROTA_NEEDS(LIST, "names", &names),
                              ROTA_NEEDS(LIST, "rows", &rows)));
    size_t name_count = json_array_size(names);
    size_t cell_count = json_array_size(rows);
    ROTA_KEEP(loader, self->names, name_count);
    ROTA_KEEP(loader, self->cells, cell_count);
    for (size_t i = 0; i < name_count; i++) {
        if (!(self->names[i] = json_string_value(json_array_get(names, i))))
            return rota_refuse(loader, "\"names\" must hold strings");
        ROTA_TRY(rota_keep_text(loader, &self->names[i]));
    }
    bool is_valid = cell_count % COLUMNS == 0;
    for (size_t i = 0; is_valid && i < cell_count; i++) {
        bool is_line = i % COLUMNS == LINE || i % COLUMNS == LIBRARY_LINE;
        is_valid =
            read_below(json_array_get(rows, i), is_line ? UINT32_MAX : name_count, &self->cells[i]);
    }
    if (!is_valid)
        return rota_refuse(loader, "\"rows\" must hold lines and indices of \"names\", %d to a row",
                           COLUMNS);
    self->count = cell_count / COLUMNS;
    return ROTA_OK;
}

rota_status rota_load_step_sources(rota_loader *loader, json_t *rows, rota_step *step) {
    size_t count = json_is_array(rows) ? json_array_size(rows) : rows != NULL;
    if (count == 0)
        return ROTA_OK;
    uint32_t *kept;
    ROTA_KEEP(loader, kept, count);
    for (size_t i = 0; i < count; i++)
        if (!read_below(json_is_array(rows) ? json_array_get(rows, i) : rows,
                        loader->program->sources.count, &kept[i]))
            return rota_refuse(loader,
                               "\"source\" must be a row of \"sources\", or a list of them");
    step->sources = kept;
    step->source_count = (uint32_t)count;
    return ROTA_OK;
}

rota_source rota_source_at(const rota_program *program, uint32_t row) {
    const char **names = program->sources.names;
    const uint32_t *cells = program->sources.cells + (size_t)COLUMNS * row;
    return (rota_source){names[cells[FILE_NAME]], names[cells[SCOPE]], names[cells[OPERATION]],
                         names[cells[LIBRARY]],   cells[LINE],         cells[LIBRARY_LINE]};
}

size_t rota_step_line_count(const rota_program *program, const rota_step *step) {
    const uint32_t *cells = program->sources.cells;
    for (size_t i = 0; i < step->source_count; i++)
        for (size_t j = 0; j < i; j++)
            if (memcmp(cells + (size_t)COLUMNS * step->sources[i],
                       cells + (size_t)COLUMNS * step->sources[j], (LINE + 1) * sizeof *cells) == 0)
                return i;
    return step->source_count;
}

rota_source_words rota_source_text(rota_source source) {
    /* A long scope keeps its end, which says the most. */
    enum {
        MOST_SCOPE = 80
    };
    size_t length = strlen(source.scope);
    const char *end = length > MOST_SCOPE ? strchr(source.scope + length - MOST_SCOPE, '/') : NULL;
    rota_source_words words;
    int used = snprintf(words.text, sizeof words.text, "%s:%u%s%s", source.file, source.line,
                        end      ? " in ..."
                        : length ? " in "
                                 : "",
                        end ? end : source.scope);
    if (*source.library && (size_t)used < sizeof words.text)
        snprintf(words.text + used, sizeof words.text - (size_t)used, " (%s:%u)", source.library,
                 source.library_line);
    return words;
}
