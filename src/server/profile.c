/* The route that gives a program's time by source line. */
#include "service/profile.h"

#include "server/routes.h"

static void reply(void *asked, json_t *profile) {
    http_add_header(asked, "Cache-Control", "no-store");
    http_reply_json(asked, 200, profile);
}

void handle_profile(const routed *asked) {
    get_profile(asked->model, reply, asked->http);
}
