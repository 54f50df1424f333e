// The parts of the CUDA executor that need no GPU: the cache, parallel jobs, the compiler and the tuner's statistics.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ftw.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cuda/compiler.h"
#include "cuda/rig.h"

static Pool *pool;
static char *folder;
static Cache *cache;

static int set_up(void **) {
    pool = pool_create();
    folder = mkdtemp(pool_format(pool, "%s/stoker-cache-XXXXXX", P_tmpdir));
    if (!folder || setenv("STOKER_CACHE_DIR", folder, 1) != 0) return -1;
    return cache_open(pool, (Entries){}, &cache) == STOKER_OK ? 0 : -1;
}

static int remove_one(const char *path, const struct stat *, int, struct FTW *) { return remove(path); }

static int tear_down(void **) {
    const int result = nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS);
    pool_destroy(pool);
    return result;
}

static void keys_tell_where_pieces_end(void **) {
    const Key one = key_with_text(key_with_text((Key){}, "ab"), "c");
    const Key other = key_with_text(key_with_text((Key){}, "a"), "bc");
    assert_memory_not_equal(&one, &other, sizeof one);
}

static const char *cache_folder(void) {
    CacheSettings settings;
    assert_int_equal(cache_settings(pool, &settings), STOKER_OK);
    return settings.folder;
}

static void the_folder_follows_the_environment(void **) {
    setenv("XDG_CACHE_HOME", "/xdg", 1);
    setenv("HOME", "/home/a b", 1);
    assert_string_equal(cache_folder(), folder);
    setenv("STOKER_CACHE_DIR", "", 1);
    assert_string_equal(cache_folder(), "/xdg/stoker");
    setenv("XDG_CACHE_HOME", "relative", 1);
    assert_string_equal(cache_folder(), "/home/a b/.cache/stoker");
    unsetenv("HOME");
    assert_null(cache_folder());
}

static void any_cut_flip_or_renaming_is_a_miss(void **) {
    const Key key = {1, 2}, other = {1, 3};
    const char *path = pool_format(pool, "%s/kernels/%s", folder, key_text(pool, key));
    cache_write(pool, cache, CACHE_KERNELS, (Entry){key, {(const unsigned char *)"content", 7}});
    assert_int_equal(cache_read(pool, cache, CACHE_KERNELS, key).size, 7);
    assert_memory_equal(cache_read(pool, cache, CACHE_KERNELS, key).at, "content", 7);

    Bytes file;
    assert_int_equal(file_read(pool, path, SIZE_MAX, &file), STOKER_OK);
    assert_int_equal(rename(path, pool_format(pool, "%s/kernels/%s", folder, key_text(pool, other))), 0);
    assert_null(cache_read(pool, cache, CACHE_KERNELS, other).at);
    for (size_t i = 0; i < file.size; i++) {
        unsigned char *changed = pool_copy(pool, file.at, file.size, 1);
        changed[i] ^= 1U << (i % 8);
        assert_int_equal(file_replace(path, changed, file.size), STOKER_OK);
        assert_null(cache_read(pool, cache, CACHE_KERNELS, key).at);
        assert_int_equal(file_replace(path, file.at, i), STOKER_OK);
        assert_null(cache_read(pool, cache, CACHE_KERNELS, key).at);
    }
}

static void a_full_disk_leaves_nothing_behind(void **) {
    const Entry entry = {{1, 2}, {pool_allocate(pool, 1000, 1), 1000}};
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    (void)signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){500, usual.rlim_max}), 0);
    cache_write(pool, cache, CACHE_KERNELS, entry);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_null(cache_read(pool, cache, CACHE_KERNELS, entry.key).at);
    assert_int_equal(rmdir(pool_format(pool, "%s/kernels", folder)), 0);
    cache_write(pool, cache, CACHE_KERNELS, entry);
    assert_int_equal(cache_read(pool, cache, CACHE_KERNELS, entry.key).size, 1000);
}

static void each_card_has_its_own_kernels(void **) {
    const Key one = compiler_for(90, "one", cache, nullptr, (Progress){}).key;
    assert_false(key_equals(one, compiler_for(90, "other", cache, nullptr, (Progress){}).key));
    assert_false(key_equals(one, compiler_for(80, "one", cache, nullptr, (Progress){}).key));
}

static Status exhaust_item_five(Pool *own, void *, size_t item) {
    (void)pool_allocate(own, item == 5 ? SIZE_MAX : 1, 1);
    return STOKER_OK;
}

static void a_workers_failure_reaches_the_caller(void **) {
    Workers *workers;
    assert_int_equal(workers_create(pool, 4, &workers), STOKER_OK);
    assert_int_equal(jobs_run(workers, (Progress){}, "", 5, exhaust_item_five, nullptr), STOKER_OK);
    assert_int_equal(jobs_run(workers, (Progress){}, "", 50, exhaust_item_five, nullptr), STOKER_NO_MEMORY);
    assert_non_null(strstr(stoker_last_error(), "out of host memory"));
}

static void count_reports(void *user, const char *, size_t, size_t) { ++*(int *)user; }

static void each_architecture_compiles_once(void **) {
    const char *source = "#include \"cuda/kernels/ptx.cuh\"\n"
                         "extern \"C\" __global__ void run(int *fault) { wait_for_inputs(); *fault = 1; }";
    static const int architectures[] = {75, 80, 90, 120};
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        int reports = 0;
        const Compiler compiler =
            compiler_for(architectures[i], "card", cache, nullptr, (Progress){count_reports, &reports});
        Entry cold, warm;
        assert_int_equal(compile_all(pool, &compiler, 1, &source, &cold), STOKER_OK);
        assert_memory_equal(cold.content.at, "\177ELF", 4);
        assert_int_not_equal(reports, 0);
        reports = 0;
        assert_int_equal(compile_all(pool, &compiler, 1, &source, &warm), STOKER_OK);
        assert_int_equal(reports, 0);
        assert_int_equal(warm.content.size, cold.content.size);
        assert_memory_equal(warm.content.at, cold.content.at, cold.content.size);
    }
}

typedef struct {
    atomic_bool done, changed;
    struct rlimit before;
} StackWatch;

static void *watch_stack_limit(void *context) {
    StackWatch *watch = context;
    for (struct rlimit now; !watch->done && getrlimit(RLIMIT_STACK, &now) == 0; usleep(1000))
        if (now.rlim_cur != watch->before.rlim_cur) watch->changed = true;
    return nullptr;
}

static void compiling_leaves_the_stack_limit_alone(void **) {
    StackWatch watch = {};
    pthread_t thread;
    assert_int_equal(getrlimit(RLIMIT_STACK, &watch.before), 0);
    assert_int_equal(pthread_create(&thread, nullptr, watch_stack_limit, &watch), 0);
    const Compiler compiler = compiler_for(80, "card", cache, nullptr, (Progress){});
    const Status status = compile_all(pool, &compiler, 1, (const char *[]){"__global__ void run() {}"}, &(Entry){});
    watch.done = true;
    assert_int_equal(pthread_join(thread, nullptr), 0);
    assert_int_equal(status, STOKER_OK);
    assert_false(watch.changed);
}

static void a_compile_error_quotes_the_log_on_one_line(void **) {
    const char *source = "extern \"C\" __global__ void run() { no_such_function(); }";
    const Compiler compiler = compiler_for(80, "card", cache, nullptr, (Progress){});
    Entry cubin;
    assert_int_equal(compile_all(pool, &compiler, 1, &source, &cubin), STOKER_DEVICE);
    assert_non_null(strstr(stoker_last_error(), "\"no_such_function\" is undefined"));
    assert_null(strchr(stoker_last_error(), '\n'));
}

static void a_gain_is_told_from_drift_outliers_and_noise(void **) {
    const Lap incumbent = {.rounds = 7, .times = {200, 205, 210, 215, 220, 225, 230}};
    const Lap faster = {.rounds = 7, .times = {199.7, 204.8, 209.6, 900, 219.7, 224.8, 229.7}};
    const Lap noisy = {.rounds = 7, .times = {197, 207, 208, 218, 219.7, 226, 228}};
    double error;
    assert_float_equal(lap_gain(&faster, &incumbent, &error), 0.3, 1e-3);
    assert_true(error < 0.1);
    assert_float_equal(lap_gain(&noisy, &incumbent, &error), 0.3, 1e-3);
    assert_true(error > 1);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(keys_tell_where_pieces_end),
        TEST(the_folder_follows_the_environment),
        TEST(any_cut_flip_or_renaming_is_a_miss),
        TEST(a_full_disk_leaves_nothing_behind),
        TEST(each_card_has_its_own_kernels),
        TEST(a_workers_failure_reaches_the_caller),
        TEST(each_architecture_compiles_once),
        TEST(compiling_leaves_the_stack_limit_alone),
        TEST(a_compile_error_quotes_the_log_on_one_line),
        TEST(a_gain_is_told_from_drift_outliers_and_noise),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
