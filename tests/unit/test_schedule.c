// The order of steps and the places of buffers, on random graphs of steps.
#include "unit.h"

#include "plan/plan.h"

enum { MOST_STEPS = 60, SEEDS = 400 };

static Step *add_step(Plan *plan, int64_t bytes) {
    Step *step = NEW(plan->pool, Step);
    PUSH(plan->pool, step->writes, buffer_create(plan->pool, STOKER_UINT8, 1, &bytes));
    PUSH(plan->pool, plan->steps, step);
    return step;
}

static Plan *empty_plan(bool gpu) {
    Pool *pool = pool_create();
    return pool_copy(pool, &(Plan){pool, .options = {gpu}}, 1, sizeof(Plan));
}

static Plan *random_plan(unsigned seed) {
    Plan *plan = empty_plan(seed % 2);
    const int64_t count = random_between(&seed, 1, MOST_STEPS), reach = random_between(&seed, 1, 12);
    for (int64_t i = 0; i < count; i++) {
        const int64_t bytes = random_between(&seed, 1, 3000);
        Step *step = add_step(plan, bytes * random_between(&seed, 1, 30));
        if (!random_between(&seed, 0, 8)) step->writes.at[0]->role = BUFFER_OUTPUT;
        if (!random_between(&seed, 0, 8))
            PUSH(plan->pool, step->writes, buffer_create(plan->pool, STOKER_INT64, 1, &bytes));
        for (int64_t reads = random_between(&seed, 0, 3); i && reads; reads--) {
            const Buffers given = plan->steps.at[random_between(&seed, max64(i - reach, 0), i - 1)]->writes;
            PUSH(plan->pool, step->reads, given.at[random_between(&seed, 0, (int64_t)given.count - 1)]);
        }
    }
    plan_schedule(plan);
    assert_int_equal(plan->steps.count, count);
    return plan;
}

// For each step, a bit for each that has surely finished when it starts.
static void find_finished(const Plan *plan, uint64_t *finished) {
    for (size_t i = 0; i < plan->steps.count; i++) {
        finished[i] = 0;
        FOR_EACH (earlier, plan->steps.at[i]->after) {
            assert_true(*earlier < i);
            finished[i] |= finished[*earlier] | (UINT64_C(1) << *earlier);
        }
    }
}

// A bit for each step that reads the buffer.
static uint64_t readers_of(const Plan *plan, const Buffer *buffer) {
    uint64_t readers = 0;
    for (size_t i = 0; i < plan->steps.count; i++)
        FOR_EACH (read, plan->steps.at[i]->reads) readers |= (uint64_t)(*read == buffer) << i;
    return readers;
}

static bool share_memory(const Buffer *a, const Buffer *b) {
    return a != b && a->role == BUFFER_ARENA && b->role == BUFFER_ARENA && a->offset < b->offset + buffer_bytes(b) &&
           b->offset < a->offset + buffer_bytes(a);
}

static void check_buffer(const Plan *plan, const uint64_t *finished, size_t writer, const Buffer *buffer) {
    const uint64_t readers = readers_of(plan, buffer), users = readers | (UINT64_C(1) << writer);
    assert_int_equal(buffer->offset % ARENA_ALIGNMENT, 0);
    assert_true(buffer->role != BUFFER_ARENA || buffer->offset + buffer_bytes(buffer) <= plan->arena_bytes);
    for (size_t i = 0; i < plan->steps.count; i++) {
        if ((readers >> i) & 1U) assert_true((finished[i] >> writer) & 1U);
        FOR_EACH (other, plan->steps.at[i]->writes)
            if (i >= writer && share_memory(buffer, *other)) assert_int_equal(users & ~finished[i], 0);
    }
}

static void no_allowed_order_reads_early_or_overwrites_what_is_needed(void **) {
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        const Plan *plan = random_plan(seed);
        uint64_t finished[MOST_STEPS];
        find_finished(plan, finished);
        for (size_t i = 0; i < plan->steps.count; i++)
            FOR_EACH (buffer, plan->steps.at[i]->writes) check_buffer(plan, finished, i, *buffer);
        pool_destroy(plan->pool);
    }
}

static size_t bytes_alive_at(const Plan *plan, size_t step) {
    size_t bytes = 0;
    for (size_t writer = 0; writer <= step; writer++)
        FOR_EACH (buffer, plan->steps.at[writer]->writes)
            if ((*buffer)->role == BUFFER_ARENA && (writer == step || readers_of(plan, *buffer) >> step))
                bytes += (size_t)round_up((int64_t)buffer_bytes(*buffer), ARENA_ALIGNMENT);
    return bytes;
}

static void the_arena_is_within_a_quarter_of_what_is_alive(void **) {
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        const Plan *plan = random_plan(seed);
        int64_t most = 0;
        for (size_t i = 0; i < plan->steps.count; i++) most = max64(most, (int64_t)bytes_alive_at(plan, i));
        assert_int_equal(plan->live_bytes, most);
        assert_true(4 * plan->arena_bytes <= 5 * plan->live_bytes);
        pool_destroy(plan->pool);
    }
}

// A trunk, whose first tensors are the largest, with a head on each of its last steps, as in a detector.
static void heads_wait_for_nothing_but_their_operands(void **) {
    enum { TRUNK = 6, HEADS = 3, HEAD_LENGTH = 4 };
    Plan *plan = empty_plan(true);
    for (int64_t i = 0; i < TRUNK + (HEADS * HEAD_LENGTH); i++) {
        Step *step = add_step(plan, i < 2 ? 100000 : 10000);
        const bool starts_head = i >= TRUNK && (i - TRUNK) % HEAD_LENGTH == 0;
        const int64_t source = starts_head ? TRUNK - 1 - ((i - TRUNK) / HEAD_LENGTH) : i - 1;
        if (i) PUSH(plan->pool, step->reads, plan->steps.at[source]->writes.at[0]);
    }
    plan_schedule(plan);
    for (size_t i = 1; i < plan->steps.count; i++) {
        const Step *step = plan->steps.at[i];
        assert_int_equal(step->after.count, 1);
        assert_ptr_equal(plan->steps.at[step->after.at[0]]->writes.at[0], step->reads.at[0]);
    }
    pool_destroy(plan->pool);
}

static void a_chain_too_long_to_search_still_fits(void **) {
    Plan *plan = empty_plan(true);
    unsigned seed = 1;
    for (size_t i = 0; i < 5000; i++) {
        Step *step = add_step(plan, random_between(&seed, 1, 100000));
        if (i) PUSH(plan->pool, step->reads, plan->steps.at[i - 1]->writes.at[0]);
    }
    plan_schedule(plan);
    assert_true(4 * plan->arena_bytes <= 5 * plan->live_bytes);
    for (size_t i = 1; i < plan->steps.count; i++) {
        const Step *step = plan->steps.at[i];
        assert_false(share_memory(step->reads.at[0], step->writes.at[0]));
        assert_true(step->after.count == 1 && step->after.at[0] == i - 1);
    }
    pool_destroy(plan->pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_allowed_order_reads_early_or_overwrites_what_is_needed),
        cmocka_unit_test(the_arena_is_within_a_quarter_of_what_is_alive),
        cmocka_unit_test(heads_wait_for_nothing_but_their_operands),
        cmocka_unit_test(a_chain_too_long_to_search_still_fits),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
