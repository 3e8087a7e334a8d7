/* Which CPUs are near a device. `sysfs` is where sysfs is, so that tests can make one up. */
#ifndef ROTA_BASE_NUMA_H
#define ROTA_BASE_NUMA_H

#include <rota/cpus.h>

#define ROTA_SYSFS "/sys"

/* Those that this thread may use. */
rota_cpus rota_cpus_allowed(void);

int rota_device_node_in(const char *sysfs, const char *device);

/* Empty if there is no such node. */
rota_cpus rota_node_cpus_in(const char *sysfs, int node);

rota_cpus rota_cpus_near_in(const char *sysfs, const char *device, const rota_cpus *allowed);

#endif
