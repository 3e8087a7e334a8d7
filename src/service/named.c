/* Loading what the command line names, by itself or by its directory.
 *
 * A record's "named" has what that last gave, and only what differs from it is applied. So the
 * owner's uploads, rollbacks and stops last through restarts and polls. */
#include "service/actions.h"
#include "service/log.h"
#include "service/records.h"
#include "service/service.h"

#include <stdlib.h>
#include <string.h>

/* One of a source's files, once it has been read. */
typedef struct named_file {
    digest hash;
    json_int_t number;
    char path[PATH_MAX];
} named_file;

/* The caller owns them. A program that has lost its section, and has no source, is given none. */
static json_t *named_settings(const job *self) {
    const service_options *options = self->model->service->options;
    json_t *own = json_object_get(options->own_settings, self->model->name);
    return own || self->source ? json_deep_copy(own ? own : options->settings) : json_object();
}

bool has_lost_section(const model *of) {
    json_t *last = json_object_get(of->record, "named");
    return of->service->options->config && !json_object_get(last, "file") &&
           json_object_size(json_object_get(last, "settings")) > 0;
}

/* A flag that is left out stays in force, unless it gave up safety. A config file says it all. */
static bool lapses(json_t *last, const char *key) {
    return json_is_true(json_object_get(last, "has_config")) || strcmp(key, "durable") == 0 ||
           strcmp(key, "alone") == 0;
}

static void apply_settings(const job *self, json_t *record, bool has_new_file) {
    const model *of = self->model;
    json_t *last = json_object_get(of->record, "named");
    json_t *given = named_settings(self);
    json_t *changed = json_copy(given);
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(last, "settings"), key, value) {
        if (!has_new_file && json_equal(value, json_object_get(changed, key)))
            json_object_del(changed, key);
        if (lapses(last, key) && !json_object_get(given, key) &&
            json_equal(value, json_object_get(json_object_get(of->record, "settings"), key)))
            json_object_set_new(changed, key, json_string(""));
    }
    change_settings(record, changed);
    json_decref(changed);
    json_t *named = last ? json_copy(last) : json_object();
    json_object_set_new(named, "settings", given);
    if (of->service->options->config)
        json_object_set_new(named, "has_config", json_true());
    else
        json_object_del(named, "has_config");
    json_object_set_new(record, "named", named);
}

/* A record that is older than "named" knows its files alone. */
static bool is_new(json_t *old, const named_file *file) {
    json_t *last = json_object_get(old, "named");
    if (!json_object_get(last, "file"))
        return strcmp(file->hash.text, record_text(old, "file")) != 0 &&
               strcmp(file->hash.text, record_text(old, "previous")) != 0;
    json_int_t number = record_number(last, "version");
    return strcmp(file->hash.text, record_text(last, "file")) != 0 ||
           (number != UNNUMBERED && file->number != UNNUMBERED && number != file->number);
}

/* The "version" and "file" of the highest folder that has loaded, even if it is gone. */
static json_t *highest_folder(json_t *record) {
    json_t *last = json_object_get(record, "named"), *highest = json_object_get(last, "highest");
    return highest ? highest : last;
}

static void apply_file(json_t *record, json_t *old, const named_file *file, bool has_new_file) {
    if (has_new_file && strcmp(file->hash.text, record_text(old, "file")) != 0)
        change_file(record, old, file->hash.text, file->number);
    bool is_in_force = strcmp(file->hash.text, record_text(record, "file")) == 0;
    if (is_in_force)
        set_text(record, "source", file->path);
    if (is_in_force && file->number != UNNUMBERED)
        change_number(record, file->number);
    json_t *named = json_object_get(record, "named");
    json_t *highest = highest_folder(old);
    json_object_del(named, "highest");
    if (file->number != UNNUMBERED && file->number < record_number(highest, "version"))
        json_object_set_new(named, "highest",
                            json_pack("{sI ss}", "version", record_number(highest, "version"),
                                      "file", record_text(highest, "file")));
    set_text(named, "file", file->hash.text);
    json_object_del(named, "version");
    if (file->number != UNNUMBERED)
        json_object_set_new(named, "version", json_integer(file->number));
}

/* Going down to an earlier folder, and up again, may only mean that the directory is being copied.
 */
static bool is_new_build(json_t *old, const named_file *file) {
    json_t *highest = highest_folder(old);
    json_int_t top = record_number(highest, "version");
    if (file->number == UNNUMBERED || file->number > top)
        return true;
    if (file->number == top)
        return strcmp(file->hash.text, record_text(highest, "file")) != 0;
    return file->number == record_number(json_object_get(old, "named"), "version");
}

static void limit_reset(job *self, json_t *record, const named_file *file) {
    json_t *old = self->model->record;
    bool is_other = strcmp(record_text(record, "file"), record_text(old, "file")) != 0;
    bool is_due = file && is_other && is_new_build(old, file);
    if (self->resets && !is_due && (is_other || !self->is_watched))
        log_event("reset-skipped", self->model->name,
                  "its file is not new: `rota state reset` resets it");
    self->resets &= is_due;
}

/* `file` may be null. */
static json_t *record_for_named(job *self, const named_file *file) {
    json_t *old = self->model->record;
    bool has_new_file = file && is_new(old, file);
    bool starts = !self->is_named || !old || (has_new_file && !self->is_watched);
    json_t *record = with_status(old, starts ? "running" : record_text(old, "status"));
    apply_settings(self, record, has_new_file);
    if (file)
        apply_file(record, old, file, has_new_file);
    if (self->is_named)
        limit_reset(self, record, file);
    else
        change_settings(record, self->settings);
    return record;
}

/* The file is copied and then checked, so one that is being written cannot pass. */
static rota_status load_path(job *self, const char *path, json_int_t number, rota_error *error) {
    named_file file = {.number = number};
    rota_file opened;
    ROTA_TRY_IN(rota_file_open(path, &opened, error), error, "%s", path);
    if (!realpath(path, file.path))
        *file.path = '\0';
    file.hash = digest_of(opened.contents);
    rota_status status = store_and_load(self, record_for_named(self, &file), opened.contents,
                                        file.hash, &opened.pages, error);
    if (status != ROTA_OK && !*self->refused.text)
        self->refused = file.hash;
    ROTA_TRY_IN(status, error, "%s", path);
    return ROTA_OK;
}

/* A link that is pointed at a copy changes the record's source, which is no news. */
static void log_load(const job *self, json_t *before, const char *path) {
    json_t *now = self->model->record;
    if (record_number(before, "version") == record_number(now, "version") &&
        strcmp(record_text(before, "file"), record_text(now, "file")) == 0)
        return;
    char text[PATH_MAX + 32];
    snprintf(text, sizeof text, "%s%s", path,
             self->kept_state         ? ": the state was carried over"
             : before && self->resets ? ": the state was reset"
                                      : "");
    log_event("load", self->model->name, text);
}

/* Returns whether it loaded. Only the first failure is kept. */
static bool try_file(job *self, json_t *file, rota_error *first) {
    json_t *before = json_incref(self->model->record);
    const char *path = record_text(file, "path");
    bool resets = self->resets;
    rota_error error;
    error.status = load_path(self, path, record_number(file, "version"), &error);
    if (error.status != ROTA_OK && first->status == ROTA_OK)
        *first = error;
    if (error.status == ROTA_OK && (self->is_watched || first->status != ROTA_OK))
        log_load(self, before, path);
    self->resets = resets;
    json_decref(before);
    return error.status == ROTA_OK;
}

/* It takes the highest version that loads, but goes below the last one only if that one's folder is
 * gone. A client is told of the highest one's failure instead. */
rota_status load_named(job *self, rota_error *error) {
    const model *of = self->model;
    if (self->is_watched && has_status(of->record, "unloaded"))
        return ROTA_OK;
    json_int_t last = record_number(json_object_get(of->record, "named"), "version");
    bool has_tried = false;
    *error = (rota_error){0};
    size_t index;
    json_t *file;
    json_array_foreach(json_object_get(self->source, "files"), index, file) {
        if (json_object_get(file, "path")) {
            has_tried = true;
            if (try_file(self, file, error) || !self->is_named)
                break;
        }
        if (record_number(file, "version") == last)
            break;
    }
    return has_tried ? error->status : load_record(self, record_for_named(self, NULL), error);
}

/* A file that was named by itself is read again only while it is the record's source. */
bool find_source(job *self) {
    const model *of = self->model;
    listing found = list_sources(of->service->paths);
    self->source = json_incref(json_object_get(found.sources, of->name));
    clear_listing(&found);
    size_t index;
    json_t *each;
    json_array_foreach(of->service->paths, index, each) {
        if (of->record && !json_is_true(json_object_get(each, "is_directory")) &&
            record_number(each, "version") == UNNUMBERED &&
            strcmp(record_text(each, "path"), record_text(self->source, "path")) == 0)
            return false;
    }
    return self->source != NULL;
}

/* Whether both are VERSION/model.rota in one folder. */
static bool is_beside(const char *path, const char *stored) {
    char real[PATH_MAX];
    if (!realpath(path, real))
        snprintf(real, sizeof real, "%s", path);
    for (int i = 0; i < 2 && strrchr(real, '/'); i++)
        *strrchr(real, '/') = '\0';
    size_t length = strlen(real);
    if (strncmp(stored, real, length) != 0 || stored[length] != '/')
        return false;
    stored += length + 1;
    return strcmp(stored + strspn(stored, "0123456789"), "/model.rota") == 0;
}

json_t *paths_as_stored(const service *self) {
    json_t *paths = json_array(), *each;
    const char *stored = record_text(json_object_get(self->store->programs, "model"), "source");
    size_t index;
    json_array_foreach(self->options->paths, index, each) {
        json_array_append_new(paths, each = json_copy(each));
        const char *name = record_text(each, "name");
        if (record_number(each, "version") != UNNUMBERED && strcmp(name, "model") != 0 &&
            !json_object_get(self->options->own_settings, name) &&
            is_beside(record_text(each, "path"), stored)) {
            set_text(each, "name", "model");
            json_object_del(each, "version");
        }
    }
    return paths;
}
