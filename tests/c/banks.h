/* Variants of the bank module, for the tests of batchers and residents.
 *
 *   deposit   writes: the balance becomes `after_deposit`, which is also its output
 *   read      batched: x plus the balance
 *   quote     batched, and uses no state: x plus the parameter "rate"
 *   watch     iterative: adds up the balance at each of x steps
 *   tick      the same, with the rate in place of the balance
 *   save      iterative, only with sessions: adds one to the balance at each of x steps
 *   deposits  only with sizes: a deposit at a rate of one for each of up to 64 numbers */
#ifndef ROTA_TESTS_BANKS_H
#define ROTA_TESTS_BANKS_H

#include "bank/amounts.h"
#include "residents.h"

#define MOST_STEPS 2000000000

typedef struct bank_options {
    bool has_sessions, has_sizes;
    bool is_large;           /* so its state is in place, and rebuilt by replay */
    bool has_other_quote;    /* whose output has another name */
    bool has_other_state;    /* whose second piece has another name */
    const char *writer_name; /* in place of "deposit" */
} bank_options;

/* The bytes last until the next build of any program. */
rota_bytes build_bank(bank_options how);
#define BUILD_BANK(...) build_bank((bank_options){__VA_ARGS__})

static inline uint32_t after_deposit(uint32_t balance, uint32_t amount) {
    return balance * 3 + amount;
}

rota_session *open_account(const rota_program *program, uint32_t balance);
uint32_t balance_of(rota_session *session, const rota_program *program);

#define NAMED_U32(name, address) (&(rota_named_tensor){name, ROTA_SCALAR(ROTA_U32, address)})

#endif
