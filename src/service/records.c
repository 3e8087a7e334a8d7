#include "service/records.h"

#include "store/store.h"

void set_text(json_t *record, const char *key, const char *text) {
    if (text && *text)
        json_object_set_new(record, key, json_string(text));
    else
        json_object_del(record, key);
}

static void set_number(json_t *record, const char *key, json_int_t number) {
    if (number != UNNUMBERED)
        json_object_set_new(record, key, json_integer(number));
    else
        json_object_del(record, key);
}

void change_number(json_t *record, json_int_t number) {
    json_int_t highest = json_integer_value(json_object_get(record, "version"));
    if (record_number(record, "highest_version") > highest)
        highest = record_number(record, "highest_version");
    json_int_t version = number == UNNUMBERED ? highest + 1 : number;
    /* The folder has another file now, so a rollback may not claim its number. */
    if (number == record_number(record, "previous_version"))
        json_object_del(record, "previous_version");
    set_number(record, "version", version);
    set_number(record, "folder_version", number);
    set_number(record, "highest_version", highest > version ? highest : UNNUMBERED);
}

void change_file(json_t *record, json_t *old, const char *file, json_int_t number) {
    set_text(record, "previous", record_text(old, "file"));
    set_number(record, "previous_version", record_number(old, "folder_version"));
    set_text(record, "file", file);
    change_number(record, number);
}

void change_settings(json_t *record, json_t *given) {
    if (!json_is_object(json_object_get(record, "settings")))
        json_object_set_new(record, "settings", json_object());
    const char *key;
    json_t *value;
    json_object_foreach(given, key, value) {
        set_text(json_object_get(record, "settings"), key, json_string_value(value));
    }
}
