// A model's plans and their profiles. A plan file, a cached plan and a new one all come in through plan_load().
#include <stdlib.h>

#include "cuda/cuda_executor.h"
#include "engine/cache.h"
#include "session/opaque/opaque.h"

typedef struct {
    OpaquePlan plan;
    const Opaque *opaque;
    int profile_count;
} Loading;

static void unload(void *resource) {
    const Loading *loading = resource;
    if (!loading->plan.engine || opaque_enter(loading->opaque) != STOKER_OK) return;
    loading->opaque->module->unload(loading->plan.engine);
    (void)opaque_leave(loading->opaque, true, STOKER_OK, "");
}

static Status plan_load(Pool *pool, const Opaque *opaque, Bytes content, Loading **loading) {
    Loading *made = *loading = NEW(pool, Loading);
    OpaquePlan *plan = &made->plan;
    made->opaque = opaque;
    pool_defer(pool, unload, made);
    TRY(opaque_enter(opaque));
    cuda_captures_suspend();
    plan->engine =
        opaque->module->load(content.at, content.size, opaque->device->name, &plan->port_count, &made->profile_count);
    cuda_captures_resume();
    TRY(opaque_leave(opaque, plan->engine, STOKER_UNSUPPORTED, "load the plan"));
    plan->ports = NEW_ARRAY(pool, OpaquePort, (size_t)plan->port_count);
    plan->places = NEW_ARRAY(pool, size_t, (size_t)plan->port_count);
    for (int i = 0; i < plan->port_count; i++) {
        OpaquePort *port = &plan->ports[i];
        opaque->module->describe(plan->engine, i, port);
        if (port->refusal)
            return FAIL(STOKER_UNSUPPORTED, "the plan's %s '%s' is %s; Stoker binds dense tensors of its own types",
                        port->output ? "output" : "input", port->name, port->refusal);
    }
    return STOKER_OK;
}

static Shape shape_of(int rank, const int64_t *dims) {
    Shape shape = {rank};
    memcpy(shape.dims, dims, (size_t)rank * sizeof *dims);
    return shape;
}

static void publish(Opaque *opaque, OpaqueProfile *profile) {
    profile->owner = opaque;
    profile->next = opaque->profiles;
    opaque->profiles = profile;
}

// Plan files

static void add_profile(Pool *pool, Opaque *opaque, const OpaquePlan *plan, int number) {
    const size_t count = opaque->input_count;
    OpaqueProfile *profile = NEW(pool, OpaqueProfile);
    *profile = (OpaqueProfile){.plan = plan,
                               .number = number,
                               .least = NEW_ARRAY(pool, Shape, count),
                               .usual = NEW_ARRAY(pool, Shape, count),
                               .most = NEW_ARRAY(pool, Shape, count)};
    for (int i = 0; i < plan->port_count; i++) {
        if (plan->ports[i].output) continue;
        OpaqueRange range = {plan->ports[i].name, plan->ports[i].rank};
        opaque->module->range(plan->engine, number, &range);
        profile->least[plan->places[i]] = shape_of(range.rank, range.least);
        profile->usual[plan->places[i]] = shape_of(range.rank, range.usual);
        profile->most[plan->places[i]] = shape_of(range.rank, range.most);
    }
    publish(opaque, profile);
}

// A plan has no names for its dimensions, so each is named as an ONNX file's unnamed ones are.
static Value *port_value(Graph *graph, const OpaquePort *port) {
    Value *value = graph_value(graph, port->name);
    value->type = port->type;
    value->rank = port->rank;
    for (int axis = 0; axis < port->rank; axis++)
        value->dims[axis] = port->shape[axis] >= 0
                                ? ex_integer(graph->exprs, port->shape[axis])
                                : ex_symbol(graph->exprs, pool_format(graph->pool, "%s:%d", port->name, axis));
    return value;
}

// It spans all profiles, and has the first one's `opt`.
static stoker_dim range_over(const OpaqueProfile *profile, const char *name, size_t input, int axis) {
    stoker_dim dim = {name, INT64_MAX, profile->usual[input].dims[axis], 0};
    for (; profile; profile = profile->next) {
        dim.min = min64(dim.min, profile->least[input].dims[axis]);
        dim.max = max64(dim.max, profile->most[input].dims[axis]);
    }
    return dim;
}

Status opaque_read(Pool *pool, Opaque *opaque, const PlanFile *file, Graph **graph, Dims *dims) {
    Loading *loading;
    // A header of any length may stand before the plan, and TensorRT is used to memory from malloc().
    Pool *scratch = pool_child(pool);
    Bytes content = file->plan;
    if ((uintptr_t)content.at % alignof(max_align_t)) content.at = pool_copy(scratch, content.at, content.size, 1);
    TRY(plan_load(pool, opaque, content, &loading));
    pool_destroy(scratch);
    const OpaquePlan *plan = &loading->plan;
    Graph *made = *graph = graph_create(pool);
    FOR_EACH (property, file->metadata) PUSH(pool, made->metadata, *property);
    for (int i = 0; i < plan->port_count; i++) {
        Values *values = plan->ports[i].output ? &made->outputs : &made->inputs;
        plan->places[i] = values->count;
        PUSH(pool, *values, port_value(made, &plan->ports[i]));
    }
    if (!made->outputs.count || loading->profile_count < 1)
        return FAIL(STOKER_INVALID, "the plan has no output or no profile");
    opaque->input_count = made->inputs.count;
    for (int number = loading->profile_count; number-- > 0;) add_profile(pool, opaque, plan, number);
    for (size_t i = 0; i < made->inputs.count; i++)
        for (int axis = 0; axis < made->inputs.at[i]->rank; axis++) {
            const Ex dim = made->inputs.at[i]->dims[axis];
            if (dim->op == EX_SYMBOL) PUSH(pool, *dims, range_over(opaque->profiles, dim->name, i, axis));
        }
    return STOKER_OK;
}

// ONNX files

typedef struct {
    Pool *pool;
    Bytes plan;
    Status status;
} Delivery;

static Status keep_plan(void *context) {
    Delivery *delivery = context;
    delivery->plan.at = pool_copy(delivery->pool, delivery->plan.at, delivery->plan.size, 1);
    return STOKER_OK;
}

// Under a guard of its own, so that a lack of memory never jumps across the module's code.
static void deliver(void *user, const void *plan, size_t bytes) {
    Delivery *delivery = user;
    delivery->plan = (Bytes){plan, bytes};
    delivery->status = guarded(keep_plan, delivery);
}

static Key key_with_files(Key key, const OnnxFiles *onnx) {
    key = key_with_bytes(key, onnx->model.at, onnx->model.size);
    FOR_EACH (file, onnx->data) key = key_with_bytes(key, file->content.at, file->content.size);
    return key;
}

// The module reads external data from the disk, and a plan of other weights must not be kept under this model's key.
static Status check_data(Pool *pool, const stoker_model *model) {
    const OnnxFiles *loaded = &model->engine->onnx;
    if (!loaded->data.count) return STOKER_OK;
    ModelFile file;
    Engine now;
    TRY(model_file_take(pool, model->opaque->onnx_path, 0, engine_admit, &file));
    TRY(engine_read(pool, &file, &now, &(Graph *){}));
    if (key_equals(key_with_files((Key){}, &now.onnx), key_with_files((Key){}, loaded))) return STOKER_OK;
    return FAIL(STOKER_IO, "%s or its data has changed since it was loaded", model->opaque->onnx_path);
}

static Status build_plan(Pool *pool, const stoker_model *model, const OpaqueProfile *profile, Bytes *plan) {
    const Opaque *opaque = model->opaque;
    const Engine *engine = model->engine;
    if (engine->version && engine->onnx.data.count)
        return FAIL(STOKER_UNSUPPORTED, "%s cannot read external data inside an engine file; load the ONNX file",
                    opaque->release);
    OpaqueRange *ranges = NEW_ARRAY(pool, OpaqueRange, opaque->input_count);
    for (size_t i = 0; i < opaque->input_count; i++) {
        ranges[i] = (OpaqueRange){model->inputs[i].name, (int)profile->most[i].rank};
        memcpy(ranges[i].least, profile->least[i].dims, sizeof ranges->least);
        memcpy(ranges[i].usual, profile->usual[i].dims, sizeof ranges->usual);
        memcpy(ranges[i].most, profile->most[i].dims, sizeof ranges->most);
    }
    Delivery delivery = {pool};
    const OpaqueOrder order = {engine->onnx.model.at,
                               engine->onnx.model.size,
                               opaque->onnx_path,
                               model->precision,
                               ranges,
                               opaque->input_count,
                               deliver,
                               &delivery};
    device_log(opaque->device, STOKER_LOG_INFO, "compiling a plan with %s", opaque->release);
    TRY(opaque_enter(opaque));
    progress_report(model->progress, "compiling a plan", 0, 1);
    cuda_captures_suspend();
    const bool built = opaque->module->compile(&order);
    cuda_captures_resume();
    progress_report(model->progress, "compiling a plan", 1, 1);
    TRY(opaque_leave(opaque, built, STOKER_UNSUPPORTED, "build the model"));
    *plan = delivery.plan;
    return delivery.status ? delivery.status : check_data(pool, model);
}

static Key key_of(const stoker_model *model, const OpaqueProfile *profile) {
    Key key = key_with_number(key_with_text(model->opaque->key, model->device->detail), model->precision);
    key = key_with_files(key, &model->engine->onnx);
    const Shape *const ends[] = {profile->least, profile->usual, profile->most};
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        key = key_with_bytes(key, ends[i], model->opaque->input_count * sizeof(Shape));
    return key;
}

static Status obtain_plan(Pool *scratch, const stoker_model *model, const OpaqueProfile *profile, Entry *entry) {
    Cache *cache;
    TRY(cache_open(scratch, model->device->carried, &cache));
    entry->key = cache->work = key_of(model, profile);
    entry->content = cache_read(scratch, cache, CACHE_KERNELS, entry->key);
    if (entry->content.at) return STOKER_OK;
    TRY(build_plan(scratch, model, profile, &entry->content));
    cache_write(scratch, cache, CACHE_KERNELS, *entry);
    if (cache->grown) (void)cache_prune(scratch, cache->settings);
    return STOKER_OK;
}

static Status place_port(const stoker_model *model, const OpaquePort *port, size_t *place) {
    const stoker_port *ports = port->output ? model->outputs : model->inputs;
    const size_t count = (port->output ? model->graph->outputs : model->graph->inputs).count;
    for (*place = 0; *place < count && strcmp(ports[*place].name, port->name) != 0;) ++*place;
    if (*place == count) return no_such_port(port->output ? "output" : "input", port->name, ports, count);
    const stoker_type declared = ports[*place].type;
    if (port->type == declared || (port->output && !declared)) return STOKER_OK;
    return FAIL(STOKER_UNSUPPORTED, "%s made '%s' %s, which is not its type in the file", model->opaque->release,
                port->name, stoker_type_name(port->type));
}

static Status add_compiled(Pool *pool, Pool *scratch, const stoker_model *model, OpaqueProfile profile) {
    Entry entry;
    TRY(obtain_plan(scratch, model, &profile, &entry));
    Loading *loading;
    TRY(plan_load(pool, model->opaque, entry.content, &loading));
    OpaquePlan *plan = &loading->plan;
    size_t outputs = 0;
    for (int i = 0; i < plan->port_count; i++) {
        TRY(place_port(model, &plan->ports[i], &plan->places[i]));
        outputs += plan->ports[i].output;
    }
    if (outputs != model->graph->outputs.count)
        return FAIL(STOKER_UNSUPPORTED, "the plan has %zu outputs, and the file %zu", outputs,
                    model->graph->outputs.count);
    entries_keep(pool, &plan->derived, entry);
    profile.plan = plan;
    Shape **ends[] = {&profile.least, &profile.usual, &profile.most};
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        *ends[i] = pool_copy(pool, *ends[i], model->opaque->input_count, sizeof(Shape));
    publish(model->opaque, pool_copy(pool, &profile, 1, sizeof profile));
    return STOKER_OK;
}

Status opaque_compile(Pool *scratch, stoker_model *model, Shape *least, Shape *usual, Shape *most) {
    Pool *pool = pool_child(model->pool);
    const Status status =
        add_compiled(pool, scratch, model, (OpaqueProfile){.least = least, .usual = usual, .most = most});
    if (status) pool_destroy(pool);
    return status;
}

// Choosing

// How far the shapes are from the profile's usual ones, or -1 if they are outside it.
static int64_t distance_from(const OpaqueProfile *profile, const Shape *shapes) {
    int64_t distance = 0;
    for (size_t i = 0; i < profile->owner->input_count; i++)
        for (int axis = 0; axis < profile->most[i].rank; axis++) {
            const int64_t extent = shapes[i].dims[axis];
            if (extent < profile->least[i].dims[axis] || extent > profile->most[i].dims[axis]) return -1;
            distance += llabs(extent - profile->usual[i].dims[axis]);
        }
    return distance;
}

const OpaqueProfile *opaque_choose(const Opaque *opaque, const Shape *shapes) {
    const OpaqueProfile *best = nullptr;
    int64_t least = INT64_MAX;
    for (const OpaqueProfile *profile = opaque->profiles; profile; profile = profile->next) {
        const int64_t distance = distance_from(profile, shapes);
        if (distance < 0 || distance >= least) continue;
        best = profile;
        least = distance;
    }
    return best;
}

Status opaque_no_profile(Pool *scratch, const stoker_model *model, const Shape *shapes) {
    Text profiles = {scratch};
    for (const OpaqueProfile *profile = model->opaque->profiles; profile; profile = profile->next)
        text_append(&profiles, "; profile %d takes%s", profile->number,
                    shapes_text(scratch, model, profile->least, profile->most));
    return FAIL(STOKER_INVALID, "no profile of the plan allows%s%s", shapes_text(scratch, model, shapes, shapes),
                profiles.at);
}
