// Specialising a model to input shapes, and the cache of the results that its sessions share.
//
// The model's lock is held while building, so that threads that meet the same new shape build it once. A session that
// is ready for its shapes never takes it.
#include <inttypes.h>
#include <string.h>

#include "passes/passes.h"
#include "session/internal.h"

typedef struct {
    stoker_model *model;
    Build build;
    Build *made;
} Request;

// Where a free dimension first got its value.
typedef struct {
    const char *input;
    int axis;
    int64_t extent;
} Sighting;

static Status wrong_shape(Pool *pool, const Value *declared, const Shape *shape, const char *why) {
    Text given = {pool};
    text_append(&given, "[");
    for (int i = 0; i < shape->rank; i++) text_append(&given, "%s%" PRId64, i ? "," : "", shape->dims[i]);
    return FAIL(STOKER_INVALID, "input '%s' has shape %s], but the model takes %s: %s", declared->name, given.at,
                value_text(pool, declared), why);
}

// What is wrong with `extent` for an axis of an input, or null.
static const char *axis_fault(const stoker_model *model, Table *sightings, const Value *input, int axis,
                              int64_t extent) {
    Pool *pool = sightings->pool;
    Ex dim = input->dims[axis];
    if (ex_known(dim, nullptr))
        return dim->integer == extent ? nullptr : pool_format(pool, "axis %d must be %" PRId64, axis, dim->integer);
    if (dim->op != EX_SYMBOL) return nullptr;

    const stoker_dim *range = table_get(&model->ranges, dim->name);
    if (range && (extent < range->min || extent > range->max))
        return pool_format(pool, "axis %d (%s) must be from %" PRId64 " to %" PRId64, axis, dim->name, range->min,
                           range->max);
    const Sighting *first = table_get(sightings, dim);
    if (first && first->extent != extent)
        return pool_format(pool, "axis %d (%s) must be %" PRId64 ", as axis %d of '%s' is", axis, dim->name,
                           first->extent, first->axis, first->input);
    if (!first) table_set(sightings, dim, pool_copy(pool, &(Sighting){input->name, axis, extent}, 1, sizeof(Sighting)));
    return nullptr;
}

static Status check_shapes(Pool *pool, const stoker_model *model, const Shape *shapes) {
    Table sightings = {pool};
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        const Value *input = model->graph->inputs.at[i];
        const Shape *shape = &shapes[i];
        if (element_count((int)shape->rank, shape->dims) < 0)
            return wrong_shape(pool, input, shape, "a dimension is negative, or there are more than 2^40 elements");
        if (input->rank >= 0 && input->rank != shape->rank)
            return wrong_shape(pool, input, shape, pool_format(pool, "its rank must be %d", input->rank));
        for (int axis = 0; axis < input->rank; axis++) {
            const char *fault = axis_fault(model, &sightings, input, axis, shape->dims[axis]);
            if (fault) return wrong_shape(pool, input, shape, fault);
        }
    }
    return STOKER_OK;
}

static const stoker_tensor *describe_outputs(const Graph *graph) {
    stoker_tensor *outputs = NEW_ARRAY(graph->pool, stoker_tensor, graph->outputs.count);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const Value *value = graph->outputs.at[i];
        outputs[i] = (stoker_tensor){value->name, value->type, value->rank};
        outputs[i].bytes = (size_t)value_count(value) * stoker_type_size(value->type);
        (void)value_known_shape(value, outputs[i].shape);
    }
    return outputs;
}

static Status specialise(void *context) {
    Request *request = context;
    const stoker_model *model = request->model;
    Pool *pool = request->build.pool;
    Build *build = request->made = pool_copy(pool, &request->build, 1, sizeof *build);
    TRY(check_shapes(pool, model, build->shapes));
    build->shapes = pool_copy(pool, build->shapes, model->graph->inputs.count, sizeof(Shape));

    Graph *graph = graph_copy(pool, model->graph);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        Value *input = graph->inputs.at[i];
        value_set_shape(graph, input, input->type, (int)build->shapes[i].rank, build->shapes[i].dims);
    }
    TRY(graph_simplify(graph));
    build->graph = graph;
    build->outputs = describe_outputs(graph);

    Plan *plan;
    const Executor *executor = model->device->executor;
    Pool *planning = pool_child(pool);
    PlanOptions options = {executor->gpu, build->precision};
    TRY(workers_create(planning, model->device->threads, &options.workers));
    TRY(plan_create(pool, graph, options, &plan));
    pool_destroy(planning);
    return executor->build(pool, model->device, plan, model->progress, &build->program);
}

bool build_matches(const Build *build, const Shape *shapes, stoker_precision precision) {
    return build->precision == precision &&
           memcmp(build->shapes, shapes, build->graph->inputs.count * sizeof *shapes) == 0;
}

static Build *unlink_match(stoker_model *model, const Shape *shapes, stoker_precision precision) {
    for (Build **link = &model->builds; *link; link = &(*link)->next) {
        Build *build = *link;
        if (!build_matches(build, shapes, precision)) continue;
        *link = build->next;
        return build;
    }
    return nullptr;
}

// Destroys the builds that no session uses, past the latest CACHED_SHAPES of all.
static void trim(stoker_model *model) {
    size_t kept = 0;
    for (Build **link = &model->builds; *link;) {
        Build *build = *link;
        if (build->users || kept < CACHED_SHAPES) {
            kept++;
            link = &build->next;
        } else {
            *link = build->next;
            pool_destroy(build->pool);
        }
    }
}

Status build_acquire(stoker_model *model, const Shape *shapes, stoker_precision precision, Build **build) {
    (void)pthread_mutex_lock(&model->lock);
    Request request = {model, {.precision = precision, .shapes = shapes}, unlink_match(model, shapes, precision)};
    const Status status = request.made ? STOKER_OK : in_new_pool(&request.build.pool, specialise, &request);
    if (!status) {
        *build = request.made;
        request.made->users++;
        request.made->next = model->builds;
        model->builds = request.made;
        trim(model);
    }
    (void)pthread_mutex_unlock(&model->lock);
    return status;
}

void build_release(stoker_model *model, Build *build) {
    (void)pthread_mutex_lock(&model->lock);
    build->users--;
    trim(model);
    (void)pthread_mutex_unlock(&model->lock);
}
