// From the command line to a session that is ready to run, and from its outputs to a file.
#include "job.h"

#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "npy.h"

CliOption job_input_option(Job *job) {
    return (CliOption){"input", "NAME=FILE.npy",
                       "one of the inputs; a model's only input needs no NAME=", cli_take_another, &job->input_options};
}

CliOption job_output_option(Job *job) {
    return (CliOption){"output",
                       "FILE.npz",
                       "where to write all the outputs, under their names",
                       cli_take_text,
                       (void *)&job->output_path,
                       'o'};
}

int job_check_not_output(const Job *job, const char *path) {
    CLI_TRY(cli_check_distinct(job->output_path, path));
    for (size_t i = 0; i < JOB_REPORTS; i++) CLI_TRY(cli_check_distinct(job->report_paths[i], path));
    return EXIT_SUCCESS;
}

static int check_outputs(const Job *job) {
    CLI_TRY(cli_check_writable(job->output_path));
    for (size_t i = 0; i < JOB_REPORTS; i++) CLI_TRY(cli_check_writable(job->report_paths[i]));
    return job_check_not_output(job, job->arguments.operands[0]);
}

int job_split_input(const stoker_model *model, const char *flag, const char *option, const char **input,
                    const char **file) {
    size_t count, length = strcspn(option, "=");
    const stoker_port *ports = stoker_model_inputs(model, &count);
    const char *name = option, *path = option[length] ? option + length + 1 : nullptr;
    if (count == 1 && (!path || access(option, F_OK) == 0)) {
        name = ports->name;
        length = strlen(name);
        path = option;
    }
    // Both parts may hold an equals sign, so the model's own names decide where to split.
    for (size_t i = 0; i < count; i++) {
        const size_t own = strlen(ports[i].name);
        if (own < length || strncmp(option, ports[i].name, own) != 0 || option[own] != '=') continue;
        name = option;
        length = own;
        path = option + own + 1;
    }
    if (!path) return cli_misuse("the model has %zu inputs, so --%s must be NAME=%s", count, flag, option);
    *input = cli_need(strndup(name, length));
    *file = path;
    return EXIT_SUCCESS;
}

static int read_input(Job *job, const char *option) {
    stoker_tensor *tensor = &job->inputs[job->input_count++];
    const char *path = nullptr;
    CLI_TRY(job_split_input(job->model, "input", option, &tensor->name, &path));
    CLI_TRY(job_check_not_output(job, path));
    return npy_read(path, tensor);
}

int job_load_model(Job *job) {
    stoker_model_destroy(job->model);
    return cli_check(stoker_model_load(job->arguments.operands[0], &job->arguments.model, &job->model));
}

int job_load(Job *job) {
    CLI_TRY(check_outputs(job));
    CLI_TRY(job_load_model(job));
    size_t count;
    (void)stoker_model_inputs(job->model, &count);
    job->inputs = cli_need(calloc(count + job->input_options.count + 1, sizeof *job->inputs));
    for (size_t i = 0; i < job->input_options.count; i++) CLI_TRY(read_input(job, job->input_options.at[i]));
    job->given_count = job->input_count;
    return EXIT_SUCCESS;
}

// The length of an axis of a made-up input, or -1 if the user must give it.
static int64_t axis_length(const stoker_model *model, const stoker_port *port, int axis) {
    if (port->shape[axis] >= 0) return port->shape[axis];
    size_t count;
    const stoker_dim *dims = stoker_model_dims(model, &count);
    for (size_t i = 0; i < count; i++)
        if (strcmp(dims[i].name, port->dim_names[axis]) == 0) return dims[i].opt;
    return axis == 0 ? 1 : -1;
}

static int make_up_input(Job *job, const stoker_port *port) {
    if (port->rank < 0) return cli_fail("input '%s' has no declared shape; give it with --input", port->name);
    stoker_tensor tensor = {.type = port->type, .rank = port->rank};
    for (int axis = 0; axis < port->rank; axis++) {
        tensor.shape[axis] = axis_length(job->model, port, axis);
        if (tensor.shape[axis] < 0)
            return cli_fail("axis %d of input '%s' has no fixed length; give it with --dim %s=N, or give --input", axis,
                            port->name, port->dim_names[axis]);
    }
    tensor.name = cli_need(strdup(port->name));
    tensor.bytes = tensor_bytes(&tensor);
    job->inputs[job->input_count++] = tensor;
    return EXIT_SUCCESS;
}

int job_describe_missing_inputs(Job *job) {
    const size_t given = job->input_count;
    size_t count;
    const stoker_port *ports = stoker_model_inputs(job->model, &count);
    for (const stoker_port *port = ports; port < ports + count; port++) {
        size_t i = 0;
        while (i < given && strcmp(job->inputs[i].name, port->name) != 0) i++;
        if (i == given) CLI_TRY(make_up_input(job, port));
    }
    return EXIT_SUCCESS;
}

int job_build_ranges(const Job *job) {
    // It is invalid if a free dimension has no range, and the inputs' shapes are then all that is known.
    const stoker_status status = stoker_model_build(job->model, nullptr);
    if (status == STOKER_UNSUPPORTED) cli_note("%s", stoker_last_error());
    return status == STOKER_UNSUPPORTED || status == STOKER_INVALID ? EXIT_SUCCESS : cli_check(status);
}

static int make_up_data(Job *job, size_t most_bytes) {
    for (stoker_tensor *input = job->inputs + job->given_count; input < job->inputs + job->input_count; input++) {
        if (input->data || input->bytes > most_bytes) continue;
        input->data = cli_need(malloc(input->bytes + 1));
        CLI_TRY(cli_check(stoker_model_sample(job->model, input, (uint64_t)job->seed)));
    }
    return EXIT_SUCCESS;
}

static stoker_status prepare_outputs(Job *job) {
    while (job->output_count) free(job->outputs[--job->output_count].data);
    size_t count;
    (void)stoker_model_outputs(job->model, &count);
    const stoker_status status =
        stoker_session_prepare(job->session, job->inputs, job->input_count, job->outputs, count);
    if (!status) job->output_count = count;
    for (size_t i = 0; i < job->output_count; i++) job->outputs[i].data = cli_need(malloc(job->outputs[i].bytes + 1));
    return status;
}

int job_prepare(Job *job) {
    // The values of a small input may decide shapes. A large one gets no memory until its shape has been accepted.
    enum { SMALL_BYTES = 1 << 16 };
    CLI_TRY(make_up_data(job, SMALL_BYTES));
    size_t count;
    (void)stoker_model_outputs(job->model, &count);
    job->outputs = cli_need(calloc(count, sizeof *job->outputs));
    CLI_TRY(cli_check(stoker_session_create(job->model, &job->session)));
    CLI_TRY(cli_check(prepare_outputs(job)));

    const char *detail, *device = stoker_model_device(job->model, &detail);
    cli_note_device(&job->arguments, device, detail);
    return EXIT_SUCCESS;
}

int job_try_inputs(Job *job, stoker_status (*attempt)(Job *job, void *context), void *context) {
    CLI_TRY(make_up_data(job, SIZE_MAX));
    const stoker_status status = attempt(job, context);
    bool changed = false;
    for (size_t i = job->given_count; status == STOKER_INVALID && i < job->input_count; i++) {
        const stoker_tensor *input = &job->inputs[i];
        if (type_is_real(input->type)) continue;
        memset(input->data, 0, input->bytes);
        changed = true;
    }
    if (!changed) return cli_check(status);
    if (prepare_outputs(job) != STOKER_OK || attempt(job, context) != STOKER_OK)
        return cli_fail("%s; the model may need real inputs in place of made-up ones", stoker_last_error());
    cli_note("the model refused the made-up integers, so they are all 0");
    return EXIT_SUCCESS;
}

int job_save(const Job *job) {
    return job->output_path ? npz_write(job->output_path, job->outputs, job->output_count) : EXIT_SUCCESS;
}

void job_free(Job *job) {
    for (size_t i = 0; i < job->input_count; i++) {
        free((void *)job->inputs[i].name);
        free(job->inputs[i].data);
    }
    for (size_t i = 0; i < job->output_count; i++) free(job->outputs[i].data);
    free(job->inputs);
    free(job->outputs);
    free((void *)job->input_options.at);
    stoker_session_destroy(job->session);
    stoker_model_destroy(job->model);
}
