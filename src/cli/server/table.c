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

static size_t column_width(json_t *table, size_t column) {
    size_t width = 0;
    for (size_t row = 0; row < json_array_size(table); row++) {
        const char *cell = cell_at(table, row, column);
        width = cell ? rota_max(width, count_characters(cell)) : width;
    }
    return width;
}

size_t table_width(json_t *table) {
    size_t width = 0;
    for (size_t column = 0; cell_at(table, 0, column); column++)
        width += column_width(table, column) + (column ? 2 : 0);
    return width;
}

void print_table(FILE *stream, json_t *table, const char *sides) {
    size_t widths[MOST_COLUMNS];
    const char *cell;
    for (size_t column = 0; column < MOST_COLUMNS; column++)
        widths[column] = column_width(table, column);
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

double count_failures(json_t *program) {
    return field_number(json_object_get(program, "failures"), "total");
}

double all_requests(json_t *program) {
    json_t *counts = json_object_get(program, "requests");
    return field_number(counts, "succeeded") + field_number(counts, "failed") +
           field_number(counts, "rejected") + field_number(counts, "cancelled");
}

json_t *mean_time(json_t *program, json_t *earlier, const char *key) {
    json_t *now = json_object_get(program, "requests"),
           *then = json_object_get(earlier, "requests");
    double count = field_number(now, "succeeded") - field_number(then, "succeeded");
    double mean = count > 0 ? (field_number(now, key) - field_number(then, key)) / count : -1;
    return mean < 0          ? json_string("-")
           : mean < 999.5e-6 ? json_sprintf("%.0fus", mean * 1e6)
           : mean < 0.99995  ? json_sprintf("%.1fms", mean * 1e3)
                             : json_sprintf("%.2fs", mean);
}
