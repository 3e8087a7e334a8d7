/* A program's settings. They are texts by name: the same as flags, in a query, and on disk. */
#ifndef ROTA_SERVICE_SETTINGS_H
#define ROTA_SERVICE_SETTINGS_H

#include "state/sessions.h"

#include <rota/resident.h>

#include <jansson.h>

/* For a list of a command's own options. */
#define SETTING_OPTIONS                                                                            \
    {"backend", "NAMES", "where it runs (default: its own list, or process or wasm)"},             \
        {"timeout", "SECONDS", "the longest that one step may run (default: 60)"},                 \
        {"rate", "HZ", "also run it by itself this often, or back to back with inf"},              \
        {"durable", "true|false", "false: reply before the state is on disk (default: true)"},     \
        {"alone", "show|run|stop", "what it does when cut off from its fleet (default: show)"},    \
        {"queue", "N", "rows that may be waiting or running (default: 1024)"},                     \
        {"batch", "N", "the most rows in a step; 1 turns batching off"},                           \
        {"linger", "SECONDS", "how long a lone request waits for company (default: 0)"},           \
        {"scalar-rank", "N", "1: scalars have the shape [1], as in Triton (default: 0)"},          \
        {"sessions", "N", "the most sessions at once (default: 4096)"},                            \
        {"session-memory", "BYTES", "the most state of all sessions (default: 1G)"},               \
        {"session-idle", "SECONDS", "a session ends after so long unused (default: 600)"},         \
        {"threads", "N", "threads that share a step (default: the CPUs)"},                         \
        {"memory", "BYTES", "the worker's limit, such as 512M"},                                   \
        {"cpu-share", "CPUS", "the worker's limit, such as 0.5; it needs a cgroup"},               \
        {"cpus", "LIST", "where the worker may run, such as 0-3,8"},                               \
        {"nice", "N", "the worker's niceness, or idle"}, {                                         \
        "controls", "NAMES", "programs that it may start and stop, as targets 1, 2 and so on"      \
    }

typedef struct settings {
    rota_resident_options resident; /* it points into the JSON */
    rota_batcher_options batcher;
    const char *alone; /* "show", "run" or "stop" */
    bool is_durable;
    session_limits sessions;
    uint32_t scalar_rank;
} settings;

bool is_setting(const char *key);

/* `json` may be null. Fails with ROTA_INVALID. */
rota_status read_settings(json_t *json, settings *result, rota_error *error);

/* For a server that runs only wasm: chooses that back end, or fails with ROTA_INVALID if another
 * was asked for. */
rota_status hold_to_wasm(settings *chosen, rota_error *error);

/* A number from `least` to `most`, which may end in K, M or G. Fails with ROTA_INVALID. */
rota_status read_number(const char *name, const char *text, double least, double most,
                        bool is_whole, double *number, rota_error *error);

/* The same, or a time that ends in ms, s, m or h. */
rota_status read_seconds(const char *name, const char *text, double least, double most,
                         double *seconds, rota_error *error);

/* Fails with ROTA_INVALID. */
rota_status read_truth(const char *name, const char *text, bool *truth, rota_error *error);

#endif
