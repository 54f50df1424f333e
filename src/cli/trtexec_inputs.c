// From trtexec's lists, which go by input, to a model's ranges, which go by dimension, and to its inputs.
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "npy.h"
#include "trtexec.h"

static const char *const FLAG_NAMES[SPEC_LISTS] = {"minShapes", "optShapes", "maxShapes", "shapes", "loadInputs"};

// Lists

void specs_free(Specs *specs) {
    for (size_t i = 0; i < specs->count; i++) {
        free(specs->at[i].name);
        free(specs->at[i].value);
    }
    free(specs->at);
    *specs = (Specs){};
}

// A name that is not quoted ends at its item's last colon. Gives the end of the item, or null.
static const char *read_item(const char *text, Specs *specs) {
    const bool quoted = *text == '\'';
    const char *name = text + quoted;
    const char *name_end = quoted ? strchr(name, '\'') : memrchr(name, ':', strcspn(name, ","));
    if (!name_end || name_end == name || name_end[quoted] != ':') return nullptr;
    const char *value = name_end + quoted + 1, *end = strchrnul(value, ',');
    specs->at = cli_need(reallocarray(specs->at, specs->count + 1, sizeof *specs->at));
    specs->at[specs->count++] =
        (Spec){cli_need(strndup(name, (size_t)(name_end - name))), cli_need(strndup(value, (size_t)(end - value)))};
    return end;
}

bool specs_take_files(const char *text, void *target) {
    specs_free(target);
    while ((text = read_item(text, target)) && *text && text[1]) text++;
    return text;
}

static bool read_shape(Spec *spec) {
    if (!*spec->value || strcmp(spec->value, "scalar") == 0) return true;
    for (char *at = spec->value;; at++) {
        if (spec->rank == STOKER_MAX_RANK || !isdigit((unsigned char)*at)) return false;
        spec->shape[spec->rank] = strtoll(at, &at, 10);
        if (spec->shape[spec->rank++] > MAX_ELEMENTS) return false;
        if (*at != 'x') return !*at;
    }
}

bool specs_take_shapes(const char *text, void *target) {
    const Specs *specs = target;
    bool valid = specs_take_files(text, target);
    for (size_t i = 0; valid && i < specs->count; i++) valid = read_shape(&specs->at[i]);
    return valid;
}

static bool matches(const char *pattern, const char *name) {
    const char *star = strchr(pattern, '*');
    if (!star) return strcmp(pattern, name) == 0;
    const size_t head = (size_t)(star - pattern), tail = strlen(star + 1), length = strlen(name);
    return length >= head + tail && strncmp(pattern, name, head) == 0 && strcmp(name + length - tail, star + 1) == 0;
}

// An item with the very name comes before a pattern.
static const Spec *spec_for(const Specs *specs, const char *name) {
    const Spec *found = nullptr;
    for (size_t i = 0; i < specs->count; i++)
        if (strcmp(specs->at[i].name, name) == 0 || (!found && matches(specs->at[i].name, name))) found = &specs->at[i];
    return found;
}

// Shapes

static int check_shape(const char *flag, const Spec *spec, const stoker_port *port) {
    if (port->rank >= 0 && port->rank != spec->rank)
        return cli_fail("--%s gives '%s' %d axes, but it has %d", flag, port->name, spec->rank, port->rank);
    for (int axis = 0; axis < port->rank; axis++)
        if (port->shape[axis] >= 0 && port->shape[axis] != spec->shape[axis])
            return cli_fail("--%s makes axis %d of '%s' %" PRId64 ", but it is fixed at %" PRId64, flag, axis,
                            port->name, spec->shape[axis], port->shape[axis]);
    return EXIT_SUCCESS;
}

static int check_list(const Trtexec *t, SpecList list) {
    const Specs *specs = &t->specs[list];
    size_t count;
    const stoker_port *ports = stoker_model_inputs(t->job.model, &count);
    for (size_t i = 0; i < specs->count; i++) {
        size_t port = 0;
        while (port < count && !matches(specs->at[i].name, ports[port].name)) port++;
        if (port == count)
            return cli_fail("--%s names '%s', but the model has no such input; `stoker inspect` lists them",
                            FLAG_NAMES[list], specs->at[i].name);
    }
    for (size_t port = 0; list != INPUT_FILES && port < count; port++) {
        const Spec *spec = spec_for(specs, ports[port].name);
        if (spec) CLI_TRY(check_shape(FLAG_NAMES[list], spec, &ports[port]));
    }
    return EXIT_SUCCESS;
}

// A list that leaves an input out takes its usual shape, which is the first that these lists give. It may be null.
static const Spec *shape_in(const Trtexec *t, SpecList list, const char *name) {
    const SpecList order[] = {list, OPT_SHAPES, MAX_SHAPES, MIN_SHAPES, RUN_SHAPES};
    for (size_t i = 0; i < sizeof order / sizeof *order; i++) {
        const Spec *spec = spec_for(&t->specs[order[i]], name);
        if (spec) return spec;
    }
    return nullptr;
}

static const stoker_dim *find_dim(const stoker_dim *dims, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(dims[i].name, name) == 0) return &dims[i];
    return nullptr;
}

static int add_ranges(const Trtexec *t, const stoker_port *port, stoker_dim *dims, size_t *count) {
    const Spec *least = shape_in(t, MIN_SHAPES, port->name), *usual = shape_in(t, OPT_SHAPES, port->name);
    const Spec *most = shape_in(t, MAX_SHAPES, port->name);
    for (int axis = 0; least && usual && most && axis < port->rank; axis++) {
        if (port->shape[axis] >= 0) continue;
        stoker_dim dim = {port->dim_names[axis], least->shape[axis], usual->shape[axis], most->shape[axis]};
        const stoker_dim *earlier = find_dim(dims, *count, dim.name);
        if (!earlier) {
            dim.name = cli_need(strdup(dim.name)); // it outlives this model
            dims[(*count)++] = dim;
        }
        if (earlier && (earlier->min != dim.min || earlier->opt != dim.opt || earlier->max != dim.max))
            return cli_fail("axis %d of '%s' is the dimension '%s', to which another axis gives other lengths", axis,
                            port->name, dim.name);
    }
    return EXIT_SUCCESS;
}

// Only the model can tell its dimensions' names, so it is loaded again with their ranges.
static int load_with_ranges(Trtexec *t) {
    size_t count;
    const stoker_port *ports = stoker_model_inputs(t->job.model, &count);
    t->dims = cli_need(calloc((count * STOKER_MAX_RANK) + 1, sizeof *t->dims));
    stoker_options *options = &t->job.arguments.model;
    options->dims = t->dims;
    for (size_t i = 0; i < count; i++) CLI_TRY(add_ranges(t, &ports[i], t->dims, &options->dim_count));
    return options->dim_count ? job_load_model(&t->job) : EXIT_SUCCESS;
}

// Inputs

// The length of a free axis of an input that no list names: that of the same dimension elsewhere, or else 1.
static int64_t implied_length(const Trtexec *t, const stoker_port *port, int axis) {
    const char *name = port->dim_names[axis];
    size_t count;
    const stoker_port *ports = stoker_model_inputs(t->job.model, &count);
    for (const stoker_port *other = ports; other < ports + count; other++) {
        const Spec *spec = shape_in(t, RUN_SHAPES, other->name);
        for (int i = 0; spec && i < other->rank; i++)
            if (other->shape[i] < 0 && strcmp(other->dim_names[i], name) == 0) return spec->shape[i];
    }
    const stoker_dim *dims = stoker_model_dims(t->job.model, &count), *dim = find_dim(dims, count, name);
    if (!dim) cli_note("no shape is given for '%s', so its axis %d is 1", port->name, axis);
    return dim ? dim->opt : 1;
}

static int describe_input(Trtexec *t, const stoker_port *port) {
    const Spec *spec = shape_in(t, RUN_SHAPES, port->name);
    if (!spec && port->rank < 0) return cli_fail("input '%s' has no declared shape; give it with --shapes", port->name);
    stoker_tensor tensor = {.type = port->type, .rank = spec ? spec->rank : port->rank};
    double elements = 1;
    for (int axis = 0; axis < tensor.rank; axis++) {
        tensor.shape[axis] = spec ? spec->shape[axis] : port->shape[axis];
        if (tensor.shape[axis] < 0) tensor.shape[axis] = implied_length(t, port, axis);
        if (tensor.shape[axis]) elements *= (double)tensor.shape[axis];
    }
    if (elements > (double)MAX_ELEMENTS) return cli_fail("input '%s' would have more than 2^40 elements", port->name);
    tensor.name = cli_need(strdup(port->name));
    tensor.bytes = tensor_bytes(&tensor);
    t->job.inputs[t->job.input_count++] = tensor;
    return EXIT_SUCCESS;
}

// The memory grows with what has come, so a short file for a huge shape costs nothing. The file may be a pipe.
static int read_raw(const char *path, stoker_tensor *tensor) {
    FILE *file = fopen(path, "rbe");
    if (!file) return cli_fail("cannot read '%s': %s", path, strerror(errno));
    size_t length = 0;
    for (size_t room = 0; length == room && length <= tensor->bytes;) {
        room = (2 * room) + BUFSIZ;
        if (room > tensor->bytes) room = tensor->bytes + 1;
        tensor->data = cli_need(realloc(tensor->data, room));
        length += fread((char *)tensor->data + length, 1, room - length, file);
    }
    const int error = ferror(file) ? errno : 0;
    (void)fclose(file);
    if (error) return cli_fail("cannot read '%s': %s", path, strerror(error));
    if (length == tensor->bytes) return EXIT_SUCCESS;
    return cli_fail("'%s' is too %s: input '%s' takes %zu bytes of raw %s", path,
                    length < tensor->bytes ? "short" : "long", tensor->name, tensor->bytes,
                    stoker_type_name(tensor->type));
}

int trtexec_load(Trtexec *t) {
    Job *job = &t->job;
    CLI_TRY(job_load(job));
    for (int list = 0; list < SPEC_LISTS; list++) CLI_TRY(check_list(t, (SpecList)list));
    if (t->from_engine) {
        specs_free(&t->specs[MIN_SHAPES]);
        specs_free(&t->specs[MAX_SHAPES]);
    } else {
        CLI_TRY(load_with_ranges(t));
    }
    size_t count;
    const stoker_port *ports = stoker_model_inputs(job->model, &count);
    for (size_t i = 0; i < count; i++) {
        const Spec *file = spec_for(&t->specs[INPUT_FILES], ports[i].name);
        if (!file) continue;
        CLI_TRY(job_check_not_output(job, file->value));
        CLI_TRY(describe_input(t, &ports[i]));
        CLI_TRY(read_raw(file->value, &job->inputs[job->given_count++]));
    }
    for (size_t i = 0; i < count; i++)
        if (!spec_for(&t->specs[INPUT_FILES], ports[i].name)) CLI_TRY(describe_input(t, &ports[i]));
    return EXIT_SUCCESS;
}
