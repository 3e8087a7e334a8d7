/* Exits with 1 if a request with a session and sizes allocates: through a batcher in this process
 * or on a resident, or as a task. */
#include "traps.h"

#include <rota/rota.h>

#include <unistd.h>

enum {
    SESSIONS = 5,
    CALLS = 4 * SESSIONS
};

static rota_session *sessions[SESSIONS];
static rota_driver *driver;
static int32_t amounts[CALLS], reports[CALLS][3];
static int successes;

static void require(bool condition) {
    if (!condition)
        _exit(3);
}

static void complete(const rota_result *result) {
    require(result->status == ROTA_OK);
    successes++;
}

static void submit_all(rota_batcher *batcher) {
    static const int32_t one = 1;
    successes = 0;
    for (int i = 0; i < CALLS; i++) {
        bool spends = i < SESSIONS;
        require(!rota_batcher_submit(
            batcher,
            spends ? &ROTA_SCALAR(ROTA_I32, (void *)&one) : &ROTA_TENSOR(ROTA_I32, amounts, i), 1,
            spends ? &ROTA_SCALAR(ROTA_I32, reports[i]) : &ROTA_TENSOR(ROTA_I32, reports[i], 3), 1,
            ROTA_BATCHER_REQUEST(.entry = spends ? "spend" : "add", .complete = complete,
                                 .session = sessions[i % SESSIONS]),
            ROTA_NO_WAIT, NULL, NULL));
    }
    while (successes < CALLS)
        rota_driver_run(driver, ROTA_NO_DEADLINE);
}

int main(void) {
    rota_program *program;
    rota_resident *resident;
    rota_batcher *batchers[2];
    require(
        !rota_program_load(SIZED, &program, NULL) &&
        !rota_resident_create(SIZED, ROTA_RESIDENT_OPTIONS(.backend = "thread"), &resident, NULL) &&
        !rota_driver_create(ROTA_DRIVER_OPTIONS(.drive = ROTA_YOUR_LOOP), &driver, NULL));
    const rota_batcher_options *options = ROTA_BATCHER_OPTIONS(.driver = driver);
    require(!rota_batcher_create(program, options, &batchers[0], NULL) &&
            !rota_resident_create_batcher(resident, options, &batchers[1], NULL));
    for (int i = 0; i < SESSIONS; i++)
        require(!rota_session_create(program, &sessions[i], NULL));

    trapped = ALLOCATION;
    submit_all(batchers[0]);
    submit_all(batchers[1]);
    require(!rota_resident_call(resident, "add", &ROTA_TENSOR(ROTA_I32, amounts, 7), 1,
                                &ROTA_TENSOR(ROTA_I32, reports[0], 3), 1,
                                ROTA_CALL_OPTIONS(.session = sessions[0]), NULL));
    _exit(reports[0][0] == 60 ? 0 : 3);
}
