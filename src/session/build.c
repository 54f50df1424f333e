// One build: the model's graph for some shapes or ranges of them, planned and handed to the device.
#include <math.h>

#include "passes/passes.h"
#include "session/opaque/opaque.h"

typedef struct {
    stoker_model *model;
    Build build;
    Build *made;
} Request;

// An axis that may vary becomes a symbol with its range, under the file's name for it, so that axes that share a name
// share the symbol.
static void set_input_shape(const stoker_model *model, Graph *graph, Value *input, const Shape *least,
                            const Shape *most) {
    for (int axis = 0; axis < most->rank; axis++) {
        Ex *dim = &input->dims[axis];
        if (least->dims[axis] == most->dims[axis]) {
            *dim = ex_integer(graph->exprs, most->dims[axis]);
            continue;
        }
        const stoker_dim *range = range_of(model, input, axis);
        const char *name = pool_format(graph->pool, "%s'", ex_text(graph->pool, *dim));
        *dim = ex_symbol_within(graph->exprs, name, least->dims[axis], most->dims[axis]);
        bool listed = false;
        FOR_EACH (size, graph->sizes) listed |= *size == *dim;
        if (listed) continue;
        if (range) PUSH(graph->pool, graph->opt_sizes, range->opt);
        const double high = (double)most->dims[axis];
        PUSH(graph->pool, graph->sizes, *dim);
        PUSH(graph->pool, graph->usual_sizes, llround(range ? sqrt((double)max64(range->opt, 1) * high) : high / 2));
    }
    input->rank = (int)most->rank;
    if (most->strided) input->strides = most->strides;
}

static Status plan_and_build(stoker_model *model, const Build *build, Graph *graph, Program **program) {
    Plan *plan;
    Pool *pool = build->pool, *planning = pool_child(pool);
    const Executor *executor = model->device->executor;
    PlanOptions options = {executor->gpu, build->demand.precision};
    TRY(workers_create(planning, model->device->threads, &options.workers));
    TRY(contents_learn(model, graph, plan_create(pool, graph, options, &plan)));
    const Shape *most = build->demand.shapes;
    device_log(model->device, STOKER_LOG_INFO, "building for%s",
               shapes_text(planning, model, build->least ? build->least : most, most));
    pool_destroy(planning);
    return executor->build(pool, model->device, plan, model->progress, program);
}

// Makes a flexible build serve all of its profile that the model's own ranges allow.
static void span_profile(const stoker_model *model, const OpaqueProfile *profile, Shape *least, Shape *most) {
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        const Value *input = model->graph->inputs.at[i];
        for (int axis = 0; axis < input->rank; axis++) {
            if (ex_known(input->dims[axis], nullptr)) continue;
            const stoker_dim *range = range_of(model, input, axis);
            least[i].dims[axis] = max64(profile->least[i].dims[axis], range ? range->min : 0);
            most[i].dims[axis] = min64(profile->most[i].dims[axis], range ? range->max : INT64_MAX);
        }
    }
}

// A module takes only dense inputs, so a plan of Stoker's own first copies those that are strided.
static Status make_opaque(stoker_model *model, Build *build) {
    Graph *copier = graph_create(build->pool);
    for (size_t i = 0; i < build->graph->inputs.count; i++) {
        const Shape *shape = &build->demand.shapes[i];
        if (!shape->strided) continue;
        Value *input = graph_value(copier, model->inputs[i].name);
        value_set_shape(copier, input, model->inputs[i].type, (int)shape->rank, shape->dims);
        input->strides = shape->strides;
        PUSH(build->pool, copier->inputs, input);
    }
    copier->outputs = copier->inputs;
    Program *gather = nullptr;
    if (copier->inputs.count) TRY(plan_and_build(model, build, copier, &gather));
    opaque_program(model, build, gather);
    return STOKER_OK;
}

static Status make(void *context) {
    Request *request = context;
    stoker_model *model = request->model;
    Pool *pool = request->build.pool;
    Build *build = request->made = pool_copy(pool, &request->build, 1, sizeof *build);
    Demand *demand = &build->demand;
    const size_t inputs = model->graph->inputs.count;
    Shape *most = pool_copy(pool, demand->shapes, inputs, sizeof(Shape));
    Shape *least = build->least ? pool_copy(pool, build->least, inputs, sizeof(Shape)) : nullptr;
    if (build->profile && least) span_profile(model, build->profile, least, most);
    build->least = least;
    demand->shapes = most;
    demand->outputs = pool_copy(pool, demand->outputs, demand->output_count, sizeof(size_t));
    demand->contents = pool_copy(pool, demand->contents, inputs, sizeof(Content));

    Graph *graph = graph_copy(pool, model->graph);
    build->graph = graph;
    for (size_t i = 0; i < inputs; i++)
        set_input_shape(model, graph, graph->inputs.at[i], &(least ? least : most)[i], &most[i]);
    if (build->profile) return make_opaque(model, build);
    Values outputs = {};
    for (size_t i = 0; i < demand->output_count; i++) PUSH(pool, outputs, graph->outputs.at[demand->outputs[i]]);
    graph->outputs = outputs;
    graph->final = true;
    contents_apply(model, demand->contents, graph);
    TRY(contents_learn(model, graph, graph_simplify(graph)));
    return plan_and_build(model, build, graph, &build->program);
}

Status build_create(stoker_model *model, const Demand *demand, const Shape *least, Build **build) {
    contents_review(model, demand->contents);
    Request request = {model, {.demand = *demand, .least = least}};
    if (model->opaque) request.build.profile = opaque_choose(model->opaque, demand->shapes);
    TRY(in_new_pool(&request.build.pool, make, &request));
    *build = request.made;
    return STOKER_OK;
}

bool build_is_kin(const Build *build, const Demand *demand) {
    const Demand *own = &build->demand;
    return own->precision == demand->precision && own->output_count == demand->output_count &&
           memcmp(own->outputs, demand->outputs, own->output_count * sizeof *own->outputs) == 0 &&
           contents_match(build->graph->inputs.count, own->contents, demand->contents);
}

static bool take_sizes(const Graph *graph, const Value *input, const Shape *shape, int64_t *sizes) {
    if (shape->strided || shape->rank != input->rank) return false;
    for (int axis = 0; axis < input->rank; axis++) {
        const Ex dim = input->dims[axis];
        const int64_t extent = shape->dims[axis];
        if (extent < dim->low || extent > dim->high) return false;
        for (size_t i = 0; i < graph->sizes.count; i++) {
            if (graph->sizes.at[i] != dim) continue;
            if (sizes[i] >= 0 && sizes[i] != extent) return false;
            sizes[i] = extent;
        }
    }
    return true;
}

bool build_serves(const Build *build, const Demand *demand, int64_t *sizes) {
    const Graph *graph = build->graph;
    if (!build_is_kin(build, demand)) return false;
    if (build->profile && build->profile != opaque_choose(build->profile->owner, demand->shapes)) return false;
    if (!build->least) return memcmp(build->demand.shapes, demand->shapes, graph->inputs.count * sizeof(Shape)) == 0;
    for (size_t i = 0; i < graph->sizes.count; i++) sizes[i] = -1;
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (!take_sizes(graph, graph->inputs.at[i], &demand->shapes[i], sizes)) return false;
    FOR_EACH (condition, build->program->plan->conditions) {
        int64_t holds = 0;
        if (!ex_evaluate(*condition, sizes, &holds) || !holds) return false;
    }
    return true;
}
