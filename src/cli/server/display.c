#include "cli/server/display.h"

#include "base/text.h"

#include <stdlib.h>

plain_text make_plain(const char *text) {
    plain_text plain = {""};
    snprintf(plain.text, sizeof plain.text, "%s", text);
    rota_copy_foreign_text(plain.text, sizeof plain.text, plain.text);
    return plain;
}

plain_text field_text(json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    plain_text plain = make_plain(json_is_string(value) ? json_string_value(value) : "-");
    if (json_is_integer(value))
        snprintf(plain.text, sizeof plain.text, "%lld", json_integer_value(value));
    return plain;
}

double field_number(json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

plain_text bytes_text(double bytes) {
    const char *unit = "KMGT";
    double count = bytes / 1024;
    for (; count >= 1024 && unit[1]; unit++)
        count /= 1024;
    plain_text plain = {"-"};
    if (bytes > 0)
        snprintf(plain.text, sizeof plain.text, "%.1f%c", count, *unit);
    return plain;
}

exit_code report_foreign(exit_code code, const rota_error *error) {
    rota_error plain = *error;
    rota_copy_foreign_text(plain.message, sizeof plain.message, plain.message);
    return report(code, &plain);
}

/* JSON escapes only the controls below the space, which leaves U+007F to U+009F. */
static int put_json(const char *text, size_t size, void *stream) {
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t i = 0; i < size; i++) {
        bool is_high_control = bytes[i] == 0xC2 && i + 1 < size && bytes[i + 1] < 0xA0;
        i += is_high_control;
        if (is_high_control || bytes[i] == 0x7F)
            fprintf(stream, "\\u%04X", bytes[i]);
        else
            fputc(bytes[i], stream);
    }
    return 0;
}

void print_json(FILE *stream, json_t *json, size_t flags) {
    json_dump_callback(json, put_json, stream, flags | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
}

void print_change(json_t *program) {
    printf("%s: %s, version %s\n", field_text(program, "name").text,
           field_text(program, "state").text, field_text(program, "version").text);
    if (json_is_true(json_object_get(program, "kept_state")) && fflush(stdout) == 0)
        fputs("rota: the state was carried over\n", stderr);
}

void print_models(json_t *program, const char *before) {
    json_t *models = json_object_get(program, "models");
    size_t count = json_array_size(models);
    if (count == 0 ||
        (count == 1 && json_equal(json_array_get(models, 0), json_object_get(program, "name"))))
        return;
    printf("%s%s: serves", before, field_text(program, "name").text);
    for (size_t i = 0; i < count; i++) {
        const char *model = json_string_value(json_array_get(models, i));
        printf("%s %s", i ? "," : "", make_plain(model ? model : "-").text);
    }
    putchar('\n');
}
