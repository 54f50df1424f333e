// Cases of the CUDA executor that no model reaches on purpose, with hand-made plans and recipes on the emulator.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/staging.h"
#include "cuda/tuning.h"

static Pool *pool;
static Card *card;
static long (*live_allocations)(void); // null on machines for which the emulator is not built

static int open_emulator(void **) {
    Pool *scratch = pool_create();
    char *program = realpath("/proc/self/exe", nullptr);
    const char *folder = dirname(program);
    void *stand_in = dlopen(pool_format(scratch, "%s/../emulator/libcuda.so.1", folder), RTLD_NOW);
    if (stand_in && dlopen(pool_format(scratch, "%s/../emulator/libnvrtc.so.13", folder), RTLD_NOW))
        (void)library_bind(stand_in, 1, (const char *[]){"emulator_live_allocations"}, (void *)&live_allocations);
    free(program);
    pool_destroy(scratch);
    return setenv("STOKER_CACHE_DIR", "/dev/null", 1);
}

static void open_card(void) {
    if (!live_allocations) skip();
    pool = pool_create();
    Device *device;
    assert_int_equal(cuda_device_open(pool, 0, &(stoker_options){.threads = 1}, &device), STOKER_OK);
    assert_int_equal(cuda_device_enter(device), STOKER_OK);
    card = (Card *)device;
}

static void close_card(void) {
    cuda_device_leave(&card->device);
    pool_destroy(pool);
    assert_int_equal(live_allocations(), 0);
}

static void a_bounded_input_gets_room_as_it_grows(void **) {
    open_card();
    Buffer *input = buffer_create(pool, STOKER_UINT8, 1, (int64_t[]){MAX_ELEMENTS});
    input->role = BUFFER_INPUT;
    input->bounded = true;
    Plan plan = {pool, .inputs = {&input, 1}};
    Builder builder;
    Store *store = store_create(pool, card, nullptr);
    assert_int_equal(builder_start(&builder, pool_child(pool), card, &plan, (Progress){}), STOKER_OK);
    assert_int_equal(staging_add_kernels(store, &builder), STOKER_OK);
    Places places = {store};
    Staging *staging;
    Stream *stream;
    assert_int_equal(stream_open(pool, &card->device, &stream), STOKER_OK);
    assert_int_equal(staging_create(pool, card, &plan, stream, &places, &staging), STOKER_OK);

    static const struct {
        size_t bytes;
        bool moves;
    } runs[] = {{0, true}, {1000, true}, {1400, false}, {3, false}, {1'500'001, true}, {1000, false}};
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        const size_t bytes = runs[i].bytes;
        unsigned char *sent = pool_allocate(pool, bytes, 1), *arrived = pool_allocate(pool, bytes, 1);
        for (size_t at = 0; at < bytes; at++) sent[at] = (unsigned char)((at + i) % 251);
        const void *before = places.inputs[0];
        assert_int_equal(staging_send(staging, RUN_AWAITED, &(Binding){sent, bytes, STOKER_HOST}, nullptr), STOKER_OK);
        assert_int_equal(places.inputs[0] != before, runs[i].moves);
        assert_int_equal(card_copy(card, arrived, places.inputs[0], bytes), STOKER_OK);
        assert_memory_equal(arrived, sent, bytes);
    }
    close_card();
}

// A builder for one step, of whose recipes only those with a bit in `fitting` can launch.
static Builder *builder_with(unsigned fitting) {
    static const char source[] = "#include \"cuda/kernels/ptx.cuh\"\n"
                                 "extern \"C\" __global__ void run(int *) { wait_for_inputs(); }";
    Plan *plan = NEW(pool, Plan);
    Builder *builder = NEW(pool, Builder);
    assert_int_equal(builder_start(builder, pool_child(pool), card, plan, (Progress){}), STOKER_OK);
    PUSH(pool, plan->steps, NEW(pool, Step));
    plan->steps.at[0]->name = "wide";
    Choice *choice = builder->choices = NEW(pool, Choice);
    choice->class = NEW(pool, Class);
    PUSH(pool, choice->class->steps, 0);
    for (unsigned i = 0; i < CANDIDATES; i++) {
        Launch launch = {source, 1, 32, card->target.shared_bytes};
        if (!(fitting & (1U << i))) launch = i % 2 ? (Launch){source, 1, 2048} : (Launch){source, 1, 32, 1 << 20};
        PUSH(pool, choice->recipes, NEW(pool, Recipe));
        PUSH(pool, choice->recipes.at[i]->launches, launch);
    }
    return builder;
}

static void a_recipe_that_cannot_launch_gives_way(void **) {
    open_card();
    Builder *builder = builder_with(0b11000);
    assert_int_equal(store_add_chosen(store_create(pool, card, nullptr), builder), STOKER_OK);
    assert_int_equal(builder->choices[0].chosen, 3);
    assert_int_equal(store_add_chosen(store_create(pool, card, nullptr), builder_with(0)), STOKER_UNSUPPORTED);
    assert_non_null(strstr(stoker_last_error(), "'wide' needs more registers or shared memory"));
    close_card();
}

static void the_tuner_times_only_what_can_launch_and_keeps_nothing(void **) {
    open_card();
    const unsigned fitting = 0b101001110100;
    Builder *builder = builder_with(fitting);
    Class *class = builder->choices[0].class;
    assert_int_equal(tune(builder, (Contests){&(Contest){class, CANDIDATES}, 1}), STOKER_OK);
    for (unsigned i = 0; i < CANDIDATES; i++)
        assert_int_equal(class->timings[i].among_neighbours > 0, (fitting >> i) & 1U);
    assert_true(fitting & (1U << builder->choices[0].chosen));
    assert_int_equal(live_allocations(), 0);
    close_card();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bounded_input_gets_room_as_it_grows),
        cmocka_unit_test(a_recipe_that_cannot_launch_gives_way),
        cmocka_unit_test(the_tuner_times_only_what_can_launch_and_keeps_nothing),
    };
    return cmocka_run_group_tests(tests, open_emulator, nullptr);
}
