/* The server's config file. */
#include "cli/server/config.h"
#include "rig/fuzz.h"
#include "service/settings.h"
#include "store/store.h"

static const own_option known[] = {
    {"config", "PATH"}, {"port", "N"}, {"state-dir", "DIR"}, {"watch"}, {"allow-host", "NAMES"},
    SETTING_OPTIONS,    {0},
};

static void check_path(json_t *path) {
    const char *text = json_string_value(path);
    ensure(text && strlen(text) == json_string_length(path));
    ensure(*text == '/' || strncmp(text, "etc/", 4) == 0);
}

static void check_section(const char *name, json_t *section) {
    ensure(succeeds(check_program_name(name, &error)));
    if (json_object_get(section, "path"))
        check_path(json_object_get(section, "path"));
    json_object_del(section, "path");
    ensure(succeeds(read_settings(section, &(settings){0}, &error)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    config read;
    if (succeeds(parse_config((rota_bytes){size ? (const char *)data : "", size}, "etc/rota.yaml",
                              known, &read, &error))) {
        const char *key;
        size_t index;
        json_t *each;
        json_object_foreach(read.values, key, each) {
            ensure(json_is_string(each) && json_object_get(read.lines, key));
            ensure(strcmp(key, "config") != 0);
        }
        json_array_foreach(read.paths, index, each) check_path(each);
        json_object_foreach(read.programs, key, each) check_section(key, each);
        accepted_count++;
    }
    clear_config(&read);
    return 0;
}

void make_seeds(void) {
    add_quoted_seed("---\nport: 8000 # a comment\nstate-dir: ../state\nwatch: yes\nqueue: 1K\n"
                    "allow-host: [a, 'b']\npaths:\n  - models\n  - /b.rota\nprograms:\n  empty:\n"
                    "  halve:\n    path: halve.rota\n    durable: Off\n    cpus: [0-3, 8]\n"
                    "    timeout: &anchor 0.5\n    controls: a, b\n...\n");
    add_quoted_seed("{'port': 0, 'watch': false, 'paths': 'models', 'programs': {'p': {'rate': 30,"
                    "'memory': '512Mi', 'alone': 'stop', 'backend': ['opencl:1', 'process']}}}");
}
