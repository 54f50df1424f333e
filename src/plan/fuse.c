// Fusion by composing index expressions. Steps are decided from last to first, so when a step's turn comes, the kernels
// that load its output are final. A map is then either substituted into all of them or kept; a product takes over the
// one map that uses it, as its epilogue, if that map reads each of its elements exactly once.
#include <math.h>

#include "plan/stages.h"

enum {
    MAX_NODES = 1500,         // in one expression: bounds compile time, and keeps fusion linear in the graph
    MAX_REPEATED_NODES = 400, // in one that a kernel's text repeats
    MAX_DEPTH = 200,          //
    SHORT_LOOP = 32,          // a longer reduction needs many threads, so it may not end up inside another loop
    COLUMNS_A_TILE = 64,      // a product computes its operand again for about this many columns
    QUERIES_A_TILE = 16,      // and attention its keys for about this many queries
};

// What keeping a step costs, in scalar operations: for each element stored and loaded, and on a GPU for the launch.
static const double GPU_ELEMENT_COST = 16, GPU_LAUNCH_COST = 16e6, CPU_ELEMENT_COST = 3;
static const double DIVISION_COST = 2; // by a constant

// What is known about a buffer.
typedef struct {
    Steps users;   // the kept steps that read it
    size_t latest; // the place, from 1, of the last product or reduction that it depends on
    bool follows;  // it is that step's output or an elementwise function of it, and so belongs in that step's kernel
    int64_t row;   // on a GPU: the length of that reduction, if it is one that a row map can share; else 0
    bool constant; // maps compute it from constants alone, so among a product's weights it costs a run nothing
} Facts;

typedef struct {
    Plan *plan;
    Pool *pool, *scratch; // for the whole pass, and for one step
    Table facts;
} Fuser;

static Facts *facts_of(Fuser *f, const Buffer *buffer) {
    Facts *facts = table_get(&f->facts, buffer);
    if (!facts) table_set(&f->facts, buffer, facts = NEW(f->pool, Facts));
    return facts;
}

// If the points of the map `step` and the elements that `load` reads pair off one to one, as through reshapes and
// transposes, gives each variable's factor in the element's row-major position.
static bool pairs_off(const Step *step, Ex load, int64_t *factors) {
    const Buffer *buffer = load->buffer;
    const Ex position = ex_flatten(load->owner, buffer->rank, load->args, buffer->dims);
    if (step->kind != STEP_MAP || position->has_load || position->low != 0 || position->high != buffer->length - 1)
        return false;
    for (int i = 0; i < load->count; i++)
        if (load->args[i]->low < 0 || load->args[i]->high >= buffer->dims[i]) return false;
    if (inner_trips(step, position) > 1) return false;
    for (int i = 0; i < step->rank; i++)
        if (!ex_linear_in(position, step->variables[i], &factors[i])) return false;
    // The factors must be the place values of a mixed-radix number.
    int64_t place = 1;
    for (int round = 0; round < step->rank; round++)
        for (int i = 0; i < step->rank; i++)
            if (factors[i] == place) place *= ex_extent(step->variables[i]);
    return place == buffer->length && step->writes.at[0]->length == buffer->length;
}

static int64_t row_of(Fuser *f, const Step *step) {
    const ExList nodes = f->plan->options.gpu ? ex_nodes(f->scratch, 1, &step->value) : (ExList){};
    int64_t length = 0;
    FOR_EACH (node, nodes) {
        if ((*node)->op != EX_REDUCE) continue;
        if (length || (*node)->count != 2) return 0;
        length = ex_extent((*node)->args[1]);
    }
    return length >= SHORTEST_ROW && length <= LONGEST_ROW ? length : 0;
}

static void find_followers(Fuser *f, Step *step, size_t place) {
    if (step->kind != STEP_MAP || step->value->has_reduce) {
        const bool map = step->kind == STEP_MAP;
        const Facts facts = {
            .latest = place, .follows = map || step_multiplies(step), .row = map ? row_of(f, step) : 0};
        FOR_EACH (buffer, step->writes) *facts_of(f, *buffer) = facts;
        return;
    }
    Facts *facts = facts_of(f, step->writes.at[0]);
    const ExList loads = loads_of(f->scratch, step->value);
    bool constant = !step->value->has_size;
    FOR_EACH (load, loads) {
        const Facts *source = facts_of(f, (*load)->buffer);
        constant &= (*load)->buffer->role == BUFFER_CONSTANT || source->constant;
        if (is_quantised(f->plan, (*load)->buffer)) continue; // a kernel is best ended where it has bytes to store
        if (source->latest > facts->latest) *facts = (Facts){.latest = source->latest, .row = source->row};
        int64_t factors[MAX_RANK];
        facts->follows |= source->latest == facts->latest && source->follows && pairs_off(step, *load, factors);
    }
    facts->constant = constant;
}

// Whether `e` only moves elements: loads and constants, chosen by position.
static bool is_view(Ex e) {
    if (e->op == EX_SELECT) return !e->args[0]->has_load && is_view(e->args[1]) && is_view(e->args[2]);
    for (int i = 0; e->op == EX_LOAD && i < e->count; i++)
        if (e->args[i]->has_load) return false;
    return e->op == EX_LOAD || e->op == EX_CONSTANT;
}

typedef struct {
    size_t nodes;
    double operations, divisions; // for one element: on data, and of its indices
    double longest_loop;
    bool pinned; // it must be evaluated at its own points and no others
} Weight;

static Weight weigh(Fuser *f, const Step *step) {
    const ExList nodes = ex_nodes(f->scratch, 1, &step->value);
    Weight weight = {nodes.count};
    FOR_EACH (node, nodes) {
        const double trips = inner_trips(step, *node);
        if ((*node)->has_load) weight.operations += trips;
        weight.divisions += (*node)->op == EX_DIVIDE_BY || (*node)->op == EX_MODULO_BY;
        if (trips > weight.longest_loop) weight.longest_loop = trips;
        weight.pinned |= (*node)->op == EX_CHECK || ((*node)->op == EX_LOAD && (*node)->buffer->bounded);
    }
    return weight;
}

// How often `load`, in body number `body` of `user`, is evaluated.
static double evaluations(Fuser *f, const Step *user, int body, Ex load) {
    double count = 0;
    if (body == BODY_VALUE) {
        const double trips = inner_trips(user, load);
        const int64_t row = trips > 1 ? (int64_t)fmin(trips, INT32_MAX) : facts_of(f, load->buffer)->row;
        count = (double)points_of(user->rank, user->variables) * trips;
        if (f->plan->options.gpu && row_beside(user, load, row) >= 0) count /= (double)row;
    } else if (body >= BODY_QUERY) {
        const Product *scores = &user->scores;
        count = (double)points_of(PRODUCT_RANK, body == BODY_QUERY ? scores->a_variables : scores->b_variables);
        if (body == BODY_KEY) count *= (double)ceil_div(ex_extent(scores->a_variables[A_X]), QUERIES_A_TILE);
    } else {
        const Ex *b = user->product.b_variables;
        const double taps = (double)points_of(2, b + B_TAP_Y);
        const double again = product_is_thin(user) ? taps : (double)ceil_div(ex_extent(b[B_COLUMN]), COLUMNS_A_TILE);
        count = (double)points_of(PRODUCT_RANK, user->product.a_variables) * again * (taps > 1 ? 2 : 1);
    }
    // An index that leaves its axis stands under a select, as in a concatenation, and is not evaluated there.
    for (int i = 0; i < load->count; i++) {
        const double reach = (double)load->args[i]->high - (double)load->args[i]->low + 1;
        if (!load->args[i]->has_load && reach > (double)load->buffer->dims[i])
            count *= (double)load->buffer->dims[i] / reach;
    }
    return count;
}

// Whether a product can store the map's result in place of its own.
static bool suits_epilogue(const Fuser *f, const Step *map) {
    return !map->value->has_reduce && (map->value->kind == FLOAT || is_quantised(f->plan, map->writes.at[0]));
}

// A follower joins the kernel before it only if it alone reads that kernel's result, unlike an RMS norm's square.
static bool can_follow(Fuser *f, const Step *step) {
    const Facts *facts = facts_of(f, step->writes.at[0]);
    if (!facts->follows || !suits_epilogue(f, step)) return false;
    const ExList loads = loads_of(f->scratch, step->value);
    FOR_EACH (load, loads) {
        const Facts *source = facts_of(f, (*load)->buffer);
        if (source->follows && source->latest == facts->latest && !source->users.count) return true;
    }
    return false;
}

// Whether a map that computes may stand in place of `load` at all.
static bool fits(Fuser *f, const Step *step, Weight weight, const Step *user, int body, Ex load) {
    int64_t factors[MAX_RANK];
    if (body == BODY_B || (step->value->has_reduce && user->kind != STEP_MAP)) return false;
    if (weight.longest_loop > SHORT_LOOP && inner_trips(user, load) > 1) return false;
    return !can_follow(f, step) || row_beside(user, load, facts_of(f, load->buffer)->row) >= 0 ||
           pairs_off(user, load, factors);
}

// A view is free, but for the divisions in its addresses where windows overlap, as a pool's do.
static double view_evaluations(Fuser *f, const Step *user, int body, Ex load) {
    return body == BODY_VALUE && inner_trips(user, load) > 1 ? evaluations(f, user, body, load) : 0;
}

// A kernel's text repeats an operand for each lane of each granule, and a loop's body for each unrolled trip.
static size_t most_nodes(const Fuser *f, const Step *user, int body, Ex load) {
    const bool repeated = body != BODY_VALUE || inner_trips(user, load) > 1;
    return f->plan->options.gpu && repeated ? MAX_REPEATED_NODES : MAX_NODES;
}

static bool should_inline(Fuser *f, const Step *step) {
    const Buffer *out = step->writes.at[0];
    const Facts *facts = facts_of(f, out);
    const Weight weight = weigh(f, step);
    if (weight.pinned) return false;
    const bool view = is_view(step->value);
    const bool follows = facts->follows && !step->value->has_reduce;
    if (!view && follows && facts->users.count > 1) return false;
    // What a norm or a softmax still has to do belongs in one kernel with its statistics.
    if (!view && facts->row && (facts->users.count > 1 || facts->users.at[0]->kind != STEP_MAP)) return false;
    double evaluated = 0;
    FOR_EACH (user, facts->users) {
        Ex *bodies[MAX_BODIES];
        const int count = step_bodies(*user, bodies);
        if (!count) return false;
        for (int body = 0; body < count; body++) {
            const ExList nodes = ex_nodes(f->scratch, 1, bodies[body]);
            size_t size = nodes.count;
            FOR_EACH (node, nodes) {
                if ((*node)->op != EX_LOAD || (*node)->buffer != out) continue;
                const bool costless = view || (facts->constant && body == BODY_B);
                if (!costless && !fits(f, step, weight, *user, body, *node)) return false;
                size += weight.nodes;
                evaluated = costless ? fmax(evaluated, view_evaluations(f, *user, body, *node))
                                     : evaluated + evaluations(f, *user, body, *node);
                if (size > most_nodes(f, *user, body, *node) || (*bodies[body])->depth + step->value->depth > MAX_DEPTH)
                    return false;
            }
        }
    }
    const double elements = (double)out->length;
    const double saved =
        f->plan->options.gpu ? GPU_LAUNCH_COST + (GPU_ELEMENT_COST * elements) : CPU_ELEMENT_COST * elements;
    return (evaluated - elements) * (view ? DIVISION_COST * weight.divisions : weight.operations) <= saved;
}

// Records `user` as a reader of every buffer that `source` loads.
static void note_reads(Fuser *f, Step *user, Step *source) {
    Buffers read = source->reads;
    Ex *bodies[MAX_BODIES];
    for (int body = step_bodies(source, bodies) - 1; body >= 0; body--) {
        const ExList loads = loads_of(f->scratch, *bodies[body]);
        FOR_EACH (load, loads) PUSH(f->scratch, read, (*load)->buffer);
    }
    FOR_EACH (buffer, read) {
        if ((*buffer)->role != BUFFER_ARENA) continue;
        Facts *facts = facts_of(f, *buffer);
        bool known = false;
        for (size_t i = facts->users.count; i-- > 0 && !known;) known = facts->users.at[i] == user;
        if (!known) PUSH(f->pool, facts->users, user);
    }
}

// The loads of `buffer` in all of a step's expressions.
static ExList loads_from(Fuser *f, Step *step, const Buffer *buffer) {
    ExList found = {};
    Ex *bodies[MAX_BODIES];
    for (int body = step_bodies(step, bodies) - 1; body >= 0; body--) {
        const ExList loads = loads_of(f->scratch, *bodies[body]);
        FOR_EACH (load, loads)
            if ((*load)->buffer == buffer) PUSH(f->scratch, found, *load);
    }
    return found;
}

// A user can lose its load when a select is decided by a later substitution.
static size_t count_users(Fuser *f, const Buffer *buffer) {
    Steps *users = &facts_of(f, buffer)->users;
    size_t count = 0;
    FOR_EACH (user, *users)
        if ((*user)->reads.count || loads_from(f, *user, buffer).count) users->at[count++] = *user;
    return users->count = count;
}

static Ex substitute_load(void *context, Ex e) {
    const Step *step = context;
    if (e->op != EX_LOAD || e->buffer != step->writes.at[0]) return e;
    return ex_substitute(step->value, step->rank, step->variables, e->args);
}

static bool try_inlining(Fuser *f, Step *step) {
    if (!is_indexed_plainly(step) || !should_inline(f, step)) return false;
    FOR_EACH (user, facts_of(f, step->writes.at[0])->users) {
        rewrite_step(*user, substitute_load, step);
        note_reads(f, *user, step);
        step_absorb(f->plan->pool, *user, step);
    }
    return true;
}

// Such a map may have points that read nothing of a product, and lie beyond its limits.
static bool chooses_by_size(Fuser *f, Ex value) {
    const ExList nodes = value->has_size ? ex_nodes(f->scratch, 1, &value) : (ExList){};
    FOR_EACH (node, nodes)
        if ((*node)->op == EX_SELECT && (*node)->has_load && (*node)->args[0]->has_size && !(*node)->args[0]->has_load)
            return true;
    return false;
}

// Turns the product's only user into the product with that user as its epilogue.
static bool try_absorbing(Fuser *f, Step *step) {
    const Buffer *out = step->writes.at[0];
    const Steps users = facts_of(f, out)->users;
    if (!step_multiplies(step) || users.count != 1) return false;
    Step *user = users.at[0];
    const ExList loads = loads_from(f, user, out);
    int64_t factors[MAX_RANK];
    if (loads.count != 1 || !pairs_off(user, loads.at[0], factors)) return false;
    if (!suits_epilogue(f, user) || weigh(f, user).pinned || chooses_by_size(f, user->value)) return false;

    const Ex position = ex_flatten(f->plan->exprs, out->rank, step->index, out->dims);
    Ex inverse[MAX_RANK];
    for (int i = 0; i < user->rank; i++) {
        inverse[i] = user->variables[i];
        for (int axis = 0; axis < out->rank; axis++)
            if (loads.at[0]->args[axis] == user->variables[i] && factors[i]) inverse[i] = step->index[axis];
        if (factors[i] && inverse[i] == user->variables[i])
            inverse[i] = ex_modulo_by(ex_divide_by(position, factors[i]), ex_extent(user->variables[i]));
    }
    Step fused = *step;
    fused.writes = user->writes;
    fused.value = replace_load(user->value, loads.at[0], step->value);
    fused.value = ex_substitute(fused.value, user->rank, user->variables, inverse);
    for (int axis = 0; axis < user->writes.at[0]->rank; axis++)
        fused.index[axis] = ex_substitute(user->index[axis], user->rank, user->variables, inverse);
    step_absorb(f->plan->pool, &fused, user);
    *user = fused;
    note_reads(f, user, step);
    return true;
}

// Whether the step stays a step of its own.
static bool decide(Fuser *f, Step *step) {
    bool used = false;
    bool internal = true;
    FOR_EACH (buffer, step->writes) {
        internal &= (*buffer)->role == BUFFER_ARENA && !(*buffer)->kept;
        used |= count_users(f, *buffer) > 0;
    }
    if (internal && (!used || try_inlining(f, step) || try_absorbing(f, step))) return false;
    note_reads(f, step, step);
    return true;
}

static void renew_scratch(Fuser *f) {
    pool_destroy(f->scratch);
    f->scratch = pool_child(f->pool);
}

void plan_fuse(Plan *plan) {
    Pool *pool = pool_child(plan->pool);
    Fuser f = {plan, pool, .facts = {pool}};
    Step **steps = plan->steps.at;
    for (size_t i = 0; i < plan->steps.count; i++) {
        renew_scratch(&f);
        find_followers(&f, steps[i], i + 1);
    }
    for (size_t i = plan->steps.count; i-- > 0;) {
        renew_scratch(&f);
        if (!decide(&f, steps[i])) steps[i] = nullptr;
    }
    plan_drop_null_steps(plan);
    FOR_EACH (step, plan->steps) step_list_reads(plan->pool, *step);
    pool_destroy(pool);
}
