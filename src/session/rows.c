// Whether strangers' inputs may share a run: the proof of passes/rows.c, on the graph that a build would start from.
#include "passes/rows.h"

#include "passes/passes.h"
#include "session/internal.h"

typedef struct {
    const stoker_model *model;
    const stoker_tensor *inputs;
    size_t input_count;
} Question;

// Makes the first axis of an input the batch, and fixes the others.
static Status bind_input(Graph *graph, Value *input, const Shape *shape, Ex batch) {
    if (input->rank < 1 || input->dims[0]->op != EX_SYMBOL)
        return FAIL(STOKER_UNSUPPORTED, "the input '%s' has no free first dimension", input->name);
    for (int axis = 1; axis < input->rank; axis++) {
        if (input->dims[axis] == input->dims[0])
            return FAIL(STOKER_UNSUPPORTED, "the input '%s' has its first dimension twice", input->name);
        input->dims[axis] = ex_integer(graph->exprs, shape->dims[axis]);
    }
    input->dims[0] = batch;
    return STOKER_OK;
}

static Status answer(Pool *pool, void *context) {
    const Question *question = context;
    const stoker_model *model = question->model;
    const size_t count = model->graph->inputs.count;
    if (!count) return FAIL(STOKER_UNSUPPORTED, "the model has no inputs");
    Shape *shapes = NEW_ARRAY(pool, Shape, count);
    TRY(inputs_read(model, question->inputs, question->input_count, NEW_ARRAY(pool, const stoker_tensor *, count),
                    shapes));
    TRY(shapes_check(pool, model, shapes));
    Graph *graph = graph_copy(pool, model->graph);
    const Ex batch = graph->inputs.at[0]->dims[0];
    for (size_t i = 0; i < count; i++) TRY(bind_input(graph, graph->inputs.at[i], &shapes[i], batch));
    if (graph_simplify(graph) != STOKER_OK) return FAIL(STOKER_UNSUPPORTED, "%s", stoker_last_error());
    const char *mixes = graph_mixes_rows(graph);
    return mixes ? FAIL(STOKER_UNSUPPORTED, "%s", mixes) : STOKER_OK;
}

stoker_status stoker_model_check_rows(const stoker_model *model, const stoker_tensor *inputs, size_t input_count) {
    if (!model || (input_count && !inputs)) return missing_argument(__func__);
    if (is_plan(model))
        return FAIL(STOKER_UNSUPPORTED, "a TensorRT plan does not show how it treats the rows of a batch");
    return with_scratch(answer, &(Question){model, inputs, input_count});
}
