// Builds that are specialised to the elements of small inputs, as graph/wants.h asks for them.
//
// A build lists the contents that it took as constants, and serves only a call that has just read the same. So no
// interest, and no race between sessions that learn one, can make a build stale.
#include <stdlib.h>

#include "session/internal.h"

static Status fetch(const stoker_model *model, const stoker_tensor *tensor, void *to, const void *from, size_t bytes) {
    if (tensor->memory == STOKER_GPU) return model->device->executor->copy(model->device, to, from, bytes);
    memcpy(to, from, bytes);
    return STOKER_OK;
}

static Status read_elements(const stoker_model *model, const stoker_tensor *tensor, const Shape *shape, int64_t count,
                            char *to) {
    const size_t size = stoker_type_size(tensor->type);
    if (!shape->strided) return count ? fetch(model, tensor, to, tensor->data, (size_t)count * size) : STOKER_OK;
    for (int64_t i = 0; i < count; i++, to += size) {
        int64_t offset = 0, rest = i;
        for (int64_t axis = shape->rank - 1; axis >= 0; rest /= shape->dims[axis--])
            offset += rest % shape->dims[axis] * shape->strides[axis];
        TRY(fetch(model, tensor, to, (const char *)tensor->data + (offset * (int64_t)size), size));
    }
    return STOKER_OK;
}

static bool is_readable(const stoker_model *model, const stoker_tensor *tensor, const Shape *shape, int64_t count) {
    if (count < 0 || count > MAX_WANTED_ELEMENTS) return false;
    int64_t span = shape->strided ? 1 : count;
    for (int axis = 0; axis < shape->rank; axis++) span += (shape->dims[axis] - 1) * llabs(shape->strides[axis]);
    const bool placed = tensor->memory == STOKER_HOST || (tensor->memory == STOKER_GPU && model->device->executor->gpu);
    return !count || (placed && tensor->data && tensor->bytes >= (size_t)span * stoker_type_size(tensor->type));
}

Status contents_read(const stoker_model *model, const stoker_tensor *const *inputs, const Shape *shapes, Stream *stream,
                     bool captured, Content *contents) {
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        const Interest interest = model->interests[i];
        contents[i].known = false;
        if (captured || interest == INTEREST_NONE || interest == INTEREST_LOST) continue;
        const Shape *shape = &shapes[i];
        const int64_t count = element_count((int)shape->rank, shape->dims);
        if (!is_readable(model, inputs[i], shape, count)) continue;
        if (stream && inputs[i]->memory == STOKER_GPU) {
            TRY(model->device->executor->catch_up(stream));
            stream = nullptr;
        }
        contents[i] = (Content){true, shape->rank};
        memcpy(contents[i].dims, shape->dims, sizeof shape->dims);
        TRY(read_elements(model, inputs[i], shape, count, (char *)contents[i].data));
    }
    return STOKER_OK;
}

static bool same_content(const Content *a, const Content *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, sizeof a->dims) == 0 &&
           memcmp(a->data, b->data, sizeof a->data) == 0;
}

bool contents_match(size_t count, const Content *fixed, const Content *given) {
    for (size_t i = 0; i < count; i++)
        if (fixed[i].known && (!given[i].known || !same_content(&fixed[i], &given[i]))) return false;
    return true;
}

// The plan keeps the input, which nothing reads any more.
void contents_apply(const stoker_model *model, const Content *contents, Graph *graph) {
    for (size_t i = 0; i < graph->inputs.count; i++) {
        Value *input = graph->inputs.at[i];
        input->withheld = model->interests[i] != INTEREST_NONE;
        if (!contents[i].known) continue;
        graph->inputs.at[i] = pool_copy(graph->pool, input, 1, sizeof *input);
        value_set_shape(graph, input, input->type, (int)contents[i].rank, contents[i].dims);
        input->strides = nullptr;
        input->data = contents[i].data;
    }
}

static void raise_interest(stoker_model *model, size_t input, Interest interest) {
    if (model->interests[input] >= interest) return;
    model->interests[input] = interest;
    model->lessons++;
}

Status contents_learn(stoker_model *model, const Graph *graph, Status status) {
    // Fixing lengths costs a build for each, so it is the last thing to try.
    bool wanting = false;
    FOR_EACH (input, graph->inputs) wanting |= (*input)->wanted != WANT_NONE;
    if (status == STOKER_UNSUPPORTED && !wanting && !graph->sizes.count)
        FOR_EACH (node, graph->nodes) (void)node_want_lengths(*node);
    const char *lacking = nullptr;
    for (size_t i = 0; status && i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.at[i];
        if (input->wanted) raise_interest(model, i, input->wanted == WANT_NEEDED ? INTEREST_NEEDED : INTEREST_WISHED);
        if (input->wanted && !lacking) lacking = input->name;
    }
    if (!lacking) return status;
    return FAIL(status,
                "the values of input '%s' decide a shape or a branch, so they must be given, and outside a stream "
                "capture; without them: %s",
                lacking, stoker_last_error());
}

// The model keeps few builds, so if half of them differ from the new one in an input, that one is a counter or the
// like.
void contents_review(stoker_model *model, const Content *contents) {
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        if (!contents[i].known) continue;
        size_t others = 0;
        for (const Build *build = model->builds; build; build = build->next) {
            const Content *content = &build->demand.contents[i];
            bool novel = content->known && !same_content(content, &contents[i]);
            for (const Build *later = build->next; novel && later; later = later->next)
                novel = !contents_match(1, content, &later->demand.contents[i]);
            others += novel;
        }
        if (others >= CACHED_BUILDS / 2) raise_interest(model, i, INTEREST_LOST);
    }
}
