/* Choosing a group by key, and a driver or CPUs by NUMA node. */
#include "batch_rig.h"

#include "base/directory.h"
#include "base/numa.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

/* These may never change: users keep data by them. */
TEST(routes_have_known_values) {
    static const struct {
        const char *key;
        uint32_t among_10, among_1000, among_most;
    } known[] = {
        {"", 1, 526, 3100516602},
        {"a", 4, 181, 3993529796},
        {"tenant-17", 5, 931, 1702063541},
        {"a key that is longer than one block of the hash", 0, 609, 1840663295},
    };
    for (size_t i = 0; i < ROTA_COUNT(known); i++) {
        size_t size = strlen(known[i].key);
        assert_int_equal(rota_route(known[i].key, size, 0), 0);
        assert_int_equal(rota_route(known[i].key, size, 1), 0);
        assert_int_equal(rota_route(known[i].key, size, 10), known[i].among_10);
        assert_int_equal(rota_route(known[i].key, size, 1000), known[i].among_1000);
        assert_int_equal(rota_route(known[i].key, size, UINT32_MAX), known[i].among_most);
    }
    assert_int_equal(rota_route(NULL, 0, 1000), rota_route("", 0, 1000));
}

TEST(keys_move_only_to_a_new_group) {
    for (uint64_t key = 0; key < 2000; key++)
        for (uint32_t count = 1, before = 0; count < 100; count++) {
            uint32_t after = rota_route(&key, sizeof key, count + 1);
            assert_true(after == before || after == count);
            before = after;
        }
}

TEST(keys_spread_evenly) {
    enum {
        SHARE = 2500, /* with a deviation of under 50 */
        MOST = 64
    };
    static const uint32_t counts[] = {2, 3, 7, MOST};
    for (size_t i = 0; i < ROTA_COUNT(counts); i++) {
        size_t shares[MOST] = {0};
        for (uint64_t key = 0; key < SHARE * counts[i]; key++)
            shares[rota_route(&key, sizeof key, counts[i])]++;
        for (uint32_t number = 0; number < counts[i]; number++)
            assert_in_range(shares[number], SHARE - 200, SHARE + 200);
    }
}

static char sysfs[] = "/tmp/rota-sysfs-XXXXXX";

/* The path in the made-up tree, with the directories above it made. It lasts until the next. */
static const char *place(const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", sysfs, name);
    for (char *slash = path + strlen(sysfs); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    return path;
}

static bool put(const char *name, const char *text) {
    FILE *file = fopen(place(name), "we");
    return file && fputs(text, file) >= 0 && fclose(file) == 0;
}

static int make_sysfs(void **unused __attribute__((unused))) {
    return !(
        mkdtemp(sysfs) && put("devices/system/node/node0/cpulist", "0-3,8-11\n") &&
        put("devices/system/node/node1/cpulist", "4,6-7,62-65,4090-999999\n") &&
        put("devices/system/node/node2/cpulist", "\n") &&
        put("devices/pci0/0000:3b:00.0/numa_node", "1\n") &&
        put("devices/pci0/0000:3b:00.0/virtio0/net/eth0/mtu", "1500\n") &&
        put("devices/virtual/net/lo/mtu", "65536\n") &&
        put("bus/pci/devices/0001:0a:1f.7/numa_node", "0\n") &&
        put("bus/pci/devices/0000:01:00.0/numa_node", "-1\n") &&
        put("bus/pci/devices/0000:02:00.0/numa_node", "unknown\n") &&
        put("bus/pci/devices/0000:03:00.0/numa_node", "2\n") &&
        put("bus/pci/devices/0000:04:00.0/numa_node", "9\n") &&
        !symlink("../../../devices/pci0/0000:3b:00.0", place("bus/pci/devices/0000:3b:00.0")) &&
        !symlink("../../devices/pci0/0000:3b:00.0/virtio0/net/eth0", place("class/net/eth0")));
}

static int remove_sysfs(void **unused __attribute__((unused))) {
    return rota_remove_directory(sysfs) ? 0 : -1;
}

TEST(a_devices_node_is_found_by_address_or_directory) {
    assert_int_equal(rota_device_node_in(sysfs, "0000:3b:00.0"), 1);
    assert_int_equal(rota_device_node_in(sysfs, "3b:00.0"), 1);
    assert_int_equal(rota_device_node_in(sysfs, "00000000:3B:00.0"), 1);
    assert_int_equal(rota_device_node_in(sysfs, "0001:0a:1f.7"), 0);
    assert_int_equal(rota_device_node(place("class/net/eth0")), 1);
}

TEST(the_cpus_near_a_device_are_those_allowed_on_its_node) {
    rota_cpus node = {{0xC0000000000000D0, 3, [63] = 0xFC00000000000000}};
    rota_cpus found = rota_node_cpus_in(sysfs, 1);
    assert_memory_equal(&found, &node, sizeof node);
    found = rota_cpus_near_in(sysfs, "0001:0a:1f.7", &(rota_cpus){{0x1FE}});
    assert_memory_equal(&found, &(rota_cpus){{0x10E}}, sizeof found);
}

TEST(what_is_unknown_falls_back_to_every_cpu) {
    const char *unknown[] = {NULL,      "",        "gpu",     "/",
                             "ff:00.0", "01:00.0", "02:00.0", place("devices/virtual/net/lo")};
    const char *out_of_reach[] = {"03:00.0", "04:00.0", "3b:00.0"};
    const rota_cpus allowed = {{0xF}};
    for (size_t i = 0; i < ROTA_COUNT(unknown); i++) {
        assert_int_equal(rota_device_node_in(sysfs, unknown[i]), -1);
        rota_cpus found = rota_cpus_near_in(sysfs, unknown[i], &allowed);
        assert_memory_equal(&found, &allowed, sizeof found);
    }
    for (size_t i = 0; i < ROTA_COUNT(out_of_reach); i++) {
        rota_cpus found = rota_cpus_near_in(sysfs, out_of_reach[i], &allowed);
        assert_memory_equal(&found, &allowed, sizeof found);
    }
    rota_cpus here = rota_cpus_allowed();
    rota_cpus found = rota_cpus_near("gpu");
    assert_memory_equal(&found, &here, sizeof found);
}

TEST(the_driver_near_a_device_is_the_least_busy_on_its_node) {
    const rota_cpus cpus[] = {{{0x3}}, {{0x11}}, {{0x10}}, {{0xC0}}};
    rota_driver *drivers[ROTA_COUNT(cpus)];
    for (size_t i = 0; i < ROTA_COUNT(drivers); i++)
        assert_ok(rota_driver_create(ROTA_DRIVER_OPTIONS(.drive = ROTA_YOUR_LOOP, .cpus = &cpus[i]),
                                     &drivers[i], &error));
    rota_cpus node = rota_node_cpus_in(sysfs, 1);
    rota_group *groups[4];
    for (size_t i = 0; i < ROTA_COUNT(groups); i++) {
        rota_driver *chosen = i < 3 ? rota_driver_within(&node, drivers, ROTA_COUNT(drivers))
                                    : rota_driver_near("gpu", drivers, ROTA_COUNT(drivers));
        assert_ptr_equal(chosen, drivers[i < 3 ? 2 + i % 2 : 0]);
        assert_ok(rota_group_create(ROTA_GROUP_OPTIONS(.driver = chosen, .step = finish_all),
                                    &groups[i], &error));
    }
    assert_ptr_equal(rota_driver_near(NULL, drivers, ROTA_COUNT(drivers)), drivers[1]);
    assert_null(rota_driver_near("gpu", NULL, 0));
    for (size_t i = 0; i < ROTA_COUNT(groups); i++)
        rota_group_destroy(groups[i]);
    for (size_t i = 0; i < ROTA_COUNT(drivers); i++)
        rota_driver_destroy(drivers[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(routes_have_known_values),
        RIG_TEST(keys_move_only_to_a_new_group),
        RIG_TEST(keys_spread_evenly),
        RIG_TEST(a_devices_node_is_found_by_address_or_directory),
        RIG_TEST(the_cpus_near_a_device_are_those_allowed_on_its_node),
        RIG_TEST(what_is_unknown_falls_back_to_every_cpu),
        RIG_TEST(the_driver_near_a_device_is_the_least_busy_on_its_node),
    };
    return cmocka_run_group_tests(tests, make_sysfs, remove_sysfs);
}
