/* How many CPUs this process may really use. */
#include "base/checked.h"
#include "base/cpu.h"

#include <rota/cpus.h>

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reads up to two numbers from the file; anything else, such as "max", reads as 0. */
static void read_numbers(const char *directory, const char *name, long long numbers[2]) {
    char path[2 * PATH_MAX];
    char line[64] = "";
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        fclose(file);
    }
    char *rest = NULL;
    numbers[0] = strtoll(line, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static size_t quota_in(const char *directory, bool unified) {
    long long quota[2];
    read_numbers(directory, unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
    if (!unified) {
        long long period[2];
        read_numbers(directory, "cpu.cfs_period_us", period);
        quota[1] = period[0];
    }
    return quota[0] > 0 && quota[1] > 0 ? rota_div_up((size_t)quota[0], (size_t)quota[1])
                                        : SIZE_MAX;
}

/* Every ancestor's quota applies too. In a container only the top of the path may exist. */
static size_t least_quota(const char *root, char *group, bool unified) {
    size_t least = SIZE_MAX;
    for (;;) {
        char directory[PATH_MAX];
        snprintf(directory, sizeof directory, "%s/sys/fs/cgroup%s%s", root, unified ? "" : "/cpu",
                 group);
        least = rota_min(least, quota_in(directory, unified));
        char *slash = strrchr(group, '/');
        if (!slash)
            return least;
        *slash = '\0';
    }
}

static bool lists_cpu(char *controllers) {
    for (char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

unsigned rota_cgroup_cpus(const char *root) {
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    if (!file)
        return 0;
    size_t least = SIZE_MAX;
    while (fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        if (!group)
            continue;
        bool unified = !*controllers;
        if (unified || lists_cpu(controllers))
            least = rota_min(least, least_quota(root, group, unified));
    }
    fclose(file);
    return least > UINT_MAX ? 0 : (unsigned)least;
}

unsigned rota_cpu_count(void) {
    cpu_set_t allowed[8]; /* room for the 8,192 CPUs that Linux can have */
    if (sched_getaffinity(0, sizeof allowed, allowed) != 0)
        return 1;
    unsigned count = (unsigned)CPU_COUNT_S(sizeof allowed, allowed);
    unsigned quota = rota_cgroup_cpus("");
    return quota && quota < count ? quota : count;
}
