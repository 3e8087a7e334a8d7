#include "service/settings.h"

#include "base/checked.h"
#include "base/error.h"
#include "program/backends.h"
#include "store/store.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define USUAL_QUEUE 1024
#define USUAL_TIMEOUT_NS 60000000000
#define USUAL_SESSIONS 4096
#define USUAL_SESSION_BYTES ((size_t)1 << 30)
#define USUAL_SESSION_IDLE_NS 600000000000

static const struct { const char *name, *value, *help; } known[] = {SETTING_OPTIONS};

bool is_setting(const char *key) {
    for (size_t i = 0; i < ROTA_COUNT(known); i++)
        if (strcmp(known[i].name, key) == 0)
            return true;
    return false;
}

rota_status read_number(const char *name, const char *text, double least, double most,
                        bool is_whole, double *number, rota_error *error) {
    static const char units[] = "KMG";
    char *end = NULL;
    *number = strtod(text, &end);
    const char *unit = end != text && *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        *number = floor(ldexp(*number, 10 * (int)(unit - units + 1)));
        end += end[1] == 'i' ? 2 : 1; /* as Kubernetes writes them */
    }
    if (end == text || *end || !(*number >= least && *number <= most) ||
        (is_whole && *number != floor(*number)))
        return rota_fail(error, ROTA_INVALID, "%s needs a %snumber from %.15g to %.15g, not \"%s\"",
                         name, is_whole ? "whole " : "", least, most, text);
    return ROTA_OK;
}

rota_status read_seconds(const char *name, const char *text, double least, double most,
                         double *seconds, rota_error *error) {
    static const struct {
        const char *suffix;
        double seconds;
    } units[] = {{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
    char *end = NULL;
    double count = strtod(text, &end);
    for (size_t i = 0; end != text && i < ROTA_COUNT(units); i++) {
        if (strcmp(end, units[i].suffix) != 0)
            continue;
        *seconds = count * units[i].seconds;
        if (*seconds >= least && *seconds <= most)
            return ROTA_OK;
        return rota_fail(error, ROTA_INVALID, "%s needs from %.15g to %.15g seconds, not \"%s\"",
                         name, least, most, text);
    }
    return read_number(name, text, least, most, false, seconds, error);
}

static rota_status read_cpus(const char *text, rota_cpus *cpus, rota_error *error) {
    for (const char *at = text; isdigit((unsigned char)*at); at++) {
        char *end;
        unsigned long first = strtoul(at, &end, 10);
        unsigned long last =
            end[0] == '-' && isdigit((unsigned char)end[1]) ? strtoul(end + 1, &end, 10) : first;
        if (first > last || last >= ROTA_MAX_CPUS || (*end && *end != ','))
            break;
        for (; first <= last; first++)
            cpus->words[first / 64] |= (uint64_t)1 << first % 64;
        if (!*(at = end))
            return ROTA_OK;
    }
    return rota_fail(error, ROTA_INVALID, "cpus needs a list such as 0-3,8, up to %d, not \"%s\"",
                     ROTA_MAX_CPUS - 1, text);
}

static rota_status read_backend(const char *text, rota_error *error) {
    rota_backend_list list = {0};
    if (strcmp(text, "auto") != 0)
        ROTA_TRY(rota_backends_parse(text, &list, error));
    if (list.items->kind == ROTA_ON_THREAD)
        return rota_fail(error, ROTA_INVALID,
                         "a server runs programs only in a sandbox, which \"thread\" lacks");
    return ROTA_OK;
}

static rota_status check_controls(const char *text, rota_error *error) {
    size_t count = 0;
    for (size_t length; *text; text += length + (text[length] == ','), count++)
        if ((length = strcspn(text, ",")) > MAX_PROGRAM_NAME)
            return rota_fail(error, ROTA_LIMIT, "a name in controls is past the limit of %d bytes",
                             MAX_PROGRAM_NAME);
    if (count >= ROTA_MAX_TARGETS)
        return rota_fail(error, ROTA_LIMIT, "%zu names in controls is past the limit of %d", count,
                         ROTA_MAX_TARGETS - 1);
    return ROTA_OK;
}

static rota_status check_alone(const char *text, rota_error *error) {
    if (strcmp(text, "show") != 0 && strcmp(text, "run") != 0 && strcmp(text, "stop") != 0)
        return rota_fail(error, ROTA_INVALID, "alone must be show, run or stop, not \"%s\"", text);
    return ROTA_OK;
}

rota_status read_truth(const char *name, const char *text, bool *truth, rota_error *error) {
    *truth = strcmp(text, "true") == 0 || strcmp(text, "1") == 0;
    if (!*truth && strcmp(text, "false") != 0 && strcmp(text, "0") != 0)
        return rota_fail(error, ROTA_INVALID, "%s must be true or false, not \"%s\"", name, text);
    return ROTA_OK;
}

static rota_status read_words(const char *key, const char *text, settings *result, bool *is_read,
                              rota_error *error) {
    rota_resident_options *resident = &result->resident;
    *is_read = true;
    if (strcmp(key, "backend") == 0)
        return read_backend(resident->backend = text, error);
    if (strcmp(key, "cpus") == 0)
        return read_cpus(text, &resident->limits.cpus, error);
    if (strcmp(key, "controls") == 0)
        return check_controls(text, error);
    if (strcmp(key, "alone") == 0)
        return check_alone(result->alone = text, error);
    if (strcmp(key, "durable") == 0)
        return read_truth(key, text, &result->is_durable, error);
    if (strcmp(key, "rate") == 0 && strcmp(text, "inf") == 0)
        resident->policy = ROTA_CONTINUOUS;
    else if (strcmp(key, "nice") == 0 && strcmp(text, "idle") == 0)
        resident->limits.is_idle = true;
    else
        *is_read = false;
    return ROTA_OK;
}

static rota_status read_setting(const char *key, const char *text, settings *result,
                                rota_error *error) {
    rota_resident_options *resident = &result->resident;
    bool is_read;
    ROTA_TRY(read_words(key, text, result, &is_read, error));
    if (is_read)
        return ROTA_OK;
    double number = 0;
#define IF_NUMBER(name, least, most, is_whole, action)                                             \
    if (strcmp(key, name) == 0) {                                                                  \
        ROTA_TRY(read_number(name, text, least, most, is_whole, &number, error));                  \
        action;                                                                                    \
        return ROTA_OK;                                                                            \
    }
#define IF_SECONDS(name, least, most, nanoseconds)                                                 \
    if (strcmp(key, name) == 0) {                                                                  \
        ROTA_TRY(read_seconds(name, text, least, most, &number, error));                           \
        (nanoseconds) = (uint64_t)(number * 1e9);                                                  \
        return ROTA_OK;                                                                            \
    }
    IF_SECONDS("timeout", 0.001, 1e9, resident->timeout_ns)
    IF_NUMBER("rate", 0.001, 1e5, false, resident->period_ns = (uint64_t)(1e9 / number);
              resident->policy = ROTA_PERIODIC)
    IF_NUMBER("queue", 1, ROTA_MAX_CAPACITY, true, result->batcher.capacity = (uint32_t)number)
    IF_NUMBER("batch", 1, ROTA_MAX_BATCH, true, result->batcher.most_active = (uint32_t)number)
    IF_SECONDS("linger", 0, 60, result->batcher.linger_ns)
    IF_NUMBER("scalar-rank", 0, 1, true, result->scalar_rank = (uint32_t)number)
    IF_NUMBER("sessions", 1, MAX_SESSIONS, true, result->sessions.count = (size_t)number)
    IF_NUMBER("session-memory", 1, 0x1p50, true, result->sessions.bytes = (size_t)number)
    IF_SECONDS("session-idle", 0.001, 1e9, result->sessions.idle_ns)
    IF_NUMBER("threads", 1, ROTA_MAX_THREADS, true, resident->threads = (uint32_t)number)
    IF_NUMBER("memory", 1 << 20, 0x1p50, true, resident->limits.memory_bytes = (uint64_t)number)
    IF_NUMBER("cpu-share", 0.01, ROTA_MAX_CPUS, false, resident->limits.cpu_share = number)
    IF_NUMBER("nice", -20, 19, true, resident->limits.nice = (int32_t)number)
    return rota_fail(error, ROTA_INVALID, "no setting is named \"%s\"", key);
}

rota_status read_settings(json_t *json, settings *result, rota_error *error) {
    /* A batcher has one step out at a time, and a replay one task. */
    *result = (settings){
        {sizeof result->resident, .tasks = 1, .nodes = 1, .timeout_ns = USUAL_TIMEOUT_NS},
        {sizeof result->batcher, .capacity = USUAL_QUEUE},
        "show",
        true,
        {USUAL_SESSIONS, USUAL_SESSION_BYTES, USUAL_SESSION_IDLE_NS}};
    const char *key;
    json_t *value;
    json_object_foreach(json, key, value) {
        if (!json_is_string(value))
            return rota_fail(error, ROTA_INVALID, "setting \"%s\" is not a string", key);
        ROTA_TRY(read_setting(key, json_string_value(value), result, error));
    }
    return ROTA_OK;
}

rota_status hold_to_wasm(settings *chosen, rota_error *error) {
    const char *asked = chosen->resident.backend;
    if (asked && strcmp(asked, "auto") != 0 && strcmp(asked, "wasm") != 0)
        return rota_fail(error, ROTA_INVALID,
                         "this server is --wasm-only, and the program's back end is set to \"%s\": "
                         "load it with --backend wasm",
                         asked);
    chosen->resident.backend = "wasm";
    return ROTA_OK;
}
