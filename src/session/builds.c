// Which build a demand gets, and the list of builds that a model's sessions share.
//
// On a GPU the favourite shapes get specialised kernels, and all others share one flexible build. Whatever that cannot
// serve gets a specialised build after all, which also words the error if the shapes are wrong.
//
// An opaque model has a flexible build for each profile.
//
// The model's lock is held while building, so that threads that meet the same new shape build it once. A session that
// is ready for its shapes never takes it.
#include "session/opaque/opaque.h"

typedef struct {
    Pool *pool; // scratch
    stoker_model *model;
    Demand demand;
    int64_t *sizes;
    Build *build;
} Search;

bool is_favourite(const stoker_model *model, const Shape *shapes) {
    for (const Favourite *favourite = model->favourites; favourite; favourite = favourite->next)
        if (shapes_equal(model, favourite->shapes, shapes)) return true;
    return false;
}

static void add_favourite(stoker_model *model, const Shape *shapes) {
    if (is_favourite(model, shapes)) return;
    const Favourite added = {pool_copy(model->pool, shapes, model->graph->inputs.count, sizeof *shapes),
                             model->favourites};
    model->favourites = pool_copy(model->pool, &added, 1, sizeof added);
}

typedef enum { LEAST, USUAL, MOST } End;

// The inputs' shapes at one end of the ranges, or null if a free dimension has none.
static Shape *shapes_at(Pool *pool, const stoker_model *model, End end) {
    const Values inputs = model->graph->inputs;
    Shape *shapes = NEW_ARRAY(pool, Shape, inputs.count);
    for (size_t i = 0; i < inputs.count; i++) {
        shapes[i].rank = inputs.at[i]->rank;
        if (shapes[i].rank < 0) return nullptr;
        for (int axis = 0; axis < shapes[i].rank; axis++) {
            const stoker_dim *range = range_of(model, inputs.at[i], axis);
            if (range)
                shapes[i].dims[axis] = (int64_t[]){range->min, range->opt, range->max}[end];
            else if (!ex_known(inputs.at[i]->dims[axis], &shapes[i].dims[axis]))
                return nullptr;
        }
    }
    return shapes;
}

// Destroys the builds that no session uses, past the latest CACHED_BUILDS of all.
static void trim(stoker_model *model) {
    size_t kept = 0;
    for (Build **link = &model->builds; *link;) {
        Build *build = *link;
        if (build->users || kept < CACHED_BUILDS) {
            kept++;
            link = &build->next;
        } else {
            *link = build->next;
            pool_destroy(build->pool);
        }
    }
}

// Finds a build of one kind that serves the demand, and makes it the latest used.
static bool find(Search *search, bool flexible) {
    stoker_model *model = search->model;
    for (Build **link = &model->builds; *link; link = &(*link)->next) {
        Build *build = *link;
        if (!build->least == flexible || !build_serves(build, &search->demand, search->sizes)) continue;
        *link = build->next;
        build->next = model->builds;
        search->build = model->builds = build;
        return true;
    }
    return false;
}

static Status create(Search *search, const Demand *demand, const Shape *least) {
    TRY(build_create(search->model, demand, least, &search->build));
    search->build->next = search->model->builds;
    search->model->builds = search->build;
    return STOKER_OK;
}

static Status specialise(Search *search) {
    return find(search, false) ? STOKER_OK : create(search, &search->demand, nullptr);
}

static const Build *latest_flexible(const Search *search) {
    const Build *build = search->model->builds;
    while (build && !(build->least && build_is_kin(build, &search->demand))) build = build->next;
    return build;
}

// An axis with no range stays fixed until it is seen to vary. Its bound then doubles as needed, so that growing shapes
// cost few builds.
static void widen(const stoker_model *model, const Value *input, const Shape *wanted, Shape *least, Shape *most) {
    for (int axis = 0; axis < input->rank; axis++) {
        const stoker_dim *range = range_of(model, input, axis);
        const int64_t extent = wanted->dims[axis];
        int64_t *low = &least->dims[axis], *high = &most->dims[axis];
        if (range) {
            *low = range->min;
            *high = range->max;
        } else if (extent < *low || extent > *high) {
            const int64_t greatest = max64(extent, *high);
            *low = min64(min64(extent, *low), 1);
            for (*high = 1; *high < greatest;) *high *= 2;
        }
    }
}

// Gives copies of the inputs' ranges that hold the demand's shapes too.
static Status widen_all(const Search *search, const Shape *from_least, const Shape *from_most, Shape **least,
                        Shape **most) {
    const Values inputs = search->model->graph->inputs;
    *least = pool_copy(search->pool, from_least, inputs.count, sizeof **least);
    *most = pool_copy(search->pool, from_most, inputs.count, sizeof **most);
    for (size_t i = 0; i < inputs.count; i++) {
        if (inputs.at[i]->rank < 0) return FAIL(STOKER_UNSUPPORTED, "input '%s' has no rank", inputs.at[i]->name);
        widen(search->model, inputs.at[i], &search->demand.shapes[i], &(*least)[i], &(*most)[i]);
    }
    return STOKER_OK;
}

// Makes a flexible build whose ranges hold the demand's shapes, unless the latest one's do.
static Status make_flexible(Search *search) {
    const stoker_model *model = search->model;
    const Build *earlier = latest_flexible(search);
    const Shape *first = model->favourites->shapes;
    Shape *least, *most;
    TRY(widen_all(search, earlier ? earlier->least : first, earlier ? earlier->demand.shapes : first, &least, &most));
    if (earlier && shapes_equal(model, least, earlier->least) && shapes_equal(model, most, earlier->demand.shapes))
        return STOKER_OK;
    Demand demand = search->demand;
    demand.shapes = most;
    return create(search, &demand, least);
}

static bool any_strided(const stoker_model *model, const Shape *shapes) {
    for (size_t i = 0; i < model->graph->inputs.count; i++)
        if (shapes[i].strided) return true;
    return false;
}

// Has the module build an ONNX file for ranges that hold the demand's shapes. They grow as a flexible build's do.
static Status add_profile(const Search *search) {
    stoker_model *model = search->model;
    const Values inputs = model->graph->inputs;
    Shape *usual = NEW_ARRAY(search->pool, Shape, inputs.count), *least, *most;
    for (size_t i = 0; i < inputs.count; i++) {
        usual[i].rank = search->demand.shapes[i].rank;
        for (int axis = 0; axis < inputs.at[i]->rank; axis++) {
            const stoker_dim *range = range_of(model, inputs.at[i], axis);
            usual[i].dims[axis] = range ? range->opt : search->demand.shapes[i].dims[axis];
        }
    }
    const OpaqueProfile *earlier = model->opaque->profiles;
    TRY(widen_all(search, earlier ? earlier->least : usual, earlier ? earlier->most : usual, &least, &most));
    return opaque_compile(search->pool, model, least, usual, most);
}

static Status choose_opaque(Search *search) {
    const stoker_model *model = search->model;
    const Shape *shapes = search->demand.shapes;
    if (!opaque_choose(model->opaque, shapes))
        TRY(model->opaque->onnx_path ? add_profile(search) : opaque_no_profile(search->pool, model, shapes));
    if (any_strided(model, shapes)) return specialise(search);
    return find(search, true) ? STOKER_OK : create(search, &search->demand, shapes);
}

static Status choose(void *context) {
    Search *search = context;
    stoker_model *model = search->model;
    const Shape *shapes = search->demand.shapes;
    TRY(shapes_check(search->pool, model, shapes));
    if (model->opaque) return choose_opaque(search);
    if (!model->device->executor->gpu || model->rigid || any_strided(model, shapes)) return specialise(search);
    if (!model->favourites) {
        const Shape *usual = shapes_at(search->pool, model, USUAL);
        if (!usual) TRY(specialise(search)); // a shape that fails must not become the favourite
        add_favourite(model, usual ? usual : shapes);
    }
    if (is_favourite(model, shapes)) return specialise(search);
    if (find(search, true) || find(search, false)) return STOKER_OK;
    const unsigned lessons = model->lessons;
    const Status status = make_flexible(search);
    if (status && lessons != model->lessons) return status; // the next attempt knows more
    if (status) {
        const char *reason = pool_format(search->pool, "%s", stoker_last_error());
        TRY(specialise(search));
        model->rigid = true;
        device_log(model->device, STOKER_LOG_WARNING, "each new shape needs a build of its own: %s", reason);
        return STOKER_OK;
    }
    return find(search, true) ? STOKER_OK : specialise(search);
}

// Runs `task` under the lock. With `use`, the build that it finds gets a user.
static Status search_builds(Search *search, Status (*task)(void *search), bool use) {
    stoker_model *model = search->model;
    (void)pthread_mutex_lock(&model->lock);
    const Status status = in_new_pool(&search->pool, task, search);
    if (!status) pool_destroy(search->pool);
    if (!status && use) search->build->users++;
    trim(model);
    (void)pthread_mutex_unlock(&model->lock);
    return status;
}

Status build_acquire(stoker_model *model, const Demand *demand, int64_t *sizes, Build **build) {
    Search search = {.model = model, .demand = *demand, .sizes = sizes};
    TRY(search_builds(&search, choose, true));
    *build = search.build;
    return STOKER_OK;
}

void build_release(stoker_model *model, Build *build) {
    (void)pthread_mutex_lock(&model->lock);
    build->users--;
    trim(model);
    (void)pthread_mutex_unlock(&model->lock);
}

// Building ahead

typedef struct {
    Search search;
    const stoker_tensor *inputs;
    size_t input_count;
    stoker_needs needs;
} Order;

// `inputs` is null if there are only shapes.
static Status build_favourite(Order *order, const stoker_tensor *const *inputs, const Shape *shapes) {
    Search *search = &order->search;
    const Graph *graph = search->model->graph;
    size_t *outputs = NEW_ARRAY(search->pool, size_t, graph->outputs.count);
    for (size_t i = 0; i < graph->outputs.count; i++) outputs[i] = i;
    Content *contents = NEW_ARRAY(search->pool, Content, graph->inputs.count);
    search->sizes = NEW_ARRAY(search->pool, int64_t, graph->inputs.count *MAX_RANK);
    search->demand = (Demand){search->model->precision, shapes, outputs, graph->outputs.count, contents};
    TRY(shapes_check(search->pool, search->model, shapes));
    for (;;) {
        const unsigned lessons = search->model->lessons;
        if (inputs) TRY(contents_read(search->model, inputs, shapes, nullptr, false, contents));
        if (search->model->opaque) return choose_opaque(search);
        const Status status = specialise(search);
        if (!status) add_favourite(search->model, shapes);
        if (!status || lessons == search->model->lessons) return status;
    }
}

static Status build_listed(void *context) {
    Order *order = context;
    const size_t count = order->search.model->graph->inputs.count;
    Shape *shapes = NEW_ARRAY(order->search.pool, Shape, count);
    const stoker_tensor **inputs = NEW_ARRAY(order->search.pool, const stoker_tensor *, count);
    TRY(inputs_read(order->search.model, order->inputs, order->input_count, inputs, shapes));
    return build_favourite(order, inputs, shapes);
}

Status stoker_model_specialise(stoker_model *model, const stoker_tensor *inputs, size_t input_count) {
    if (!model || (input_count && !inputs)) return missing_argument(__func__);
    Order order = {{.model = model}, inputs, input_count};
    return search_builds(&order.search, build_listed, false);
}

static Status build_ranges(void *context) {
    Order *order = context;
    Search *search = &order->search;
    stoker_model *model = search->model;
    const Shape *usual = shapes_at(search->pool, model, USUAL);
    if (!usual) return FAIL(STOKER_INVALID, "every free dimension of the model's inputs needs a range");
    TRY(build_favourite(order, nullptr, usual));
    if (model->opaque) return STOKER_OK;
    const bool varies =
        !shapes_equal(model, shapes_at(search->pool, model, LEAST), shapes_at(search->pool, model, MOST));
    const Status status = varies && model->device->executor->gpu ? make_flexible(search) : STOKER_OK;
    if (status == STOKER_INVALID || status == STOKER_UNSUPPORTED) {
        model->rigid = true;
        return FAIL(STOKER_UNSUPPORTED, "each new shape needs a build of its own: %s", stoker_last_error());
    }
    TRY(status);
    for (const Build *build = model->builds; build; build = build->next) {
        order->needs.model_bytes += build->program->model_bytes;
        order->needs.session_bytes += build->program->runner_bytes;
    }
    return STOKER_OK;
}

Status stoker_model_build(stoker_model *model, stoker_needs *needs) {
    if (!model) return missing_argument(__func__);
    Order order = {{.model = model}};
    TRY(search_builds(&order.search, build_ranges, false));
    if (needs && model->opaque)
        return FAIL(STOKER_UNSUPPORTED, "%s does not tell how much memory it will take", model->opaque->release);
    return needs ? SIZED_WRITE(stoker_needs, needs, &order.needs) : STOKER_OK;
}
