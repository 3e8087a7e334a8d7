#include "cli/server/table.h"

#include "base/checked.h"
#include "cli/server/display.h"

#include <string.h>

enum {
    MOST_COLUMNS = 16
};

static const struct {
    const char *key, *heading;
} first_columns[] = {{"name", "NAME"},
                     {"state", "STATE"},
                     {"version", "VERSION"},
                     {"backend", "BACKEND"},
                     {"pid", "PID"}};

void add_program_row(json_t *table, json_t *program, json_t *further) {
    json_t *row = json_array();
    for (size_t i = 0; i < ROTA_COUNT(first_columns); i++)
        json_array_append_new(row, program
                                       ? json_string(field_text(program, first_columns[i].key).text)
                                       : json_string(first_columns[i].heading));
    json_array_extend(row, further);
    json_decref(further);
    json_array_append_new(table, row);
}

static const char *cell_at(json_t *table, size_t row, size_t column) {
    return column < MOST_COLUMNS
               ? json_string_value(json_array_get(json_array_get(table, row), column))
               : NULL;
}

static size_t count_characters(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xC0) != 0x80;
    return count;
}

void print_table(FILE *stream, json_t *table, const char *sides) {
    size_t widths[MOST_COLUMNS] = {0};
    const char *cell;
    for (size_t row = 0; row < json_array_size(table); row++)
        for (size_t column = 0; (cell = cell_at(table, row, column)); column++)
            widths[column] = rota_max(widths[column], count_characters(cell));
    for (size_t row = 0; row < json_array_size(table); row++) {
        for (size_t column = 0; (cell = cell_at(table, row, column)); column++) {
            bool is_number = column < strlen(sides) && sides[column] == 'r';
            bool is_last = !cell_at(table, row, column + 1);
            int padding = (int)(widths[column] - count_characters(cell));
            fprintf(stream, "%s%*s%s%*s", column ? "  " : "", is_number ? padding : 0, "", cell,
                    is_number || is_last ? 0 : padding, "");
        }
        fputc('\n', stream);
    }
}

double unsuccessful_requests(json_t *program) {
    json_t *counts = json_object_get(program, "requests");
    return field_number(counts, "failed") + field_number(counts, "rejected") +
           field_number(counts, "cancelled");
}

double all_requests(json_t *program) {
    return field_number(json_object_get(program, "requests"), "succeeded") +
           unsuccessful_requests(program);
}
