// The runners that a session keeps ready. Shapes that one of them serves cost no lock and no allocation.
#include "session/opaque/opaque.h"
#include "session/session.h"

typedef struct {
    Pool *pool;
    const stoker_session *session;
    Build *build;
    Slot *slot;
} Opening;

static Status open_slot(void *context) {
    Opening *opening = context;
    Pool *pool = opening->pool;
    Program *program = opening->build->program;
    Slot *slot = opening->slot = NEW(pool, Slot);
    *slot = (Slot){pool,
                   opening->build,
                   .shapes = NEW_ARRAY(pool, Shape, opening->session->input_count),
                   .sizes = NEW_ARRAY(pool, int64_t, program->plan->size_count),
                   .outputs = NEW_ARRAY(pool, stoker_tensor, opening->build->demand.output_count),
                   .measured_axes = NEW_ARRAY(pool, unsigned, opening->build->demand.output_count)};
    return slot_executor(slot)->open(pool, program, opening->session->stream, &slot->runner);
}

static void close_slot(stoker_session *session, Slot **link) {
    Slot *slot = *link;
    Build *build = slot->build;
    *link = slot->next;
    if (slot->unchecked) (void)slot_executor(slot)->finish(slot->runner, nullptr, &(int){});
    if (session->started == slot) session->started = nullptr;
    pool_destroy(slot->pool);
    build_release(session->model, build);
}

void slots_close(stoker_session *session, bool all) {
    for (Slot **link = &session->slots; *link;) {
        if (all || (!(*link)->captured && (*link)->build->demand.precision != session->demand.precision))
            close_slot(session, link);
        else
            link = &(*link)->next;
    }
}

// Closes the oldest slots, and flexible ones that `newer` has outgrown. One whose status is yet to be read stays.
static void make_room(stoker_session *session, const Build *newer) {
    size_t kept = 0;
    for (Slot **link = &session->slots; *link;) {
        const Slot *slot = *link;
        const bool outgrown = newer->least && !newer->profile && slot->build->least && slot->build != newer &&
                              build_is_kin(slot->build, &newer->demand);
        if (!slot->captured && !slot->unchecked && (outgrown || ++kept >= CACHED_BUILDS))
            close_slot(session, link);
        else
            link = &(*link)->next;
    }
}

static void describe_outputs(const Slot *slot) {
    const Plan *plan = slot->build->program->plan;
    const Values outputs = slot->build->graph->outputs;
    for (size_t i = 0; i < outputs.count; i++) {
        stoker_tensor *output = &slot->outputs[i];
        *output = (stoker_tensor){outputs.at[i]->name, outputs.at[i]->type, outputs.at[i]->rank};
        for (int axis = 0; axis < output->rank; axis++) {
            const Ex dim = plan->output_dims[i][axis];
            if (!ex_evaluate(dim, slot->sizes, &output->shape[axis])) output->shape[axis] = ex_bound(dim);
            if (!ex_evaluate(dim, nullptr, &(int64_t){})) slot->measured_axes[i] |= 1U << (unsigned)axis;
        }
        output->bytes = (size_t)element_count(output->rank, output->shape) * stoker_type_size(output->type);
    }
}

// For the front slot, which is closed if a module refuses the shapes. `session->sizes` are those of the session's
// shapes.
static Status set_shapes(stoker_session *session) {
    Slot *slot = session->slots;
    memcpy(slot->shapes, session->shapes, session->input_count * sizeof(Shape));
    memcpy(slot->sizes, session->sizes, slot->build->program->plan->size_count * sizeof(int64_t));
    if (!slot->build->profile) {
        describe_outputs(slot);
    } else {
        const Status status = opaque_reshape(slot->runner, slot->shapes, slot->outputs, slot->measured_axes);
        if (status) close_slot(session, &session->slots);
        TRY(status);
    }
    slot->extent_count = 0;
    for (size_t i = 0; i < slot->build->demand.output_count; i++)
        slot->extent_count += (size_t)__builtin_popcount(slot->measured_axes[i]);
    return STOKER_OK;
}

static Status add_slot(stoker_session *session, bool captured) {
    Opening opening = {.session = session};
    TRY(build_acquire(session->model, &session->demand, session->sizes, &opening.build));
    make_room(session, opening.build);
    const Status status = in_new_pool(&opening.pool, open_slot, &opening);
    if (status) {
        build_release(session->model, opening.build);
        return status;
    }
    opening.slot->captured = captured;
    opening.slot->next = session->slots;
    session->slots = opening.slot;
    return set_shapes(session);
}

static bool can_take_over(const stoker_session *session, const Slot *slot, bool captured) {
    const Demand *demand = &session->demand;
    if (slot->captured != captured || !build_is_kin(slot->build, demand)) return false;
    if (!slot->build->least || captured) return shapes_equal(session->model, slot->shapes, demand->shapes);
    if (is_favourite(session->model, demand->shapes)) return false;
    return shapes_equal(session->model, slot->shapes, demand->shapes) ||
           build_serves(slot->build, demand, session->sizes);
}

bool slots_serve(const stoker_session *session) {
    const Slot *slot = session->slots;
    while (slot && !can_take_over(session, slot, false)) slot = slot->next;
    return slot;
}

Status slots_choose(stoker_session *session, bool captured) {
    for (Slot **link = &session->slots; *link; link = &(*link)->next) {
        Slot *slot = *link;
        if (!can_take_over(session, slot, captured)) continue;
        *link = slot->next;
        slot->next = session->slots;
        session->slots = slot;
        return shapes_equal(session->model, slot->shapes, session->shapes) ? STOKER_OK : set_shapes(session);
    }
    return add_slot(session, captured);
}
