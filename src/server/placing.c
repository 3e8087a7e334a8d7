/* The routes that show the fleet, and change it. */
#include "server/server.h"

#include <string.h>

static rota_status check_has_fleet(const call *asked, rota_error *error) {
    if (!asked->server->fleet)
        return rota_fail(error, ROTA_NOT_FOUND,
                         "this server is in no fleet: start it with --etcd and --keys");
    return ROTA_OK;
}

static void show(const call *asked, const char *name) {
    rota_error error;
    if (check_has_fleet(asked, &error) != ROTA_OK) {
        reply_with_failure(asked->request, &error);
        return;
    }
    json_t *description = fleet_describe(asked->server->fleet, name);
    add_header(asked->request, "Cache-Control", "no-store");
    if (description || !name)
        reply_with_json(asked->request, HTTP_OK, description);
    else
        reply_with_error(asked->request, HTTP_NOTFOUND,
                         "no member runs a program named \"%.200s\" that can be placed", name);
}

void handle_fleet(const call *asked) {
    show(asked, NULL);
}

void handle_get_placement(const call *asked) {
    show(asked, asked->name);
}

static void answer(void *asked, const rota_error *outcome, json_t *description) {
    if (outcome->status == ROTA_OK)
        reply_with_json(asked, HTTP_OK, json_incref(description));
    else
        reply_with_failure(asked, outcome);
}

static rota_status check_may_be_placed(const call *asked, rota_error *error) {
    const model *own = find_model(asked->server, asked->name);
    if (!own || !own->deployment || own->deployment->program->place != ROTA_PLACE_LOCAL ||
        fleet_is_placed(asked->server->fleet, asked->name))
        return ROTA_OK;
    return rota_fail(error, ROTA_INVALID,
                     "\"%s\" only runs locally: to be placed, a program is made with the place "
                     "\"pin\" or \"split\"",
                     asked->name);
}

static rota_status send_wish(const call *asked, json_t *body, rota_error *error) {
    const char *mode;
    json_t *spec = NULL;
    json_error_t problem;
    if (json_unpack_ex(body, &problem, 0, "{ss s?o !}", "mode", &mode, "spec", &spec) != 0)
        return rota_fail(error, ROTA_INVALID,
                         "the body needs a \"mode\", and may have a \"spec\": %s", problem.text);
    char number[24];
    snprintf(number, sizeof number, "%lld", json_integer_value(spec));
    const char *text = json_is_integer(spec)         ? number
                       : !spec || json_is_null(spec) ? ""
                                                     : json_string_value(spec);
    if (!text)
        return rota_fail(error, ROTA_INVALID, "\"spec\" must be a string, such as \"0,1\"");
    ROTA_TRY(check_may_be_placed(asked, error));
    return fleet_place(asked->server->fleet, asked->name, mode, text, answer, asked->request,
                       error);
}

static rota_status place(const call *asked, rota_error *error) {
    ROTA_TRY(check_has_fleet(asked, error));
    ROTA_TRY(check_name(asked->name, error));
    rota_bytes text;
    ROTA_TRY(read_body(asked->server, asked->request, &text, error));
    if (text.size > MAX_JSON_BYTES)
        return rota_fail(error, ROTA_LIMIT, "the JSON is past the limit of 1 MiB");
    json_t *body;
    ROTA_TRY(parse_json(text, &body, error));
    rota_status status = send_wish(asked, body, error);
    json_decref(body);
    return status;
}

void handle_place(const call *asked) {
    rota_error error;
    if (place(asked, &error) != ROTA_OK)
        reply_with_failure(asked->request, &error);
}

void handle_forget_machine(const call *asked) {
    rota_error error;
    if (check_has_fleet(asked, &error) != ROTA_OK ||
        fleet_forget_machine(asked->server->fleet, asked->name, answer, asked->request, &error))
        reply_with_failure(asked->request, &error);
}
