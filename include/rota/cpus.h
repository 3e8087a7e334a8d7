/* Which CPUs there are to use. These functions cannot fail, and any thread may call them. */
#ifndef ROTA_CPUS_H
#define ROTA_CPUS_H

#include "base.h"

ROTA_BEGIN_DECLS

#define ROTA_MAX_CPUS 4096

/* CPU n is bit n % 64 of word n / 64. */
typedef struct rota_cpus {
    uint64_t words[ROTA_MAX_CPUS / 64];
} rota_cpus;

/* How many CPUs this thread may use: its affinity, capped by the cgroup's quota. */
ROTA_API unsigned rota_cpu_count(void);

/* The NUMA node of a device, or -1 if that is unknown. `device` is a PCI address such as
 * "0000:3b:00.0", or a device's directory in sysfs, such as "/sys/class/net/eth0". */
ROTA_API int rota_device_node(const char *device);

/* The CPUs on the device's node that this thread may use. If that is unknown or there are none,
 * all that it may use. */
ROTA_API rota_cpus rota_cpus_near(const char *device);

ROTA_END_DECLS

#endif
