// Loading a version. The model's ports decide the ranges that it gets, so that no size of batch has to be built while
// requests wait.
#include "serve/served.h"

#include <limits.h>
#include <string.h>

enum {
    GPU_INSTANCES = 2, // one copies or decodes while the other computes
    GPU_BATCH = 64,
    CPU_BATCH = 8,           // each size is a build there, and a session stays ready for so many
    BATCH_BYTES = 128 * MIB, // of inputs, since a GPU holds memory for the largest batch
};

stoker_options served_options(const Served *served, size_t device, bool batched) {
    const CliArguments *arguments = served->server->arguments;
    const stoker_options *own = &served->config.own.model;
    stoker_options options = arguments->model;
    if (device) options.device = arguments->devices[device];
    if (own->force_precision) options.precision = own->precision;
    options.force_precision |= own->force_precision;
    options.dims = served->dims;
    options.dim_count = batched ? served->dim_count : served->named_dim_count;
    return options;
}

bool served_check_files(const Served *served, Failure *failure) {
    return folder_stamp(served->server->folder, served->name, strtoll(served->version, nullptr, 10)) == served->stamp ||
           REFUSE(failure, CODE_UNAVAILABLE, "the files of version %s have changed since it began to load",
                  served->version);
}

// Dimensions

static const stoker_dim *find_dim(const stoker_dim *dims, size_t count, const char *name) {
    for (size_t i = 0; name && i < count; i++)
        if (strcmp(dims[i].name, name) == 0) return &dims[i];
    return nullptr;
}

static const stoker_dim *range_of(const Served *served, const stoker_model *model, const char *name) {
    size_t count;
    const stoker_dim *carried = stoker_model_dims(model, &count),
                     *own = find_dim(served->dims, served->dim_count, name);
    return own ? own : find_dim(carried, count, name);
}

// The command line speaks of all models, so each takes only the dimensions that it has. Gives whether one is fixed.
static bool add_common_dims(Served *served) {
    const stoker_options *common = &served->server->arguments->model;
    size_t count;
    const stoker_port *ports = stoker_model_inputs(served->models[0], &count);
    bool fixes = false;
    for (const stoker_port *port = ports; port < ports + count; port++) {
        for (int axis = 0; axis < port->rank; axis++) {
            const stoker_dim *dim = find_dim(common->dims, common->dim_count, port->dim_names[axis]);
            if (!dim || find_dim(served->dims, served->dim_count, dim->name)) continue;
            served->dims[served->dim_count++] = *dim;
            fixes |= dim->min == dim->max;
        }
    }
    served->named_dim_count = served->dim_count;
    return fixes;
}

// Describes a usual request of one row, and gives its bytes; 0 if a dimension has no usual length.
static size_t usual_inputs(const Served *served, const stoker_model *model, stoker_tensor *inputs) {
    size_t count, bytes = 1;
    const stoker_port *ports = stoker_model_inputs(model, &count);
    for (size_t i = 0; i < count; i++) {
        inputs[i] = (stoker_tensor){ports[i].name, ports[i].type, ports[i].rank};
        for (int axis = 0; axis < ports[i].rank; axis++) {
            const stoker_dim *range = range_of(served, model, ports[i].dim_names[axis]);
            inputs[i].shape[axis] = range ? range->opt : axis ? ports[i].shape[axis] : 1;
            if (inputs[i].shape[axis] < 0) return 0;
        }
        bytes += tensor_bytes(&inputs[i]) / (size_t)max64(inputs[i].shape[0], 1);
    }
    return bytes;
}

int served_max_batch(const Served *served) {
    if (!served->mixes) return (int)min64(served->most_rows, INT_MAX);
    return served->has_batch ? (int)max64(served->config.settings.max_batch, 0) : 0;
}

void served_stop_merging(Served *served, const char *reason) {
    (void)pthread_mutex_lock(&served->lock);
    if (!served->mixes) failure_set(&served->why_mixes, CODE_INVALID, "%s", reason);
    if (!served->mixes && served->has_batch) cli_note("requests for %s run singly, as %s", served->name, reason);
    served->mixes = true;
    (void)pthread_mutex_unlock(&served->lock);
}

bool served_check_rows(Served *served, const stoker_model *model, const stoker_tensor *inputs, Failure *doubt) {
    size_t count;
    (void)stoker_model_inputs(model, &count);
    const stoker_status status = stoker_model_check_rows(model, inputs, count);
    if (status == STOKER_OK) served->proven = true;
    if (status == STOKER_UNSUPPORTED && !served->proven) (void)succeeded(doubt, status);
    return status == STOKER_OK;
}

static void choose_batch(Served *served, const stoker_model *model) {
    size_t count;
    const stoker_port *ports = stoker_model_inputs(model, &count);
    const int named = served->config.settings.max_batch;
    served->has_batch = count > 0;
    for (size_t i = 0; i < count; i++) served->has_batch &= ports[i].rank > 0 && ports[i].shape[0] < 0;
    if (!served->has_batch || !named) {
        served_stop_merging(served, served->has_batch ? "max_batch_size is 0" : "an input has no free first dimension");
        return;
    }
    stoker_tensor *inputs = cli_need(calloc(count, sizeof *inputs));
    const size_t row_bytes = usual_inputs(served, model, inputs);
    Failure doubt = {};
    const bool proven = row_bytes && served_check_rows(served, model, inputs, &doubt);
    if (doubt.code) served_stop_merging(served, doubt.text);
    free(inputs);

    int64_t most = served->gpu ? GPU_BATCH : CPU_BATCH;
    while (most > 1 && row_bytes > (size_t)(BATCH_BYTES / most)) most /= 2;
    if (named > 0) most = named;
    for (size_t i = 0; i < count; i++) {
        const stoker_dim *range = range_of(served, model, ports[i].dim_names[0]);
        if (range) most = named > 0 || i ? min64(most, range->max) : range->max;
    }
    served->most_rows = max64(most, 1);
    // Unless rows are apart, a larger request could not be cut to fit the range.
    for (size_t i = 0; proven && i < count && served->dim_count < COUNT_OF(served->dims); i++)
        if (!range_of(served, model, ports[i].dim_names[0]))
            served->dims[served->dim_count++] = (stoker_dim){ports[i].dim_names[0], 0, 1, served->most_rows};
}

// A classifier's only long axis after the batch is its classes.
static Task guess_task(const stoker_model *model) {
    size_t inputs, outputs;
    const stoker_port *input = stoker_model_inputs(model, &inputs), *output = stoker_model_outputs(model, &outputs);
    if (inputs != 1 || input->rank != 4 || !outputs) return TASK_TENSORS;
    int long_axes = 0;
    for (int axis = 1; axis < output->rank; axis++) long_axes += output->shape[axis] != 1;
    return long_axes > 1 ? TASK_DETECT : TASK_CLASSIFY;
}

// Loading

static bool load_on(Served *served, size_t device, Failure *failure) {
    const stoker_options options = served_options(served, device, true);
    stoker_model_destroy(served->models[device]);
    return succeeded(failure, stoker_model_load(served->path, &options, &served->models[device]));
}

// Gives the first device's model the dimensions from `first` on.
static bool set_dims(Served *served, size_t first, Failure *failure) {
    return succeeded(failure,
                     stoker_model_set_dims(served->models[0], served->dims + first, served->dim_count - first));
}

static bool load_first(Served *served, Failure *failure) {
    const stoker_options *own = &served->config.own.model;
    for (size_t i = 0; i < own->dim_count; i++) served->dims[served->dim_count++] = own->dims[i];
    NEED(load_on(served, 0, failure));
    // Only a load can make a constant of a dimension.
    NEED(add_common_dims(served) ? load_on(served, 0, failure) : set_dims(served, own->dim_count, failure));
    const stoker_model *model = served->models[0];
    const Settings *settings = &served->config.settings;
    served->gpu = strcmp(stoker_model_device(model, nullptr), "cpu") != 0;
    served->instances = settings->instances ? settings->instances : served->gpu ? GPU_INSTANCES : 1;
    served->picture_task = guess_task(model);
    if (served->picture_task && settings->task.value) served->picture_task = (Task)settings->task.value;
    (void)stoker_model_outputs(model, &served->output_count);
    served->labels = cli_need(calloc(served->output_count + 1, sizeof *served->labels));
    choose_batch(served, model);
    return set_dims(served, served->named_dim_count, failure) && reshape_prepare(&served->config, model, failure);
}

// With a free dimension that has no range, the first request's shape decides what is built.
static bool build(stoker_model *model, Failure *failure) {
    size_t count, ranges;
    const stoker_port *ports = stoker_model_inputs(model, &count);
    const stoker_dim *dims = stoker_model_dims(model, &ranges);
    for (const stoker_port *port = ports; port < ports + count; port++)
        for (int axis = 0; axis < port->rank || port->rank < 0; axis++)
            if (port->rank < 0 || (port->shape[axis] < 0 && !find_dim(dims, ranges, port->dim_names[axis])))
                return true;
    const stoker_status status = stoker_model_build(model, nullptr);
    if (status != STOKER_UNSUPPORTED) return succeeded(failure, status);
    cli_note("%s", stoker_last_error());
    return true;
}

static bool load(Served *served, const Source *source, Served *earlier, Failure *failure) {
    NEED(config_read(served->server, source->config, &served->config, failure));
    if (served->config.ignored.size) cli_note("%s: ignoring %s", source->config, served->config.ignored.at);
    for (size_t i = 0; i < served->device_count; i++)
        NEED((i ? load_on(served, i, failure) : load_first(served, failure)) && build(served->models[i], failure));
    for (Task task = 0; task < TASKS; task++) {
        const bool named = task == served->picture_task && served->config.settings.task.value;
        const bool used = earlier && earlier->lanes[task] && lane_await(earlier->lanes[task], &(Failure){});
        if (task == TASK_TENSORS || named) NEED(lane_await(served_lane(served, task, true), failure));
        if (used)
            (void)lane_await(served_lane(served, task, true), &(Failure){}); // it may be another kind of model now
    }
    return true;
}

Served *served_open(Server *server, const Source *source, Served *earlier, Failure *failure) {
    Served *served = cli_need(malloc(sizeof *served));
    *served = (Served){server,
                       cli_need(strdup(source->name)),
                       cli_need(strdup(source->path)),
                       .device_count = server->arguments->device_count ? server->arguments->device_count : 1,
                       .stamp = source->stamp,
                       .most_rows = 1,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .tally = {PTHREAD_MUTEX_INITIALIZER},
                       .references = 1};
    (void)snprintf(served->version, sizeof served->version, "%lld", (long long)source->version);
    // They may have been read half old and half new.
    if (load(served, source, earlier, failure) && served_check_files(served, failure)) return served;
    served_release(served);
    return nullptr;
}

Served *served_retain(Served *served) {
    if (served) served->references++;
    return served;
}

void served_release(Served *served) {
    if (!served || served->references-- > 1) return;
    for (Task task = 0; task < TASKS; task++) lane_close(served->lanes[task]);
    for (size_t i = 0; i < served->device_count; i++) stoker_model_destroy(served->models[i]);
    for (size_t i = 0; i < served->output_count; i++) free((void *)served->labels[i].names);
    free(served->labels);
    config_free(&served->config);
    free(served->name);
    free(served->path);
    free(served);
}

Lane *served_lane(Served *served, Task task, bool warm) {
    if (served->lanes[task]) return served->lanes[task];
    (void)pthread_mutex_lock(&served->lock);
    if (!served->lanes[task]) served->lanes[task] = lane_open(served, task, warm);
    (void)pthread_mutex_unlock(&served->lock);
    return served->lanes[task];
}

void served_check_devices(const Served *served) {
    for (size_t i = 0; served->gpu && i < served->device_count; i++) {
        void *probe = nullptr;
        stoker_status status = stoker_gpu_allocate(served->models[i], 1, &probe);
        if (!status) status = stoker_gpu_copy(served->models[i], probe, "", 1);
        if (status == STOKER_DEVICE && !atomic_exchange(&served->server->broken, true))
            cli_note("the GPU has failed for good, and the server must be restarted: %s", stoker_last_error());
        stoker_gpu_free(served->models[i], probe);
    }
}
