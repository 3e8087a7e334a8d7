/* A served program's time by source line. Asking is what has its worker measure, for a while. */
#ifndef ROTA_SERVICE_PROFILE_H
#define ROTA_SERVICE_PROFILE_H

#include "service/model.h"

/* It takes over `profile`, which is as docs/openapi.json has it, or null if memory ran out. */
typedef void profile_handler(void *context, json_t *profile);

/* On the loop, as is `on_end`, which runs once, and perhaps before this returns. */
void get_profile(const model *of, profile_handler *on_end, void *context);

#endif
