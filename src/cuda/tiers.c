// Tiers lie along a path from the least sizes through `opt` to the greatest.
#include "cuda/tiers.h"

#include <math.h>

#include "plan/profile.h"

enum { MAX_TIERS = 10, CLOSE_TIERS = 7, HALVINGS = 24 };

// Small runs are bound by latency, and each wants its own tiles. Large ones all want large tiles.
static const double CLOSE_RATIO = 1.5, WIDE_RATIO = 3;
// The first tier has this part of the inputs at `opt`, and at least so many operations: with fewer, any kernel will do.
static const double FIRST_PART = 0.25, FEWEST_OPERATIONS = 2e8;

static double input_elements(const Plan *plan, const int64_t *sizes) {
    double all = 0;
    FOR_EACH (input, plan->inputs) {
        int64_t count;
        if ((*input)->limit && ex_evaluate((*input)->limit, sizes, &count)) all += (double)count;
    }
    return all;
}

// `along` is 0 at the least sizes, 1 at `opt` and 2 at the greatest.
static double walk_to(const Plan *plan, double along, int64_t *sizes) {
    for (size_t i = 0; i < plan->size_count; i++) {
        const double opt = (double)max64((plan->opt_sizes ? plan->opt_sizes : plan->usual_sizes)[i], 1);
        const double end = (double)max64(along < 1 ? plan->sizes[i]->low : plan->sizes[i]->high, 1);
        sizes[i] = min64(llround(opt * pow(end / opt, fabs(along - 1))), plan->sizes[i]->high);
    }
    return input_elements(plan, sizes);
}

// The first point of the path that has so many elements, or its end.
static Tier tier_with(Pool *pool, const Plan *plan, double elements) {
    int64_t *sizes = NEW_ARRAY(pool, int64_t, plan->size_count);
    double low = 0, high = 2;
    for (int i = 0; i < HALVINGS; i++) {
        const double middle = (low + high) / 2;
        *(walk_to(plan, middle, sizes) < elements ? &low : &high) = middle;
    }
    return (Tier){sizes, walk_to(plan, high, sizes)};
}

static double operations_at(Pool *pool, const Plan *plan, const int64_t *sizes) {
    double all = 0;
    FOR_EACH (step, plan->steps) {
        const StepWork work = step_work(pool, plan, *step, sizes);
        for (int unit = 0; unit < UNIT_COUNT; unit++) all += work.operations[unit];
    }
    return all;
}

Tiers tiers_of(Pool *pool, const Plan *plan) {
    Tiers tiers = {};
    const Tier last = plan->size_count ? tier_with(pool, plan, INFINITY) : (Tier){};
    double next = INFINITY;
    if (last.elements > 0)
        next = fmax(FIRST_PART * walk_to(plan, 1, NEW_ARRAY(pool, int64_t, plan->size_count)),
                    last.elements * FEWEST_OPERATIONS / operations_at(pool, plan, last.sizes));
    while (next < last.elements && tiers.count + 1 < MAX_TIERS) {
        const Tier tier = tier_with(pool, plan, next);
        if (tier.elements >= last.elements) break;
        PUSH(pool, tiers, tier);
        next = tier.elements * (tiers.count < CLOSE_TIERS ? CLOSE_RATIO : WIDE_RATIO);
    }
    PUSH(pool, tiers, last);
    return tiers;
}

size_t tier_for(const Plan *plan, Tiers tiers, const int64_t *sizes) {
    const double elements = tiers.count > 1 ? input_elements(plan, sizes) : 0;
    size_t tier = 0;
    while (tier + 1 < tiers.count && tiers.at[tier].elements < elements) tier++;
    return tier;
}
