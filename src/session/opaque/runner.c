// Running a plan in one profile. On a GPU the module is the guest of one of the device's own runners, which stages,
// orders and times the run as it does any other.
#include "image/device_scratch.h"
#include "session/opaque/opaque.h"

// That of the driver's own allocations, which is what TensorRT expects of a workspace.
enum { OWN_ALIGNMENT = 512 };

typedef struct {
    Program program;
    Device front;   // the device as the session meets it
    Program hosted; // the same ports on the real one
    const Build *build;
    Program *gather;
} OpaqueProgram;

typedef struct {
    Scratch memory; // of an output that the module does not write in its place, or of an input's dense copy
    void *start;    // of the output within that
    size_t room;    // from there on
} Own;

typedef struct {
    Runner runner;
    Guest guest;
    const Opaque *opaque;
    const OpaquePlan *plan;
    const Demand *demand;
    Stream *stream;
    Runner *host, *gather; // either may be null
    OpaqueContext *context;
    Own workspace;

    // For each of the plan's ports.
    stoker_tensor *tensors;
    Own *own;
    unsigned *measured_axes;
    ptrdiff_t *wanted; // an output's place among the demand's, or -1

    // Of the latest run.
    Binding *inputs, *outputs, *strided, *dense;
    Own *copies;
    void **addresses;
} OpaqueRunner;

// Memory

static Status reserve(const OpaqueRunner *runner, Own *own, size_t bytes, size_t alignment) {
    Device *device = runner->opaque->device;
    if (alignment < OWN_ALIGNMENT) alignment = OWN_ALIGNMENT;
    if (own->start && bytes <= own->room && (uintptr_t)own->start % alignment == 0) return STOKER_OK;
    if (bytes > SIZE_MAX / 4) return FAIL(STOKER_NO_MEMORY, "out of memory: %zu bytes were needed", bytes);
    if (own->start && runner->stream) TRY(device->executor->catch_up(runner->stream));
    own->start = nullptr;
    TRY(device_scratch_reserve(device, &own->memory, bytes + alignment));
    const size_t skipped = -(uintptr_t)own->memory.at % alignment;
    own->start = (char *)own->memory.at + skipped;
    own->room = own->memory.room - skipped;
    return STOKER_OK;
}

static void *give_room(void *user, int port, size_t bytes, size_t alignment) {
    const OpaqueRunner *runner = user;
    return reserve(runner, &runner->own[port], bytes, alignment) ? nullptr : runner->own[port].start;
}

// Shapes

// The module tells only how many bytes there can be, so the first axis that the data decides gets all of the room.
static Status bound_output(const OpaqueRunner *runner, stoker_tensor *output, unsigned *measured_axes) {
    *measured_axes = 0;
    for (int axis = 0; axis < output->rank; axis++) {
        if (output->shape[axis] >= 0) continue;
        *measured_axes |= 1U << (unsigned)axis;
        output->shape[axis] = 1;
    }
    const size_t size = stoker_type_size(output->type);
    const int64_t known = element_count(output->rank, output->shape);
    if (*measured_axes && known > 0)
        output->shape[__builtin_ctz(*measured_axes)] = (int64_t)(output->bytes / size / (size_t)known);
    const int64_t count = element_count(output->rank, output->shape);
    output->bytes = (size_t)count * size;
    if (count >= 0) return STOKER_OK;
    return FAIL(STOKER_UNSUPPORTED, "%s gives output '%s' no bound within 2^40 elements", runner->opaque->release,
                output->name);
}

static Status describe_input(const OpaqueRunner *runner, int port, const Shape *shapes) {
    const size_t place = runner->plan->places[port];
    stoker_tensor *input = &runner->tensors[port];
    memcpy(input->shape, shapes[place].dims, sizeof input->shape);
    input->bytes = (size_t)element_count(input->rank, input->shape) * stoker_type_size(input->type);
    if (!runner->plan->ports[port].on_host) return STOKER_OK;
    const Content *content = &runner->demand->contents[place];
    input->data = (void *)content->data;
    if (content->known) return STOKER_OK;
    return FAIL(STOKER_INVALID, "the values of input '%s' decide a shape, so they must be given, and be at most %d",
                input->name, MAX_WANTED_ELEMENTS);
}

Status opaque_reshape(Runner *base, const Shape *shapes, stoker_tensor *outputs, unsigned *measured_axes) {
    OpaqueRunner *runner = (OpaqueRunner *)base;
    const Opaque *opaque = runner->opaque;
    const OpaquePlan *plan = runner->plan;
    runner->guest.changed = true;
    runner->guest.replayable = opaque->may_capture;
    for (int i = 0; i < plan->port_count; i++)
        if (!plan->ports[i].output) TRY(describe_input(runner, i, shapes));
    TRY(opaque_enter(opaque));
    TRY(opaque_leave(opaque, opaque->module->reshape(runner->context, runner->tensors), STOKER_INVALID,
                     "take the inputs' shapes"));
    for (int i = 0; i < plan->port_count; i++) {
        if (plan->ports[i].on_host) runner->guest.replayable = false;
        if (!plan->ports[i].output) continue;
        stoker_tensor *output = &runner->tensors[i];
        const ptrdiff_t wanted = runner->wanted[i];
        TRY(bound_output(runner, output, &runner->measured_axes[i]));
        if (runner->measured_axes[i]) runner->guest.replayable = false;
        if (runner->measured_axes[i] || wanted < 0) TRY(reserve(runner, &runner->own[i], output->bytes, 0));
        if (wanted < 0) continue;
        outputs[wanted] = *output;
        outputs[wanted].memory = STOKER_HOST;
        outputs[wanted].data = nullptr;
        measured_axes[wanted] = runner->measured_axes[i];
    }
    return STOKER_OK;
}

// Running

// The output is in the runner's own memory, and only as much of it as there is moves on.
static Status measure(OpaqueRunner *runner, int port) {
    const stoker_tensor *output = &runner->tensors[port];
    Binding *binding = &runner->outputs[runner->wanted[port]];
    const int64_t count = element_count(output->rank, output->shape);
    const size_t bytes = (size_t)count * stoker_type_size(output->type);
    if (count < 0 || bytes > binding->bytes || bytes > runner->own[port].room)
        return FAIL(STOKER_DEVICE, "%s gave output '%s' no shape within its bound", runner->opaque->release,
                    output->name);
    binding->bytes = bytes;
    runner->guest.apart[runner->wanted[port]] = (Binding){runner->own[port].start, bytes};
    return STOKER_OK;
}

static Status visit(Guest *guest, void *const *inputs, void *const *outputs, void *stream) {
    OpaqueRunner *runner = guest->user;
    const Opaque *opaque = runner->opaque;
    const OpaquePlan *plan = runner->plan;
    for (int i = 0; i < plan->port_count; i++) {
        stoker_tensor *tensor = &runner->tensors[i];
        const ptrdiff_t wanted = runner->wanted[i];
        if (plan->ports[i].output)
            tensor->data = runner->measured_axes[i] ? nullptr : wanted < 0 ? runner->own[i].start : outputs[wanted];
        else if (!plan->ports[i].on_host)
            tensor->data = inputs[plan->places[i]];
        for (int axis = 0; axis < tensor->rank; axis++)
            if (runner->measured_axes[i] >> (unsigned)axis & 1U) tensor->shape[axis] = -1;
    }
    TRY(opaque_enter(opaque));
    TRY(opaque_leave(opaque, opaque->module->enqueue(runner->context, runner->tensors, stream), STOKER_DEVICE,
                     "run the plan"));
    memset(guest->apart, 0, runner->demand->output_count * sizeof *guest->apart);
    for (int i = 0; i < plan->port_count; i++)
        if (runner->measured_axes[i] && runner->wanted[i] >= 0) TRY(measure(runner, i));
    return STOKER_OK;
}

static Status run_on_cpu(OpaqueRunner *runner) {
    const size_t inputs = runner->opaque->input_count, outputs = runner->demand->output_count;
    for (size_t i = 0; i < inputs; i++) runner->addresses[i] = runner->inputs[i].data;
    // Null would ask for the room, and an empty output may have no memory.
    for (size_t i = 0; i < outputs; i++)
        runner->addresses[inputs + i] = runner->outputs[i].data ? runner->outputs[i].data : runner->workspace.start;
    TRY(visit(&runner->guest, runner->addresses, runner->addresses + inputs, nullptr));
    const Binding *apart = runner->guest.apart;
    for (size_t i = 0; i < outputs; i++)
        if (apart[i].bytes) memcpy(runner->addresses[inputs + i], apart[i].data, apart[i].bytes);
    return STOKER_OK;
}

static Status gather_inputs(OpaqueRunner *runner, Manner manner) {
    const Executor *executor = runner->opaque->device->executor;
    size_t count = 0;
    for (size_t i = 0; i < runner->opaque->input_count; i++) {
        if (!runner->demand->shapes[i].strided) continue;
        const size_t bytes = buffer_bytes(runner->gather->program->plan->outputs.at[count]);
        TRY(reserve(runner, &runner->copies[i], bytes, 0));
        runner->strided[count] = runner->inputs[i];
        runner->inputs[i] = runner->dense[count++] =
            (Binding){runner->copies[i].start, bytes, executor->gpu ? STOKER_GPU : STOKER_HOST};
    }
    return executor->start(runner->gather, manner, runner->strided, runner->dense);
}

// The bindings after the outputs' own take the lengths that the data decided, in the order of the outputs.
static void tell_extents(const OpaqueRunner *runner, const Binding *extents) {
    for (size_t output = 0; output < runner->demand->output_count; output++)
        for (int i = 0; i < runner->plan->port_count; i++)
            for (int axis = 0; runner->wanted[i] == (ptrdiff_t)output && axis < runner->tensors[i].rank; axis++)
                if (runner->measured_axes[i] >> (unsigned)axis & 1U)
                    *(int64_t *)extents++->data = runner->tensors[i].shape[axis];
}

static Status start(Runner *base, Manner manner, const Binding *inputs, const Binding *outputs) {
    OpaqueRunner *runner = (OpaqueRunner *)base;
    const Executor *executor = runner->opaque->device->executor;
    memcpy(runner->inputs, inputs, runner->opaque->input_count * sizeof *inputs);
    memcpy(runner->outputs, outputs, runner->demand->output_count * sizeof *outputs);
    Status status = runner->gather ? gather_inputs(runner, manner) : STOKER_OK;
    if (!status)
        status =
            runner->host ? executor->start(runner->host, manner, runner->inputs, runner->outputs) : run_on_cpu(runner);
    if (!status) tell_extents(runner, outputs + runner->demand->output_count);
    return status;
}

static Status finish(Runner *base, const Binding *outputs, int *fault) {
    const OpaqueRunner *runner = (OpaqueRunner *)base;
    *fault = 0;
    if (!runner->host) return STOKER_OK;
    return runner->opaque->device->executor->finish(runner->host, outputs ? runner->outputs : nullptr, fault);
}

// Opening

static void close_runner(void *resource) {
    OpaqueRunner *runner = resource;
    const Opaque *opaque = runner->opaque;
    if (runner->context && opaque_enter(opaque) == STOKER_OK) {
        opaque->module->close(runner->context);
        (void)opaque_leave(opaque, true, STOKER_OK, "");
    }
    device_scratch_free(opaque->device, &runner->workspace.memory);
    for (int i = 0; i < runner->plan->port_count; i++) device_scratch_free(opaque->device, &runner->own[i].memory);
    for (size_t i = 0; i < opaque->input_count; i++) device_scratch_free(opaque->device, &runner->copies[i].memory);
}

static OpaqueRunner *create_runner(Pool *pool, OpaqueProgram *program, Stream *stream) {
    const OpaqueProfile *profile = program->build->profile;
    const OpaquePlan *plan = profile->plan;
    const Demand *demand = &program->build->demand;
    const size_t ports = (size_t)plan->port_count, inputs = profile->owner->input_count, outputs = demand->output_count;
    OpaqueRunner *runner = NEW(pool, OpaqueRunner);
    *runner = (OpaqueRunner){{&program->program},
                             {visit, runner, NEW_ARRAY(pool, Binding, outputs)},
                             profile->owner,
                             plan,
                             demand,
                             stream,
                             .tensors = NEW_ARRAY(pool, stoker_tensor, ports),
                             .own = NEW_ARRAY(pool, Own, ports),
                             .measured_axes = NEW_ARRAY(pool, unsigned, ports),
                             .wanted = NEW_ARRAY(pool, ptrdiff_t, ports),
                             .inputs = NEW_ARRAY(pool, Binding, inputs),
                             .outputs = NEW_ARRAY(pool, Binding, outputs),
                             .strided = NEW_ARRAY(pool, Binding, inputs),
                             .dense = NEW_ARRAY(pool, Binding, inputs),
                             .copies = NEW_ARRAY(pool, Own, inputs),
                             .addresses = NEW_ARRAY(pool, void *, inputs + outputs)};
    for (size_t i = 0; i < ports; i++) {
        const OpaquePort *port = &plan->ports[i];
        runner->tensors[i] = (stoker_tensor){port->name, port->type, port->rank,
                                             .memory = stream && !port->on_host ? STOKER_GPU : STOKER_HOST};
        runner->wanted[i] = -1;
        for (size_t j = 0; port->output && j < outputs; j++)
            if (demand->outputs[j] == plan->places[i]) runner->wanted[i] = (ptrdiff_t)j;
    }
    pool_defer(pool, close_runner, runner);
    return runner;
}

static Status open_runner(Pool *pool, Program *base, Stream *stream, Runner **made) {
    OpaqueProgram *program = (OpaqueProgram *)base;
    OpaqueRunner *runner = create_runner(pool, program, stream);
    const Opaque *opaque = runner->opaque;
    const Executor *executor = opaque->device->executor;
    *made = &runner->runner;
    if (program->gather) TRY(executor->open(pool, program->gather, stream, &runner->gather));
    if (stream) TRY(executor->host(pool, &program->hosted, stream, &runner->guest, &runner->host));
    TRY(reserve(runner, &runner->workspace, base->plan->arena_bytes, 0));
    TRY(opaque_enter(opaque));
    runner->context =
        opaque->module->open(runner->plan->engine, program->build->profile->number, runner->workspace.start,
                             (OpaqueRoom){give_room, runner}, stream ? stream->own : nullptr);
    TRY(opaque_leave(opaque, runner->context, STOKER_DEVICE, "open a context"));
    return stream ? executor->catch_up(stream) : STOKER_OK;
}

static void add_port(Plan *plan, BufferRole role, Type type, int64_t most) {
    Buffers *ports = role == BUFFER_INPUT ? &plan->inputs : &plan->outputs;
    Buffer *buffer = buffer_create(plan->pool, type, 1, &most);
    buffer->role = role;
    buffer->port = ports->count;
    PUSH(plan->pool, *ports, buffer);
}

// The plan has no steps, only the bounds of what is staged. Those of the outputs are not known before a run.
void opaque_program(const stoker_model *model, Build *build, Program *gather) {
    static const Executor executor = {.open = open_runner, .start = start, .finish = finish};
    const OpaqueProfile *profile = build->profile;
    Plan *plan = NEW(build->pool, Plan);
    plan->pool = build->pool;
    plan->arena_bytes = model->opaque->module->workspace_bytes(profile->plan->engine, profile->number);
    for (size_t i = 0; i < model->opaque->input_count; i++) {
        const int64_t most = element_count((int)profile->most[i].rank, profile->most[i].dims);
        add_port(plan, BUFFER_INPUT, model->inputs[i].type, most < 0 ? MAX_ELEMENTS : most);
    }
    for (size_t i = 0; i < build->demand.output_count; i++) add_port(plan, BUFFER_OUTPUT, STOKER_INT64, MAX_ELEMENTS);
    OpaqueProgram *program = NEW(build->pool, OpaqueProgram);
    *program = (OpaqueProgram){
        {&program->front, plan, .derived = profile->plan->derived}, {&executor}, {model->device, plan}, build, gather};
    build->program = &program->program;
}
