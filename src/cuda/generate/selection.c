// Recipes for TopK and NMS. A kernel's source is the step's settings as constants, and then the template that uses
// them. What these steps cost depends on the data, which a tuner does not have, so each has one recipe.
#include "ops/selection.h"

#include "cuda/recipe.h"

enum { WARP = 32, MAX_THREADS = 1024, PACKING_THREADS = 128, MAX_BLOCKS = 1 << 16 };

static const char *element_name(Type type) {
    return type == STOKER_FLOAT32 ? "float" : type == STOKER_FLOAT64 ? "double" : "long long";
}

static void define(Text *source, const char *type, const char *name, long long value) {
    text_append(source, "[[maybe_unused]] constexpr %s %s = %lld;\n", type, name, value);
}

static Launch make_launch(Pool *pool, const Step *step, const char *kernel, int64_t blocks, int64_t threads) {
    const Selection *selection = step->settings;
    Text source = {pool};
    text_append(&source, "using Element = %s;\n", element_name(step->reads.at[0]->type));
    define(&source, "int", "THREADS", threads);
    define(&source, "long long", "ROWS", selection->rows);
    define(&source, "int", "LENGTH", selection->length);
    define(&source, "bool", "LENGTH_VARIES", step->reads.at[TOP_K_LENGTH]->role != BUFFER_CONSTANT);
    define(&source, "int", "MOST", selection->most);
    define(&source, "bool", "SMALLEST", selection->smallest);
    define(&source, "long long", "ROWS_PER_IMAGE", selection->rows_per_image);
    define(&source, "int", "IOU_RULE", selection->iou_rule);
    define(&source, "bool", "CENTRED", selection->centred);
    define(&source, "bool", "BY_CLASS", selection->by_class);
    define(&source, "bool", "THRESHOLDED", selection->thresholded);
    define(&source, "bool", "PACKED", selection->packed);
    text_append(&source, "#include \"cuda/kernels/%s.cuh\"\n", kernel);
    return (Launch){source.at, (unsigned)blocks, (unsigned)threads};
}

// A block takes a row at a time. Its arguments are the step's reads, and its writes up to the scratch.
static Launch row_launch(Pool *pool, const Step *step) {
    const Selection *selection = step->settings;
    const bool nms = step->kind == STEP_NMS;
    const size_t scratch = nms ? (size_t)NMS_SCRATCH : (size_t)TOP_K_SCRATCH;
    const int64_t blocks = min64(selection->rows, selection->length > SHARED_ELEMENTS ? MAX_SCRATCH_SLOTS : MAX_BLOCKS);
    // TopK first sorts an element from each thread, so it is quicker with few threads.
    const int64_t wanted = nms ? selection->length : max64(selection->length / 8, selection->most);
    Launch launch = make_launch(pool, step, nms ? "selection_nms" : "selection_top_k", blocks,
                                min64(round_up(wanted, WARP), MAX_THREADS));
    for (size_t i = 0; i < step->reads.count; i++) PUSH(pool, launch.arguments, step->reads.at[i]);
    for (size_t i = 0; i <= scratch; i++) PUSH(pool, launch.arguments, step->writes.at[i]);
    return launch;
}

static Launch packing_launch(Pool *pool, const Step *step, const Target *target) {
    static const int arguments[] = {NMS_KEPT, NMS_COUNTS, NMS_TRIPLES, NMS_TOTAL};
    const Selection *selection = step->settings;
    Launch launch =
        make_launch(pool, step, "selection_pack", min64(selection->rows, target->multiprocessors), PACKING_THREADS);
    for (size_t i = 0; i < COUNT_OF(arguments); i++) PUSH(pool, launch.arguments, step->writes.at[arguments[i]]);
    return launch;
}

Status selection_recipes(Plan *plan, const Target *target, const Step *step, [[maybe_unused]] size_t limit,
                         Recipes *recipes) {
    const Selection *selection = step->settings;
    Recipe *recipe = NEW(plan->pool, Recipe);
    recipe->label = step->kind == STEP_NMS ? "nms" : "top k";
    PUSH(plan->pool, recipe->launches, row_launch(plan->pool, step));
    if (selection->packed) PUSH(plan->pool, recipe->launches, packing_launch(plan->pool, step, target));
    PUSH(plan->pool, *recipes, recipe);
    return STOKER_OK;
}
