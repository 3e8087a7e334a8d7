#include "cli/server/failure_view.h"

#include "cli/server/display.h"
#include "cli/server/table.h"

#include <math.h>
#include <string.h>
#include <time.h>

static plain_text cause_text(const char *cause) {
    plain_text plain = make_plain(cause);
    for (char *at = plain.text; (at = strchr(at, '_'));)
        *at = ' ';
    return plain;
}

static plain_text time_text(json_t *failure) {
    time_t seconds = (time_t)fmin(fmax(field_number(failure, "time"), 0), 1e11);
    struct tm parts;
    plain_text plain = {"-"};
    if (localtime_r(&seconds, &parts))
        strftime(plain.text, sizeof plain.text, "%F %T", &parts);
    return plain;
}

static plain_text message_text(json_t *failure) {
    return json_is_string(json_object_get(failure, "message"))
               ? field_text(failure, "message")
               : make_plain("(its message needs the owner's token)");
}

static void print_summary(FILE *stream, const char *before, const char *whose, json_t *failures) {
    json_t *causes = json_object_get(failures, "causes");
    if (json_object_size(causes) == 0)
        return;
    fprintf(stream, "%s%s", before, whose);
    const char *cause, *joint = ":";
    json_t *count;
    json_object_foreach(causes, cause, count) {
        fprintf(stream, "%s %.0f %s", joint, json_number_value(count), cause_text(cause).text);
        joint = ",";
    }
    json_t *latest = json_array_get(json_object_get(failures, "recent"), 0);
    fprintf(stream, "\n  %s %s: %s\n", time_text(latest).text,
            cause_text(field_text(latest, "cause").text).text, message_text(latest).text);
}

void print_failure_summaries(FILE *stream, json_t *overview, const char *before) {
    size_t index;
    json_t *each;
    json_array_foreach(json_object_get(overview, "programs"), index, each) {
        char whose[sizeof(plain_text) + 16];
        snprintf(whose, sizeof whose, "%s: failures", field_text(each, "name").text);
        print_summary(stream, before, whose, json_object_get(each, "failures"));
    }
    print_summary(stream, before, "Requests that reached no program",
                  json_object_get(json_object_get(overview, "server"), "failures"));
}

void print_failure_table(json_t *recent) {
    json_t *table = json_pack("[[sssss]]", "LATEST", "COUNT", "MODEL", "CAUSE", "MESSAGE");
    size_t index;
    json_t *each;
    json_array_foreach(recent, index, each) {
        json_array_append_new(
            table,
            json_pack(
                "[sssso]", time_text(each).text, field_text(each, "count").text,
                field_text(each, "model").text, cause_text(field_text(each, "cause").text).text,
                json_sprintf("%s%s", json_is_true(json_object_get(each, "run")) ? "in a run: " : "",
                             message_text(each).text)));
    }
    print_table(stdout, table, "lr");
    json_decref(table);
}
