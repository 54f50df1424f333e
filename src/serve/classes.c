// Triton's classification extension: an output becomes the texts "VALUE:INDEX:LABEL" of its greatest elements.
#include <math.h>

#include "serve/served.h"

enum { MAX_CLASSES = 1 << 20 };

// By value, with NaN last, and then by index.
static int compare(const void *first, const void *second, void *context) {
    const stoker_tensor *row = context;
    const int a = *(const int *)first, b = *(const int *)second;
    const long double x = element_exact(row->type, row->data, a), y = element_exact(row->type, row->data, b);
    const int order = (x < y) - (x > y) + !!isnan(x) - !!isnan(y);
    return order ? order : a - b;
}

// Adds an element of BYTES. The six decimals are Triton's.
static void write_class(Buffer *texts, const stoker_tensor *row, int index, const char *label) {
    const size_t start = texts->size;
    (void)buffer_extend(texts, sizeof(uint32_t));
    buffer_format(texts, type_is_real(row->type) ? "%Lf" : "%.0Lf", element_exact(row->type, row->data, index));
    buffer_format(texts, label ? ":%d:%s" : ":%d", index, label);
    if (!texts->failed)
        memcpy(texts->at + start, &(uint32_t){(uint32_t)(texts->size - start - sizeof(uint32_t))}, sizeof(uint32_t));
}

// Triton takes the first axis for the batch if max_batch_size says so. With no configuration that is 0 for a model that
// runs requests singly, whose rows must not be ranked against one another either.
static bool has_rows(const Job *job, const stoker_tensor *output) {
    const Served *served = job->served;
    return output->rank && output->shape[0] == job->rows &&
           (served_max_batch(served) || (output->rank > 1 && served->has_batch && served->config.settings.max_batch));
}

// The names of the first count of classes are kept. Those of another are left in `*own`, for free().
static bool find_labels(Job *job, size_t place, size_t classes, const char ***names, const char ***own) {
    Served *served = job->served;
    const Declared *port = config_port(&served->config, job->outputs[place].name, false);
    const char *path = port && port->labels ? port->labels : served->config.labels;
    Labels *kept = &served->labels[place];
    (void)pthread_mutex_lock(&served->lock);
    const bool known = kept->classes == classes, first = !kept->classes;
    const bool found = known || succeeded(&job->failure, stoker_model_labels(served->models[0], path, classes,
                                                                             first ? &kept->names : own));
    if (found && first) kept->classes = classes;
    *names = known || first ? kept->names : *own;
    (void)pthread_mutex_unlock(&served->lock);
    return found;
}

// `ranked` has its shape already.
static bool rank_rows(Job *job, stoker_tensor row, size_t classes, const char **names, stoker_tensor *ranked) {
    int *order = job_allocate(job, classes, sizeof *order);
    NEED(order);
    Buffer texts = {};
    const int64_t top = ranked->shape[ranked->rank - 1];
    for (int64_t left = element_count(ranked->rank, ranked->shape); left && texts.size <= memory_limit(job->server);
         left -= top) {
        for (size_t i = 0; i < classes; i++) order[i] = (int)i;
        qsort_r(order, classes, sizeof *order, compare, &row);
        for (int64_t i = 0; i < top; i++) write_class(&texts, &row, order[i], names ? names[order[i]] : nullptr);
        row.data = (char *)row.data + (classes * stoker_type_size(row.type));
    }
    ranked->bytes = texts.size;
    ranked->data = !texts.failed || job_out_of_memory(job) ? job_allocate(job, texts.size, 1) : nullptr;
    if (ranked->data && texts.size) memcpy(ranked->data, texts.at, texts.size);
    buffer_free(&texts);
    return ranked->data;
}

bool classes_describe(Job *job, const Wanted *wanted) {
    stoker_tensor *output = &job->outputs[wanted->place];
    if (job->pictures)
        return INVALID(job, "the outputs for pictures are ranked already, and take no parameter 'classification'");
    const int batch = has_rows(job, output);
    const int64_t classes = element_count(output->rank - batch, output->shape + batch);
    if (classes > MAX_CLASSES)
        return REFUSE(&job->failure, CODE_TOO_LARGE, "output '%s' has more than %d classes", output->name, MAX_CLASSES);
    const stoker_tensor scores = *output;
    *output = (stoker_tensor){scores.name, TYPE_BYTES, 1 + batch, {scores.shape[0]}};
    output->shape[batch] = min64(wanted->classes, classes);
    const char **names, **own = nullptr;
    const bool ranked = find_labels(job, wanted->place, (size_t)classes, &names, &own) &&
                        rank_rows(job, scores, (size_t)classes, names, output);
    free((void *)own);
    return ranked;
}
