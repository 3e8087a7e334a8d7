#include "cli/server/fleet_view.h"

#include "cli/server/display.h"
#include "cli/server/table.h"

#include <string.h>

static bool is_set(json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

static bool has_text(json_t *object, const char *key) {
    return json_string_length(json_object_get(object, key)) > 0;
}

static bool holds(json_t *list, json_t *wanted) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), wanted))
            return true;
    return false;
}

/* Such as "1 (beta)". */
static void print_machine(json_t *fleet, json_t *number) {
    printf("%lld", json_integer_value(number));
    size_t index;
    json_t *each;
    json_array_foreach(json_object_get(fleet, "machines"), index, each) {
        if (json_equal(json_object_get(each, "number"), number))
            printf(" (%s)", field_text(each, "name").text);
    }
}

static void begin_line(const char *label) {
    printf("\n  %-10s", label);
}

static void print_parts(json_t *fleet, json_t *renderers) {
    for (size_t first = 0, last = 0; first < json_array_size(renderers); first = ++last) {
        json_t *renderer = json_array_get(renderers, first);
        while (json_equal(json_array_get(renderers, last + 1), renderer))
            last++;
        if (first == 0)
            begin_line("parts");
        printf("%s%zu", first ? ", " : "", first);
        if (last > first)
            printf("-%zu", last);
        fputs(" on ", stdout);
        print_machine(fleet, renderer);
    }
}

static void print_mirrors(json_t *fleet, json_t *placement) {
    size_t index, count = 0;
    json_t *each;
    json_array_foreach(json_object_get(placement, "members"), index, each) {
        if (json_equal(each, json_object_get(placement, "owner")) ||
            holds(json_object_get(placement, "renderers"), each))
            continue;
        if (count++ == 0)
            begin_line("mirrors");
        else
            fputs(", ", stdout);
        print_machine(fleet, each);
    }
}

static void print_left_out(json_t *fleet, json_t *placement) {
    size_t index;
    json_t *each;
    json_array_foreach(json_object_get(placement, "left_out"), index, each) {
        begin_line("left out");
        print_machine(fleet, json_object_get(each, "machine"));
        printf(": %s", field_text(each, "reason").text);
    }
}

void print_placement(json_t *fleet, json_t *placement) {
    plain_text mode = field_text(placement, "mode");
    printf("%s: %s", field_text(placement, "name").text, mode.text);
    if (strcmp(mode.text, "local") != 0) {
        if (has_text(placement, "spec"))
            printf(" %s", field_text(placement, "spec").text);
        printf(", epoch %s", field_text(placement, "epoch").text);
    }
    if (is_set(placement, "changing"))
        fputs(", changing", stdout);
    json_t *owner = json_object_get(placement, "owner");
    if (json_is_integer(owner)) {
        begin_line("owner");
        print_machine(fleet, owner);
    }
    if (strcmp(mode.text, "split") == 0)
        print_parts(fleet, json_object_get(placement, "renderers"));
    print_mirrors(fleet, placement);
    print_left_out(fleet, placement);
    begin_line("here");
    printf("%s%s", field_text(placement, "role").text,
           is_set(placement, "provisional") ? ", provisional" : "");
    if (has_text(placement, "reason"))
        printf(": %s", field_text(placement, "reason").text);
    fputc('\n', stdout);
}

static json_t *machine_row(json_t *fleet, json_t *machine) {
    json_t *number = json_object_get(machine, "number");
    bool is_this = json_equal(number, json_object_get(fleet, "machine"));
    bool is_leader = json_equal(number, json_object_get(fleet, "leader"));
    json_t *state = json_sprintf("%s%s%s", is_set(machine, "member") ? "member" : "away",
                                 is_leader ? ", leader" : "", is_this ? ", this machine" : "");
    plain_text url = field_text(machine, "url");
    return json_pack("[ssoss]", field_text(machine, "number").text,
                     field_text(machine, "name").text, state,
                     is_set(machine, "reachable") ? "yes" : "no", *url.text ? url.text : "-");
}

static void print_machines(json_t *fleet) {
    json_t *machines = json_object_get(fleet, "machines");
    json_t *table = json_pack("[[sssss]]", "NUMBER", "NAME", "STATE", "REACHABLE", "URL");
    size_t index;
    json_t *each;
    json_array_foreach(machines, index, each) {
        json_array_append_new(table, machine_row(fleet, each));
    }
    print_table(stdout, table, "r");
    json_decref(table);
    json_array_foreach(machines, index, each) {
        if (has_text(each, "reason"))
            printf("\n%s is not reachable: %s\n", field_text(each, "name").text,
                   field_text(each, "reason").text);
    }
}

void print_fleet(json_t *fleet) {
    json_t *etcd = json_object_get(fleet, "etcd");
    printf("Fleet %s, as %s sees it\n", field_text(fleet, "fleet").text,
           field_text(fleet, "name").text);
    if (is_set(etcd, "connected"))
        puts("Joined through etcd\n");
    else
        printf("Not joined through etcd%s%s\n\n", has_text(etcd, "reason") ? ": " : "",
               field_text(etcd, "reason").text);
    print_machines(fleet);
    size_t index;
    json_t *each;
    json_array_foreach(json_object_get(fleet, "placements"), index, each) {
        fputc('\n', stdout);
        print_placement(fleet, each);
    }
}
