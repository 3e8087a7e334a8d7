#include "ops/linalg/openblas.h"

#include "base/dynamic.h"
#include "base/error.h"
#include "base/wait.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    /* Each caller takes a buffer from a fixed table, and OpenBLAS prints when that is full. Every
     * build has at least this many to spare. */
    MAX_CALLERS = 24,
    MAX_ARGUMENTS = 18
};

static sem_t places;
static int place_count = MAX_CALLERS;
static pthread_mutex_t forking = PTHREAD_MUTEX_INITIALIZER;

/* A fork waits for the routines in progress, or the child could inherit a lock that one holds. */
static void before_fork(void) {
    pthread_mutex_lock(&forking);
    for (int i = 0; i < place_count; i++)
        rota_await_semaphore(&places);
}

static void after_fork(void) {
    for (int i = 0; i < place_count; i++)
        sem_post(&places);
    pthread_mutex_unlock(&forking);
}

static void set_up_places(void) {
    sem_init(&places, 0, MAX_CALLERS);
    pthread_atfork(before_fork, after_fork, after_fork);
}

rota_status rota_openblas_find(const char *name, void **function, rota_error *error) {
    const char *path = secure_getenv("ROTA_OPENBLAS");
    if (!path || !*path)
        path = ROTA_OPENBLAS_NAME;
    /* Local, so that its names and those of another BLAS in the process stay apart. */
    void *library;
    rota_error why;
    rota_status status = rota_dynamic_open(path, RTLD_NODELETE, &library, &why);
    if (status == ROTA_UNSUPPORTED)
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "this needs OpenBLAS: install libopenblas0 (Debian, Ubuntu), or name the "
                         "library in ROTA_OPENBLAS (%s)",
                         why.message);
    if (status != ROTA_OK)
        return rota_fail(error, status, "cannot open OpenBLAS: %s", why.message);
    static const char setter[] = "openblas_set_num_threads";
    void (*set_threads)(int) = (void (*)(int))dlsym(library, setter);
    *function = dlsym(library, name);
    dlclose(library);
    if (!set_threads || !*function)
        return rota_fail(error, ROTA_UNSUPPORTED, "%s is not OpenBLAS with LAPACK: it has no %s",
                         path, set_threads ? name : setter);
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up_places);
    set_threads(1);
    return ROTA_OK;
}

rota_status rota_openblas_reserve(rota_error *error) {
    static const size_t buffer_bytes = (size_t)129 << 20; /* as x86-64 builds have it */
    void *take;
    void *give_back;
    ROTA_TRY(rota_openblas_find("blas_memory_alloc", &take, error));
    ROTA_TRY(rota_openblas_find("blas_memory_free", &give_back, error));
    void *room = mmap(NULL, buffer_bytes, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return rota_fail(error, ROTA_NO_MEMORY, "OpenBLAS reserves 128 MiB");
    munmap(room, buffer_bytes);
    ((void (*)(void *))give_back)(((void *(*)(int))take)(0));
    for (; place_count > 1; place_count--)
        rota_await_semaphore(&places);
    return ROTA_OK;
}

/* Fortran takes pointers, and then the length of each text. On both of our architectures either
 * fills one word and surplus words are ignored, so one type of call serves every routine. */
typedef uintptr_t word;
typedef void fortran_function(word, word, word, word, word, word, word, word, word, word, word,
                              word, word, word, word, word, word, word);

void rota_openblas_call_list(void *function, const void *const *arguments, size_t count) {
    word w[MAX_ARGUMENTS];
    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        if (arguments[i])
            w[used++] = (word)arguments[i];
    while (used < MAX_ARGUMENTS)
        w[used++] = 1;
    rota_await_semaphore(&places);
    ((fortran_function *)function)(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9],
                                   w[10], w[11], w[12], w[13], w[14], w[15], w[16], w[17]);
    sem_post(&places);
}
