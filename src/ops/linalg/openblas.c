#include "ops/linalg/openblas.h"

#include "base/dynamic.h"
#include "base/error.h"
#include "base/wait.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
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

static void take_turns(void) {
    pthread_mutex_lock(&forking);
    for (; place_count > 1; place_count--)
        rota_await_semaphore(&places);
    pthread_mutex_unlock(&forking);
}

/* A build for OpenMP uses as many threads as the calling thread's own setting says. */
static int (*_Atomic get_openmp_threads)(void);
static void (*_Atomic set_openmp_threads)(int);

/* Returns the setting that it replaces, or 0 if there is no such thing. */
static int swap_openmp_threads(int count) {
    int before = set_openmp_threads && count ? get_openmp_threads() : 0;
    if (before)
        set_openmp_threads(count);
    return before;
}

static rota_status adopt(void *library, const char *path, rota_error *error) {
    enum {
        SERIAL,
        PTHREADS,
        OPENMP
    };
    void (*set_threads)(int) = (void (*)(int))dlsym(library, "openblas_set_num_threads");
    int (*get_parallel)(void) = (int (*)(void))dlsym(library, "openblas_get_parallel");
    char *(*get_config)(void) = (char *(*)(void))dlsym(library, "openblas_get_config");
    if (!set_threads || !get_parallel || !get_config)
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "%s is not OpenBLAS: it lacks the functions named openblas_*", path);
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up_places);
    pthread_mutex_lock(&forking); /* the text is in a static buffer */
    bool has_long_integers = strstr(get_config(), "USE64BITINT");
    pthread_mutex_unlock(&forking);
    if (has_long_integers)
        return rota_fail(error, ROTA_UNSUPPORTED,
                         "%s is OpenBLAS with 64-bit integers, and Rota needs the usual build, "
                         "with 32: install libopenblas0 (Debian, Ubuntu)",
                         path);
    if (get_parallel() == SERIAL) /* it may have been built without locks */
        take_turns();
    if (get_parallel() == OPENMP) {
        get_openmp_threads = (int (*)(void))dlsym(library, "omp_get_max_threads");
        set_openmp_threads = (void (*)(int))dlsym(library, "omp_set_num_threads");
    }
    int before = swap_openmp_threads(1);
    set_threads(1);
    swap_openmp_threads(before);
    return ROTA_OK;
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
    status = adopt(library, path, error);
    *function = dlsym(library, name);
    dlclose(library);
    if (status == ROTA_OK && !*function)
        return rota_fail(error, ROTA_UNSUPPORTED, "%s is not OpenBLAS with LAPACK: it has no %s",
                         path, name);
    return status;
}

static rota_status check_room(rota_error *error) {
    static const size_t buffer_bytes = (size_t)129 << 20; /* as x86-64 builds have it */
    void *room = mmap(NULL, buffer_bytes, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return rota_fail(error, ROTA_NO_MEMORY,
                         "OpenBLAS reserves 128 MiB, and its build for OpenMP twice that");
    munmap(room, buffer_bytes);
    return ROTA_OK;
}

rota_status rota_openblas_reserve(rota_error *error) {
    void *take;
    void *give_back;
    ROTA_TRY(check_room(error)); /* a build for OpenMP takes a buffer as it loads */
    ROTA_TRY(rota_openblas_find("blas_memory_alloc", &take, error));
    ROTA_TRY(rota_openblas_find("blas_memory_free", &give_back, error));
    ROTA_TRY(check_room(error));
    ((void (*)(void *))give_back)(((void *(*)(int))take)(0));
    take_turns();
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
    int openmp_threads = swap_openmp_threads(1);
    ((fortran_function *)function)(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9],
                                   w[10], w[11], w[12], w[13], w[14], w[15], w[16], w[17]);
    swap_openmp_threads(openmp_threads);
    sem_post(&places);
}
