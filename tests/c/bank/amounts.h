/* Inputs on which the bank's kernels misbehave. An iterative request counts down to them. */
#ifndef ROTA_TESTS_BANK_AMOUNTS_H
#define ROTA_TESTS_BANK_AMOUNTS_H

enum {
    REFUSED = 600000,
    FATAL = 700000,
    HELD = 800000 /* until its input changes */
};

#endif
