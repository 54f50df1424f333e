// stoker_model_calibrate(): which tensors can be bytes, and with what scales. It all runs on the CPU executor, whose
// builds cost little and whose results are the same beside any GPU.
//
// The error is judged at the results of the last products. What follows them, such as a softmax, a decoding of boxes or
// a selection, would hide it or make it jump.
#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "calibrate/histogram.h"
#include "calibrate/pictures.h"
#include "passes/passes.h"
#include "verify/verify.h"

enum {
    JUDGED_SAMPLES = 16,
    RANKING_SAMPLES = 4,
    LEAST_JUDGED_WEIGHTS = 32, // a smaller product is a part of decoding, as in YOLOv8's head
};
static constexpr double USUAL_TOLERANCE = 0.05;

typedef struct {
    Quantum quantum;
    Histogram *histogram;
    bool padded;  // a convolution of several taps reads it
    double error; // with it alone in bytes, if that was needed
} Candidate;

typedef struct {
    const char *path;
    stoker_options options;
    stoker_calibration given;
    stoker_model *result;
    char *json;

    Pool *pool;
    stoker_model *model; // in the file's types, on the CPU
    VECTOR(Candidate) candidates;
    Values judged;        // the last products' results, then the model's outputs
    size_t last_products; // how many
    size_t judged_samples;
    Run references[JUDGED_SAMPLES];
} Calibration;

static Status run_sample(Pool *pool, const Calibration *c, stoker_model *variant, size_t sample, Run *run) {
    Trial trial = {c->model, .input_count = 1};
    if (!c->given.read)
        TRY(picture_as_input(pool, c->given.vision, c->given.pictures[sample], &trial.inputs));
    else if (c->given.read(c->given.user, c->model, sample, &trial.inputs, &trial.input_count))
        return FAIL(STOKER_INVALID, "calibration sample %zu could not be read", sample);
    const Status status = run_model(pool, &trial, variant, run);
    return status ? FAIL(status, "calibration sample %zu: %s", sample, stoker_last_error()) : STOKER_OK;
}

// Candidates

// An engine file finds a tensor by its name, so it must have one of its own.
static Table shared_names(Pool *pool, const Graph *graph) {
    Table shared = {pool, true}, seen = {pool, true};
    FOR_EACH (node, graph->nodes)
        FOR_EACH (input, (*node)->inputs) {
            const Value *other = *input ? table_get(&seen, (*input)->name) : nullptr;
            if (other && other != *input) table_set(&shared, other->name, other);
            if (*input) table_set(&seen, (*input)->name, *input);
        }
    return shared;
}

static Values find_candidates(Calibration *c) {
    const Graph *graph = c->model->graph;
    const Table shared = shared_names(c->pool, graph);
    Table padded = {c->pool}, listed = {c->pool};
    Values values = {};
    FOR_EACH (node, graph->nodes) {
        Value *x = node_input(*node, 0);
        if (quantisable_axis(*node) < 0 || (*node)->guard || table_get(&shared, x->name)) continue;
        const Value *weights = (*node)->inputs.at[1];
        if (value_count(weights) > weights->dims[0]->integer * weights->dims[1]->integer) table_set(&padded, x, x);
        if (!table_get(&listed, x)) PUSH(c->pool, values, x);
        table_set(&listed, x, x);
    }
    FOR_EACH (x, values)
        PUSH(c->pool, c->candidates,
             (Candidate){{(*x)->name, .float8 = c->options.precision == STOKER_PRECISION_FP8},
                         NEW(c->pool, Histogram),
                         table_get(&padded, *x) != nullptr});
    return values;
}

static Status choose_scales(Calibration *c) {
    const Values values = find_candidates(c);
    if (!values.count) return FAIL(STOKER_UNSUPPORTED, "the model has no product that eight bits would speed up");
    Pool *pool = pool_child(c->pool);
    stoker_model *variant =
        model_variant(pool, c->model, c->model->graph, values, c->model->device, c->model->precision);
    for (size_t sample = 0; sample < c->given.samples; sample++) {
        progress_report(c->model->progress, "calibrating", sample, c->given.samples);
        Pool *scratch = pool_child(pool);
        Run run;
        TRY(run_sample(scratch, c, variant, sample, &run));
        for (size_t i = 0; i < values.count; i++) histogram_add(c->candidates.at[i].histogram, &run.outputs[i]);
        pool_destroy(scratch);
    }
    progress_report(c->model->progress, "calibrating", c->given.samples, c->given.samples);
    pool_destroy(pool);
    size_t kept = 0;
    FOR_EACH (candidate, c->candidates)
        if (histogram_choose(candidate->histogram, candidate->padded, &candidate->quantum))
            c->candidates.at[kept++] = *candidate;
    c->candidates.count = kept;
    return STOKER_OK;
}

// Errors

static size_t judged_sample(const Calibration *c, size_t i) { return i * c->given.samples / c->judged_samples; }

static Status take_references(Calibration *c) {
    const Graph *graph = c->model->graph;
    Table feeds_product = {c->pool};
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const Node *node = graph->nodes.at[i];
        bool earlier = false;
        FOR_EACH (output, node->outputs) earlier |= *output && table_get(&feeds_product, *output);
        const bool product = (node_is(node, "Conv") || node_is(node, "Gemm") || node_is(node, "MatMul")) &&
                             node->inputs.at[1]->data && value_count(node->inputs.at[1]) >= LEAST_JUDGED_WEIGHTS;
        if (product && !earlier) PUSH(c->pool, c->judged, node->outputs.at[0]);
        FOR_EACH (input, node->inputs)
            if (*input && (product || earlier)) table_set(&feeds_product, *input, *input);
    }
    c->last_products = c->judged.count;
    FOR_EACH (output, graph->outputs) PUSH(c->pool, c->judged, *output);
    stoker_model *variant = model_variant(c->pool, c->model, graph, c->judged, c->model->device, c->model->precision);
    c->judged_samples = (size_t)min64((int64_t)c->given.samples, JUDGED_SAMPLES);
    for (size_t i = 0; i < c->judged_samples; i++)
        TRY(run_sample(c->pool, c, variant, judged_sample(c, i), &c->references[i]));
    return STOKER_OK;
}

// A tensor's norm over that of its departures from its mean. An offset that all logits share says nothing, and must not
// make their error look small.
static double offset_factor(const stoker_tensor *tensor) {
    const int64_t count = element_count(tensor->rank, tensor->shape);
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        const double x = element_real(tensor->type, tensor->data, i);
        sum += x;
        squares += x * x;
    }
    const double factor = sqrt(squares / (squares - (sum * sum / (double)count)));
    return isfinite(factor) ? factor : 1;
}

static Quanta quanta_of(Pool *pool, const Candidate *first, size_t count) {
    Quanta quanta = {};
    for (size_t i = 0; i < count; i++) PUSH(pool, quanta, first[i].quantum);
    return quanta;
}

// With some candidates in bytes: the root mean square of each judged tensor's error over at most `samples`, and the
// greatest among the last products'.
static Status measure(const Calibration *c, const Candidate *first, size_t count, size_t samples, double *errors,
                      double *worst) {
    Pool *pool = pool_child(c->pool);
    Graph judged = *c->model->graph;
    judged.outputs = c->judged;
    Graph *graph = graph_copy(pool, &judged);
    TRY(graph_simplify(graph));
    TRY(graph_quantise(graph, quanta_of(pool, first, count)));
    stoker_model *variant = model_variant(pool, c->model, graph, graph->outputs, c->model->device, c->model->precision);
    samples = (size_t)min64((int64_t)samples, (int64_t)c->judged_samples);
    memset(errors, 0, c->judged.count * sizeof *errors);
    for (size_t i = 0; i < samples; i++) {
        const size_t place = i * c->judged_samples / samples;
        Pool *scratch = pool_child(pool);
        Run run;
        TRY(run_sample(scratch, c, variant, judged_sample(c, place), &run));
        for (size_t j = 0; j < c->judged.count; j++) {
            const stoker_tensor *expected = &c->references[place].outputs[j];
            const double error = tensor_difference(&run.outputs[j], expected).error *
                                 (j < c->last_products ? offset_factor(expected) : 1);
            errors[j] = hypot(errors[j], error / sqrt((double)samples));
        }
        pool_destroy(scratch);
    }
    *worst = 0;
    for (size_t j = 0; j < c->last_products; j++) *worst = fmax(*worst, errors[j]);
    pool_destroy(pool);
    return STOKER_OK;
}

static int mildest_first(const void *a, const void *b) {
    const Candidate *x = a, *y = b;
    if (x->error != y->error) return x->error < y->error ? -1 : 1;
    return strcmp(x->quantum.name, y->quantum.name);
}

// Leaves the first `*kept` candidates as those that can be bytes together. Separate errors add up as squares.
static Status leave_sensitive_wide(Calibration *c, size_t *kept, double *errors, double *worst) {
    Candidate *all = c->candidates.at;
    const size_t count = *kept = c->candidates.count;
    TRY(measure(c, all, count, JUDGED_SAMPLES, errors, worst));
    if (*worst <= c->given.tolerance) return STOKER_OK;
    for (size_t i = 0; i < count; i++) {
        TRY(measure(c, &all[i], 1, RANKING_SAMPLES, errors, &all[i].error));
        progress_report(c->model->progress, "ranking layers", i + 1, count);
    }
    qsort(all, count, sizeof *all, mildest_first);
    while (*kept && *worst > c->given.tolerance) {
        double squares = 0;
        for (size_t i = 0; i < *kept; i++) squares += all[i].error * all[i].error;
        const double allowed = squares * pow(c->given.tolerance / *worst, 2);
        do {
            --*kept;
            squares -= all[*kept].error * all[*kept].error;
        } while (*kept && isfinite(*worst) && squares > allowed);
        TRY(measure(c, all, *kept, JUDGED_SAMPLES, errors, worst));
    }
    return STOKER_OK;
}

// The whole

static Status report(Calibration *c, size_t kept, const double *errors, double worst) {
    json_t *root = json_pack("{sI sf sf s[] s[]}", "samples", (json_int_t)c->given.samples, "tolerance",
                             c->given.tolerance, "error", worst, "outputs", "tensors");
    json_hold(c->pool, root);
    for (size_t i = c->last_products; i < c->judged.count; i++)
        TRY(json_put(json_object_get(root, "outputs"), nullptr,
                     json_pack("{ss so}", "name", printable_in_json(c->pool, c->judged.at[i]->name), "error",
                               json_error(errors[i]))));
    for (size_t i = 0; i < c->candidates.count; i++) {
        const Quantum *q = &c->candidates.at[i].quantum;
        const char *name = printable_in_json(c->pool, q->name);
        TRY(json_put(json_object_get(root, "tensors"), nullptr,
                     i < kept ? json_pack("{ss ss sf sI}", "name", name, "type",
                                          q->float8 ? "float8" : stoker_type_name(q->type), "scale", (double)q->scale,
                                          "zero_point", (json_int_t)q->zero_point)
                              : json_pack("{ss ss so}", "name", name, "type", "wide", "error",
                                          json_error(c->candidates.at[i].error))));
    }
    return json_finish(root, &c->json);
}

static Status calibrate(Pool *pool, void *context) {
    Calibration *c = context;
    c->pool = pool;
    stoker_options plain = c->options;
    plain.device = "cpu";
    plain.context = nullptr;
    plain.precision = STOKER_PRECISION_DEFAULT;
    plain.force_precision = true;
    TRY(stoker_model_load(c->path, &plain, &c->model));
    model_hold(pool, c->model);
    if (graph_is_quantised(c->model->graph))
        return FAIL(STOKER_INVALID, "the model has scales of its own, and needs no calibration");
    TRY(choose_scales(c));
    TRY(take_references(c));
    size_t kept;
    double worst, *errors = NEW_ARRAY(pool, double, c->judged.count);
    TRY(leave_sensitive_wide(c, &kept, errors, &worst));
    if (!kept)
        return FAIL(STOKER_UNSUPPORTED, "no layer can have eight bits within a tolerance of %g", c->given.tolerance);
    TRY(report(c, kept, errors, worst));
    const Quanta quanta = quanta_of(pool, c->candidates.at, kept);
    return model_load_quantised(c->path, &c->options, quanta, &c->result);
}

Status stoker_model_calibrate(const char *path, const stoker_options *options, const stoker_calibration *calibration,
                              stoker_model **model, char **json) {
    if (model) *model = nullptr;
    if (json) *json = nullptr;
    if (!path || !calibration || !model) return missing_argument(__func__);
    Calibration c = {path};
    TRY(SIZED_READ(stoker_calibration, &c.given, calibration));
    calibration = &c.given;
    if (!calibration->read && !(calibration->pictures && calibration->vision)) return missing_argument(__func__);
    if (!calibration->samples) return FAIL(STOKER_INVALID, "calibration needs at least one sample");
    if (!isfinite(calibration->tolerance) || calibration->tolerance < 0)
        return FAIL(STOKER_INVALID, "the tolerance is negative or not finite");
    TRY(options_read(options, &c.options));
    if (!uses_bytes(c.options.precision))
        return FAIL(STOKER_INVALID, "only the precisions int8 and fp8 are calibrated");
    if (c.given.tolerance == 0) c.given.tolerance = USUAL_TOLERANCE;
    const Status status = with_scratch(calibrate, &c);
    *model = c.result;
    if (json && !status)
        *json = c.json;
    else
        free(c.json);
    return status;
}
