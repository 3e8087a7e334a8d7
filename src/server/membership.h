/* A server as a member of a fleet. Every program that can be placed is in the fleet's hands, even
 * while it runs locally, except while a control action replaces it or its state. */
#ifndef ROTA_SERVER_MEMBERSHIP_H
#define ROTA_SERVER_MEMBERSHIP_H

#include "server/actions.h"

/* On the loop. Without a fleet in the options, these do nothing. */
rota_status begin_membership(server *self, rota_error *error);
void end_membership(server *self);

/* From the job that starts the server. */
void hand_all_to_fleet(server *self);

/* Does the job's `action`. One that would change a program under its fleet is refused. */
action act_beside_fleet;

#endif
