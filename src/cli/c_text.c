#include "cli/c_text.h"

#include "base/utf8.h"

#include <ctype.h>
#include <stdio.h>

/* Each is between spaces. */
static const char reserved[] =
    /* C, to C23, with GNU's extensions */
    " alignas alignof asm auto bool break case char const constexpr continue default do double else"
    " enum extern false float for goto if inline int long nullptr register restrict return short"
    " signed sizeof static static_assert struct switch thread_local true typedef typeof"
    " typeof_unqual union unsigned void volatile while"
    /* C++, to C++26 */
    " and and_eq bitand bitor catch char8_t char16_t char32_t class co_await co_return co_yield "
    "compl"
    " concept const_cast consteval constinit contract_assert decltype delete dynamic_cast explicit"
    " export friend mutable namespace new noexcept not not_eq operator or or_eq private protected"
    " public reinterpret_cast requires static_cast template this throw try typeid typename using"
    " virtual wchar_t xor xor_eq"
    /* A member of C++ may not have the name of a type that its struct uses. */
    " int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t size_t"
    /* The macros of compilers, libc and Qt that do not begin with three capitals */
    " B0 HZ I L_ctermid L_cuserid L_tmpnam P_tmpdir basename complex d_fileno emit errno foreach"
    " forever h_addr h_errno i386 ifa_broadaddr ifa_dstaddr ifc_buf ifc_req ifr_addr ifr_bandwidth"
    " ifr_broadaddr ifr_data ifr_dstaddr ifr_flags ifr_hwaddr ifr_ifindex ifr_map ifr_metric "
    "ifr_mtu"
    " ifr_name ifr_netmask ifr_newname ifr_qlen ifr_slave imaginary linux math_errhandling noreturn"
    " s6_addr s6_addr16 s6_addr32 sa_handler sa_sigaction sched_priority si_addr si_addr_lsb "
    "si_arch"
    " si_band si_call_addr si_fd si_int si_lower si_overrun si_pid si_pkey si_ptr si_status "
    "si_stime"
    " si_syscall si_timerid si_uid si_upper si_utime si_value sigev_notify_attributes"
    " sigev_notify_function signals slots st_atime st_ctime st_mtime stderr stdin stdout unix ";

static bool is_listed(const char *name) {
    char word[sizeof(c_name) + 2];
    snprintf(word, sizeof word, " %s ", name);
    return strstr(reserved, word);
}

/* Such as NULL, M_PI or PRId64. Short ones such as A, Kp and P0 are more often a user's own. */
static bool looks_like_macro(const char *name) {
    return isupper((unsigned char)name[0]) &&
           strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") >= 3;
}

static size_t add_underscore(char *text, size_t used) {
    if (used == 0 || text[used - 1] != '_') /* C++ reserves every name with two in a row */
        text[used++] = '_';
    return used;
}

c_name c_spelling(const char *key, size_t length) {
    c_name name = {""};
    size_t used = 0;
    for (size_t at = 0; at < length && used < MOST_IDENTIFIER_BYTES;) {
        uint32_t code;
        size_t bytes = rota_utf8_read(key + at, &code);
        at += bytes ? bytes : 1;
        if (bytes > 1)
            used += (size_t)sprintf(name.text + used, "u%04x", code);
        else if (bytes == 1 && isalnum((int)code))
            name.text[used++] = (char)code;
        else
            used = add_underscore(name.text, used);
    }
    return name;
}

static c_name name_for(c_scope scope, const char *key, size_t length) {
    c_name word = c_spelling(key, length);
    const char *text = word.text;
    const char *before = "";
    if (scope.prefix)
        before = text[0] == '_' ? "" : "_";
    else if (text[0] == '\0' || isdigit((unsigned char)text[0]))
        before = "_";
    else if (text[0] == '_' && isupper((unsigned char)text[1]))
        before = "x";
    char joined[2 * sizeof word];
    snprintf(joined, sizeof joined, "%s%s%s", scope.prefix ? scope.prefix : "", before, text);
    c_name name = c_spelling(joined, strlen(joined));
    if (is_listed(name.text) || (!scope.prefix && looks_like_macro(name.text)))
        add_underscore(name.text, strlen(name.text));
    return name;
}

static bool is_as_spelled(c_scope scope, const c_name *name, const char *key, size_t length) {
    size_t skipped = scope.prefix ? strlen(scope.prefix) + 1 : 0;
    return strlen(name->text) == skipped + length && memcmp(name->text + skipped, key, length) == 0;
}

/* A name's value in the scope: its flags, above them the last suffix that it was given. */
enum {
    IS_PROMISED = 1,
    IS_TAKEN = 2,
    SUFFIX_UNIT = 4,
};

static json_int_t value_of(c_scope scope, const char *name) {
    return json_integer_value(json_object_get(scope.names, name));
}

void c_scope_promise(c_scope scope, const char *key, size_t length) {
    c_name name = name_for(scope, key, length);
    if (is_as_spelled(scope, &name, key, length) && !value_of(scope, name.text))
        json_object_set_new(scope.names, name.text, json_integer(IS_PROMISED));
}

c_name c_scope_take(c_scope scope, const char *key, size_t length, bool was_promised) {
    const c_name wanted = name_for(scope, key, length);
    json_int_t value = value_of(scope, wanted.text);
    bool is_ours = was_promised && is_as_spelled(scope, &wanted, key, length);
    if (value == 0 || (is_ours && !(value & IS_TAKEN))) {
        json_object_set_new(scope.names, wanted.text, json_integer(value | IS_TAKEN));
        return wanted;
    }
    c_name name = wanted;
    size_t used = add_underscore(name.text, strlen(name.text));
    do {
        value += SUFFIX_UNIT;
        snprintf(name.text + used, sizeof name.text - used, "%d", (int)(value / SUFFIX_UNIT + 1));
    } while (value_of(scope, name.text));
    json_object_set_new(scope.names, wanted.text, json_integer(value));
    json_object_set_new(scope.names, name.text, json_integer(IS_TAKEN));
    return name;
}

void add_escaped(buffer *out, const char *bytes, size_t size) {
    char *to = buffer_reserve(out, 4 * size);
    for (size_t i = 0; to && i < size; i++) {
        unsigned char byte = (unsigned char)bytes[i];
        unsigned char next = i + 1 < size ? (unsigned char)bytes[i + 1] : 0;
        bool is_pair = (byte == '*' && next == '/') || (byte == '/' && next == '*') ||
                       (byte == '?' && next == '?'); /* the last would begin a trigraph */
        if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\' && !is_pair) {
            *to++ = (char)byte;
            continue;
        }
        *to++ = '\\';
        for (int shift = 6; shift >= 0; shift -= 3)
            if (byte >> shift || shift == 0 || isdigit(next))
                *to++ = (char)('0' + (byte >> shift & 7));
    }
    if (to)
        out->size = (size_t)(to - out->data);
}

void add_quoted(buffer *out, const char *text) {
    buffer_add_text(out, "\"");
    add_escaped(out, text, strlen(text));
    buffer_add_text(out, "\"");
}
