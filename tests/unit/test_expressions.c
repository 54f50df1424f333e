// Random expressions against plain C. Each is built beside a table of its value at every point, which neither the
// simplifier nor the interpreter has a hand in.
#include "unit.h"

#include <math.h>
#include <string.h>

#include "cpu/cpu.h"

enum { OUTER = 3, VARIABLES = 5, MOST_POINTS = 6000, DATA_LENGTH = 500 }; // the last two variables are for reductions

typedef struct {
    Ex e;
    int64_t *values;
} Sample;

typedef struct {
    Pool *pool;
    Exprs *exprs;
    unsigned seed;
    bool loads; // and reductions: what substituting constants cannot compute
    Ex variables[VARIABLES];
    int64_t extents[VARIABLES], places[VARIABLES], points;
    VECTOR(Sample) made;
} World;

static int64_t pick(World *w, int64_t least, int64_t most) { return random_between(&w->seed, least, most); }
static int64_t coordinate(const World *w, int64_t point, int axis) {
    return point / w->places[axis] % w->extents[axis];
}
static int64_t rounded_down(int64_t a, int64_t b) { return (int64_t)floorl((long double)a / (long double)b); }

// The sample of `expression`, whose value at point `p` is `value`.
#define SAMPLE(expression, value)                                                                                      \
    ({                                                                                                                 \
        const Sample sample = {expression, NEW_ARRAY(w->pool, int64_t, (size_t)w->points)};                            \
        for (int64_t p = 0; p < w->points; p++) sample.values[p] = (value);                                            \
        sample;                                                                                                        \
    })

static World world_of(unsigned seed, bool loads) {
    // Around the lengths at which the interpreter changes its ways.
    static const int64_t extents[] = {1, 1, 2, 3, 4, 6, 8, 12, 17, 64, 71, 300};
    World world = {pool_create(), .seed = seed, .loads = loads}, *w = &world;
    w->exprs = exprs_create(w->pool);
    do {
        w->points = 1;
        for (int i = VARIABLES - 1; i >= 0; i--) {
            w->extents[i] = i < OUTER || loads ? extents[pick(w, 0, COUNT_OF(extents) - 1)] : 1;
            w->places[i] = w->points;
            w->points *= w->extents[i];
        }
    } while (w->points > MOST_POINTS);
    for (int i = 0; i < VARIABLES; i++) {
        w->variables[i] = ex_variable(w->exprs, w->extents[i]);
        PUSH(w->pool, w->made, SAMPLE(w->variables[i], coordinate(w, p, i)));
    }
    return world;
}

// Mostly a recent one, so that expressions grow deep.
static Sample earlier(World *w) {
    const int64_t last = (int64_t)w->made.count - 1;
    return w->made.at[pick(w, pick(w, 0, 1) ? last - 2 : 0, last)];
}

static Sample load(World *w, Sample at) {
    static const Type types[] = {STOKER_INT8, STOKER_INT16, STOKER_INT32, STOKER_INT64};
    Buffer *buffer = buffer_create(w->pool, types[pick(w, 0, COUNT_OF(types) - 1)], 1, (int64_t[]){DATA_LENGTH});
    const size_t size = stoker_type_size(buffer->type);
    int64_t data[DATA_LENGTH];
    char *bytes = pool_allocate(w->pool, DATA_LENGTH, size);
    for (size_t i = 0; i < DATA_LENGTH; i++) {
        data[i] = pick(w, -100, 100);
        memcpy(bytes + (i * size), &data[i], size);
    }
    buffer->role = BUFFER_CONSTANT;
    buffer->data = bytes;
    const int64_t padding = pick(w, 0, 1);
    return SAMPLE(
        ex_select(ex_within(at.e, DATA_LENGTH), ex_load(w->exprs, buffer, 1, &at.e), ex_integer(w->exprs, padding)),
        at.values[p] >= 0 && at.values[p] < DATA_LENGTH ? data[at.values[p]] : padding);
}

static Sample reduce(World *w, Sample body, int first, int count) {
    const Reduction how = (Reduction[]){REDUCE_SUM, REDUCE_MIN, REDUCE_MAX}[pick(w, 0, 2)];
    const Sample result = SAMPLE(ex_reduce(how, body.e, count, w->variables + first), 0);
    const int64_t step = w->places[first + count - 1], span = w->places[first - 1];
    for (int64_t p = 0; p < w->points; p++) {
        const int64_t start = p - (p % span) + (p % step);
        int64_t total = p > start ? result.values[start] : body.values[start];
        for (int64_t at = step; p == start && at < span; at += step) {
            const int64_t next = body.values[start + at];
            total = how == REDUCE_SUM ? wrapping_add(total, next) : (how == REDUCE_MIN ? min64 : max64)(total, next);
        }
        result.values[p] = total;
    }
    return result;
}

static Sample grow(World *w) {
    const Sample a = earlier(w), b = earlier(w), c = earlier(w);
    const int64_t *x = a.values, *y = b.values;
    const int64_t divisor = pick(w, 1, 4) * pick(w, 1, 6), shift = pick(w, -20, 20);
    const int64_t factor = pick(w, 0, 20) ? pick(w, -1, 4) * pick(w, 1, 6) : INT64_C(1) << (uint64_t)pick(w, 20, 62);
    switch (pick(w, 0, w->loads ? 21 : 16)) {
    case 0: return SAMPLE(ex_plus(a.e, shift), wrapping_add(x[p], shift));
    case 1:
    case 2:
    case 3: return SAMPLE(ex_add(ex_times(a.e, factor), b.e), wrapping_add(wrapping_multiply(x[p], factor), y[p]));
    case 4:
    case 5: return SAMPLE(ex_divide_by(a.e, divisor), rounded_down(x[p], divisor));
    case 6:
    case 7: return SAMPLE(ex_modulo_by(a.e, divisor), ((x[p] % divisor) + divisor) % divisor);
    case 8: return SAMPLE(ex_less(a.e, b.e), x[p] < y[p]);
    case 9: return SAMPLE(ex_within(a.e, divisor), x[p] >= 0 && x[p] < divisor);
    case 10: return SAMPLE(ex_select(ex_equal(a.e, b.e), c.e, a.e), x[p] == y[p] ? c.values[p] : x[p]);
    case 11: return SAMPLE(ex_max(ex_min(a.e, b.e), c.e), max64(min64(x[p], y[p]), c.values[p]));
    case 12: return SAMPLE(ex_mul(a.e, b.e), wrapping_multiply(x[p], y[p]));
    case 13: return SAMPLE(ex_div(a.e, ex_integer(w->exprs, divisor)), x[p] / divisor);
    case 14: return SAMPLE(ex_cast(a.e, STOKER_INT8), (uint8_t)x[p] - ((uint8_t)x[p] > INT8_MAX ? 256 : 0));
    case 15: return SAMPLE(ex_or(ex_not(a.e), ex_cast(b.e, STOKER_BOOL)), !x[p] || y[p]);
    case 16: // a reshape and its inverse
        return SAMPLE(ex_add(ex_times(ex_divide_by(a.e, divisor), divisor), ex_modulo_by(a.e, divisor)), x[p]);
    case 17: return SAMPLE(ex_convert(ex_convert(a.e, FLOAT), INTEGER), real_to_integer((float)x[p]));
    case 18:
    case 19: return load(w, a);
    default: return reduce(w, a, (int)pick(w, OUTER, VARIABLES - 1), 1);
    }
}

static void expect(const World *w, unsigned seed, Sample sample, int64_t point, int64_t found) {
    const int64_t wanted = sample.values[point];
    if (found != wanted || wanted < sample.e->low || wanted > sample.e->high)
        fail_msg("seed %u: %s, from %ld to %ld, is %ld at point %ld; expected %ld", seed, ex_text(w->pool, sample.e),
                 sample.e->low, sample.e->high, found, point, wanted);
}

static void simplifying_keeps_values_and_ranges(void **) {
    for (unsigned seed = 0; seed < 500; seed++) {
        World world = world_of(seed, false), *w = &world;
        for (int round = 0; round < 20; round++) {
            const Sample sample = grow(w);
            PUSH(w->pool, w->made, sample);
            for (int64_t p = 0; p < w->points; p++) expect(w, seed, sample, p, sample.values[p]);
            for (int i = 0; i < 8; i++) {
                const int64_t point = pick(w, 0, w->points - 1);
                Ex at[OUTER];
                for (int axis = 0; axis < OUTER; axis++) at[axis] = ex_integer(w->exprs, coordinate(w, point, axis));
                int64_t found = 0;
                assert_true(ex_known(ex_substitute(sample.e, OUTER, w->variables, at), &found));
                expect(w, seed, sample, point, found);
            }
        }
        pool_destroy(w->pool);
    }
}

// Reductions inside reductions multiply the work.
static int nesting(Ex e) {
    int most = 0;
    for (int i = 0; e->has_reduce && i < e->count; i++) most = (int)max64(most, nesting(e->args[i]));
    return most + (e->op == EX_REDUCE);
}

static void the_interpreter_gives_every_point_its_value(void **) {
    for (unsigned seed = 0; seed < 400; seed++) {
        World world = world_of(seed, true), *w = &world;
        const int64_t inner = w->places[OUTER - 1];
        int64_t *found = NEW_ARRAY(w->pool, int64_t, (size_t)(w->points / inner));
        for (int round = 0; round < 14; round++) {
            Sample sample = grow(w);
            if (nesting(sample.e) > 2) continue;
            PUSH(w->pool, w->made, sample);
            sample = reduce(w, sample, OUTER, VARIABLES - OUTER);
            assert_int_equal(cpu_evaluate(w->pool, nullptr, sample.e, OUTER, w->variables, STOKER_INT64, found),
                             STOKER_OK);
            for (int64_t p = 0; p < w->points; p += inner) expect(w, seed, sample, p, found[p / inner]);
        }
        pool_destroy(w->pool);
    }
}

// Evaluates `function` of the `length` floats `x` at `count` points.
static float *map_floats(Pool *pool, Ex (*function)(Buffer *, Ex), const float *x, int64_t length, int64_t count) {
    Buffer *buffer = buffer_create(pool, STOKER_FLOAT32, 1, &length);
    buffer->role = BUFFER_CONSTANT;
    buffer->data = x;
    const Ex at = ex_variable(exprs_create(pool), count);
    float *out = NEW_ARRAY(pool, float, (size_t)count);
    assert_int_equal(cpu_evaluate(pool, nullptr, function(buffer, at), 1, &at, STOKER_FLOAT32, out), STOKER_OK);
    return out;
}

static Ex exponential(Buffer *x, Ex at) { return ex_apply(EX_EXP, ex_load(at->owner, x, 1, &at), nullptr); }

static void exp_is_within_two_units_in_the_last_place(void **) {
    enum { COUNT = 100000 };
    static float x[COUNT] = {NAN, INFINITY, -INFINITY, 3e38F, -3e38F, -0.0F, 1e-40F, 88.7228F, 88.7229F};
    for (int i = 16; i < COUNT; i++) x[i] = -110 + (210.0F * (float)i / COUNT);
    Pool *pool = pool_create();
    const float *found = map_floats(pool, exponential, x, COUNT, COUNT);
    assert_true(isnan(found[0]));
    for (int i = 1; i < COUNT; i++) {
        const float wanted = (float)exp((double)x[i]), unit = nextafterf(wanted, INFINITY) - wanted;
        if (found[i] != wanted && !(fabsf(found[i] - wanted) <= 2 * unit))
            fail_msg("exp(%a) is %a; expected %a", x[i], found[i], wanted);
    }
    pool_destroy(pool);
}

enum { TERMS = 1 << 20, SUMS = 8 };

static Ex column_sum(Buffer *x, Ex at) {
    const Ex row = ex_variable(at->owner, TERMS);
    return ex_reduce(REDUCE_SUM, ex_load(at->owner, x, 1, (Ex[]){ex_add(ex_times(ex_modulo_by(row, 2), SUMS), at)}), 1,
                     &row);
}

static Ex whole_sum(Buffer *x, Ex at) { return column_sum(x, ex_like(at, 0)); }

static void a_million_terms_add_up_in_either_direction(void **) {
    float x[2 * SUMS];
    for (size_t i = 0; i < COUNT_OF(x); i++) x[i] = 0.1F;
    Pool *pool = pool_create();
    assert_float_equal(map_floats(pool, column_sum, x, COUNT_OF(x), SUMS)[SUMS - 1] / TERMS, 0.1F, 1e-7F);
    assert_float_equal(map_floats(pool, whole_sum, x, COUNT_OF(x), 1)[0] / TERMS, 0.1F, 1e-7F);
    pool_destroy(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(simplifying_keeps_values_and_ranges),
        cmocka_unit_test(the_interpreter_gives_every_point_its_value),
        cmocka_unit_test(exp_is_within_two_units_in_the_last_place),
        cmocka_unit_test(a_million_terms_add_up_in_either_direction),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
