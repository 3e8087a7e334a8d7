/* A fleet and its placements as text, from the server's descriptions. */
#ifndef ROTA_CLI_SERVER_FLEET_VIEW_H
#define ROTA_CLI_SERVER_FLEET_VIEW_H

#include <jansson.h>

void print_fleet(json_t *fleet);

/* `fleet` gives the machines their names. */
void print_placement(json_t *fleet, json_t *placement);

#endif
