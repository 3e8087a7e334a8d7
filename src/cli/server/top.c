/* rota top */
#include "base/checked.h"
#include "base/stream.h"
#include "cli/server/client.h"
#include "cli/server/display.h"
#include "cli/server/failure_view.h"
#include "cli/server/table.h"
#include "service/settings.h"

#include <curses.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PATIENCE_MS = 2000, /* keys wait while a request does */
    HEADINGS_LINE = 2
};

typedef struct view {
    client *server;
    json_t *now, *before; /* the last two answers; `before` may be null */
    rota_error failure;   /* of the last request */
} view;

static double uptime_of(json_t *answer) {
    return field_number(json_object_get(answer, "server"), "uptime_seconds");
}

static bool agree_on(json_t *one, json_t *other, const char *key) {
    return json_equal(json_object_get(one, key), json_object_get(other, key));
}

/* Null if it is new, or the server is, since the counts then began again. */
static json_t *find_earlier(const view *self, json_t *program) {
    if (uptime_of(self->now) <= uptime_of(self->before) ||
        !agree_on(json_object_get(self->now, "server"), json_object_get(self->before, "server"),
                  "pid"))
        return NULL;
    size_t index;
    json_t *each;
    json_array_foreach(json_object_get(self->before, "programs"), index, each) {
        if (agree_on(each, program, "name"))
            return each;
    }
    return NULL;
}

static double steps(json_t *program) {
    return field_number(program, "steps") + field_number(program, "runs");
}

static double cpu_percent_seconds(json_t *program) {
    return 100 * field_number(program, "cpu_seconds");
}

static json_t *rate_of(const view *self, json_t *program, double (*total)(json_t *program)) {
    json_t *earlier = find_earlier(self, program);
    if (!earlier)
        return json_string("-");
    double seconds = uptime_of(self->now) - uptime_of(self->before);
    return json_sprintf("%.1f", fmax(total(program) - total(earlier), 0) / seconds);
}

static json_t *time_of(const view *self, json_t *program, const char *key) {
    json_t *earlier = find_earlier(self, program);
    return earlier ? mean_time(program, earlier, key) : json_string("-");
}

static json_t *make_table(const view *self) {
    json_t *table = json_array();
    add_program_row(table, NULL,
                    json_pack("[sssssssss]", "CPU%", "MEMORY", "REQ/S", "FAIL/S", "STEP/S",
                              "QUEUED", "QUEUE", "COMPUTE", "CRASHES"));
    size_t index;
    json_t *each;
    json_array_foreach(json_object_get(self->now, "programs"), index, each) {
        add_program_row(
            table, each,
            json_pack("[osooosoos]", rate_of(self, each, cpu_percent_seconds),
                      bytes_text(field_number(each, "memory_bytes")).text,
                      rate_of(self, each, all_requests), rate_of(self, each, count_failures),
                      rate_of(self, each, steps), field_text(each, "queued").text,
                      time_of(self, each, "queue_seconds"), time_of(self, each, "compute_seconds"),
                      field_text(each, "crashes").text));
    }
    return table;
}

static void drop_column(json_t *table, char *sides, const char *heading) {
    size_t column, index;
    json_t *cell, *row;
    json_array_foreach(json_array_get(table, 0), column, cell) {
        if (strcmp(json_string_value(cell), heading) != 0)
            continue;
        json_array_foreach(table, index, row) {
            json_array_remove(row, column);
        }
        memmove(sides + column, sides + column + 1, strlen(sides + column));
        return;
    }
}

/* Returns how many columns the terminal has no room for. */
static size_t print_view(const view *self, FILE *stream) {
    static const char *const least_needed[] = {"PID",    "BACKEND", "VERSION", "STEP/S", "CRASHES",
                                               "QUEUED", "MEMORY",  "CPU%",    "QUEUE",  "COMPUTE",
                                               "FAIL/S", "REQ/S",   "STATE"};
    json_t *server = json_object_get(self->now, "server");
    fprintf(stream, "Rota %s at %s, up %.0f s, connections: %s. q quits.\n%s\n",
            field_text(server, "version").text, field_text(server, "address").text,
            uptime_of(self->now), field_text(server, "connections").text,
            self->failure.status ? make_plain(self->failure.message).text : "");
    json_t *table = make_table(self);
    char sides[] = PROGRAM_SIDES "rrrrrrrrr";
    size_t dropped = 0;
    while (dropped < ROTA_COUNT(least_needed) && table_width(table) > (size_t)COLS)
        drop_column(table, sides, least_needed[dropped++]);
    print_table(stream, table, sides);
    json_decref(table);
    print_failure_summaries(stream, self->now, "\n");
    return dropped;
}

static void draw_line(int row, const char *text) {
    move(row, 0);
    clrtobot(); /* what a long line wrapped onto this one */
    addstr(text);
}

static void add_count(char *text, size_t room, size_t count, const char *noun) {
    size_t used = strlen(text);
    if (count > 0)
        snprintf(text + used, room - used, "%s %zu %s%s", used ? "," : "Hidden:", count, noun,
                 count == 1 ? "" : "s");
}

/* On the last line, which may so hide one more. */
static void draw_notice(const view *self, size_t lines, size_t columns) {
    size_t programs = json_array_size(json_object_get(self->now, "programs"));
    size_t shown = (size_t)LINES - 1, table_end = HEADINGS_LINE + 1 + programs;
    char text[128] = "";
    add_count(text, sizeof text, rota_min(programs, table_end - rota_min(table_end, shown)),
              "program");
    add_count(text, sizeof text, lines - rota_min(lines, rota_max(shown, table_end)),
              "failure line");
    add_count(text, sizeof text, columns, "column");
    draw_line(LINES - 1, text);
    mvchgat(LINES - 1, 0, -1, A_REVERSE, 0, NULL);
}

static void draw(const view *self) {
    char *text = NULL;
    size_t size, lines = 0;
    FILE *stream = rota_open_memory_stream(&text, &size);
    if (!stream)
        return;
    size_t hidden_columns = print_view(self, stream);
    fclose(stream);
    erase();
    for (char *rest = text, *line; (line = strsep(&rest, "\n")); lines += rest != NULL)
        if (lines < (size_t)LINES)
            draw_line((int)lines, line);
    mvchgat(HEADINGS_LINE, 0, -1, A_REVERSE, 0, NULL);
    if (lines > (size_t)LINES || hidden_columns > 0)
        draw_notice(self, lines, hidden_columns);
    refresh();
    free(text);
}

static void update(view *self) {
    json_decref(self->before);
    self->before = NULL;
    self->failure.status = fetch_programs(self->server, PATIENCE_MS, &self->failure);
    if (self->failure.status == ROTA_OK) {
        self->before = self->now;
        self->now = json_incref(self->server->json);
    }
}

/* A terminal that has hung up gives no key, and does not wait either. */
static void watch(view *self, uint64_t interval_ns) {
    uint64_t due = rota_now() + interval_ns;
    for (int key = ERR; key != 'q' && key != 'Q' && isatty(STDIN_FILENO); key = getch()) {
        if (rota_now() >= due) {
            update(self);
            due = rota_now() + interval_ns;
        }
        draw(self);
        uint64_t now = rota_now();
        timeout(now < due ? (int)((due - now) / 1000000) + 1 : 0);
    }
}

static exit_code show(view *self, uint64_t interval_ns) {
    setlocale(LC_CTYPE, "");
    SCREEN *screen = newterm(NULL, stdout, stdin);
    if (!screen)
        return report(EXIT_FAILED,
                      &(rota_error){ROTA_UNSUPPORTED, "TERM does not name a known terminal"});
    cbreak();
    noecho();
    curs_set(0);
    watch(self, interval_ns);
    endwin();
    delscreen(screen);
    return EXIT_DONE;
}

static exit_code top(client *server, const options *given) {
    const char *interval = own_value(given, "interval");
    double seconds;
    rota_error error;
    if (read_seconds("--interval", interval ? interval : "1", 0.01, 3600, &seconds, &error))
        return report(EXIT_USAGE, &error);
    view self = {server};
    update(&self);
    exit_code code = self.failure.status ? report_foreign(EXIT_FAILED, &self.failure)
                                         : show(&self, (uint64_t)(seconds * 1e9));
    json_decref(self.now);
    json_decref(self.before);
    return code;
}

static exit_code run(const options *given) {
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return misuse(&top_command, "this needs a terminal: `rota ps` does not");
    return with_client(given, top);
}

static const own_option own_options[] = {
    {"interval", "SECONDS", "between updates (default: 1)"},
    ADDRESS_OPTIONS,
    {0},
};

const command top_command = {
    .name = "top",
    .usage = "[--interval SECONDS]",
    .summary = "Watch a server's programs",
    .details = "Rates, and a request's mean QUEUE and COMPUTE, are over the last interval.\n"
               "A CPU% of 100 is one CPU. q quits.\n",
    .option_letters = "",
    .own_options = own_options,
    .run = run,
};
