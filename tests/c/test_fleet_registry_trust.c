#include "members.h"

#define NEW_CERTIFICATE "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"

static etcd_server etcd;

static void make_certificate(const char *name, const char *subject, bool is_signed) {
    run_command(NEW_CERTIFICATE " -keyout %s.key -out %s.pem -subj %s %s", name, name, subject,
                is_signed ? "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1" : "");
}

static void save(const char *path, const char *text) {
    int file = creat(path, 0600);
    assert_int_equal(write(file, text, strlen(text)), strlen(text));
    close(file);
}

static void add_users(void) {
    char *first = to_base64("/rota/ours/", 11), *end = to_base64("/rota/ours0", 11);
    ask_etcd(&etcd, "auth/user/add", json_pack("{ssss}", "name", "root", "password", "top"));
    ask_etcd(&etcd, "auth/user/grant", json_pack("{ssss}", "user", "root", "role", "root"));
    ask_etcd(&etcd, "auth/user/add", json_pack("{ssss}", "name", "rota", "password", "a \"b\" é"));
    ask_etcd(&etcd, "auth/role/add", json_pack("{ss}", "name", "fleet"));
    ask_etcd(&etcd, "auth/role/grant",
             json_pack("{sss{ssssss}}", "name", "fleet", "perm", "permType", "READWRITE", "key",
                       first, "range_end", end));
    ask_etcd(&etcd, "auth/user/grant", json_pack("{ssss}", "user", "rota", "role", "fleet"));
    ask_etcd(&etcd, "auth/enable", json_object());
    free(first);
    free(end);
}

static int start(void **state) {
    if (enter_scratch(state) != 0)
        return -1;
    make_certificate("ca", "/CN=ca", false);
    make_certificate("stranger", "/CN=stranger", false);
    make_certificate("server", "/CN=server", true);
    make_certificate("client", "/O=client", true);
    make_certificate("named", "/CN=named", true);
    run_command("openssl ecparam -genkey -noout -name prime256v1 -out token.key");
    save("root", "top");
    save("password", "\xEF\xBB\xBF"
                     "a \"b\" é\r\n\r\n");
    plan_etcd(&etcd, (etcd_options){NULL, "ca.pem", "client.pem", "client.key", "root", "root"});
    size_t used = strlen(etcd.flags);
    snprintf(etcd.flags + used, sizeof etcd.flags - used,
             " --cert-file server.pem --key-file server.key --trusted-ca-file ca.pem"
             " --client-cert-auth");
    start_etcd(&etcd);
    add_users();
    snprintf(fleet, sizeof fleet, "ours");
    return 0;
}

static int stop(void **state) {
    end_etcd(&etcd);
    return leave_scratch(state);
}

static registry_options right_options(const char *name) {
    registry_options options = options_of(NULL, name);
    options.etcd = (etcd_options){
        etcd.url + strlen("https://"), "ca.pem", "client.pem", "client.key", "rota", "password"};
    return options;
}

static void assert_told(etcd_options wrong, const char *words) {
    registry_options options = options_of(NULL, "a");
    options.etcd = wrong;
    member a = open_member(options);
    until(&a, says(&a, words));
    close_member(&a);
}

TEST(each_mistake_is_named) {
    const char *url = etcd.url;
    assert_told((etcd_options){url, "stranger.pem", "client.pem", "client.key"}, "give the CA");
    assert_told((etcd_options){url, "ca.pem"}, "give a client certificate");
    assert_told((etcd_options){url, "ca.pem", "stranger.pem", "stranger.key"}, "that etcd trusts");
    assert_told((etcd_options){url, "ca.pem", "client.pem", "named.key"}, "check the client cert");
    assert_told((etcd_options){url, "ca.pem", "named.pem", "named.key"}, "common name");
    assert_told((etcd_options){url + strlen("https://")}, "https");
    assert_told((etcd_options){url, "ca.pem", "client.pem", "client.key"}, "give a user");
    assert_told((etcd_options){url, "ca.pem", "client.pem", "client.key", "rota", "root"},
                "invalid user ID or password");

    registry_options options = right_options("a");
    options.fleet = "theirs";
    member a = open_member(options);
    until(&a, says(&a, "permission denied; let the user read and write"));
    close_member(&a);
}

TEST(a_user_needs_only_the_prefix_and_outlasts_its_token) {
    member a = join(right_options("a")), b = join(right_options("b"));
    /* A new password ends the user's tokens, even if it is the same. */
    ask_etcd(&etcd, "auth/user/changepw",
             json_pack("{ssss}", "name", "rota", "password", "a \"b\" é"));
    assert_int_equal(write_and_wait(&a, (record_write){"x", record(1), 0, true}).status, ROTA_OK);
    registry_publish(a.registry, "status", record(1));
    until(&b, value_of(&b, "x") && value_of(&b, "status"));
    close_member(&a);
    until(&b, !value_of(&b, "members/a"));
    close_member(&b);
}

TEST(signed_tokens_and_leases_are_renewed) {
    registry_options options = right_options("a");
    options.lease_seconds = 3;
    member a = join(options);
    kill_etcd(&etcd);
    size_t used = strlen(etcd.flags);
    snprintf(etcd.flags + used, sizeof etcd.flags - used,
             " --auth-token jwt,priv-key=token.key,sign-method=ES256,ttl=1s");
    start_etcd(&etcd);
    registry_publish(a.registry, "status", record(1));
    until(&a, value_of(&a, "status") && is_current(&a));
    uint64_t created = fact(&a, "members/a", "created");
    /* This key goes after every token so far, and any lease that is not renewed. */
    ask_etcd(&etcd, "lease/grant", json_pack("{sisi}", "ID", 7, "TTL", 4));
    change_etcd(&etcd, json_pack("[o]", change_of(fleet, "timer", "{'version':1}", 7)));
    size_t count = a.news_count;
    until(&a, a.news_count > count && !value_of(&a, "timer"));
    assert_int_equal(write_and_wait(&a, (record_write){"y", record(1), 0, true}).status, ROTA_OK);
    assert_int_equal(fact(&a, "members/a", "created"), created);
    close_member(&a);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mistake_is_named),
        cmocka_unit_test(a_user_needs_only_the_prefix_and_outlasts_its_token),
        cmocka_unit_test(signed_tokens_and_leases_are_renewed),
    };
    return cmocka_run_group_tests(tests, start, stop);
}
