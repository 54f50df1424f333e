// The services run under a guard of their own, so that a lack of memory never jumps across the plugin's code.
#include "cuda/plugin_call.h"

#include "cuda/fixed_kernels.h"

struct PluginCall {
    PluginNode node; // first, so that a service finds its call
    Pool *pool;
    Card *card;
    KernelTaker *take;
    void *context;
    size_t launches;
};

typedef struct {
    PluginCall *call;
    const char *source;
    CUfunction function;
    CUDA_KERNEL_NODE_PARAMS kernel;
} Service;

static const char *serve(Status (*task)(void *service), Service *service) {
    return guarded(task, service) ? stoker_last_error() : nullptr;
}

static Status compile_and_load(void *context) {
    Service *service = context;
    const PluginCall *call = service->call;
    return fixed_kernels_load(call->pool, call->card, 1, &service->source, false, &service->function);
}

static const char *compile(stoker_node *node, const char *source, void **function) {
    if (!source || !function) return "compile() was given a null";
    Service service = {(PluginCall *)node, source};
    const char *failure = serve(compile_and_load, &service);
    *function = service.function;
    return failure;
}

static Status hand_over(void *context) {
    Service *service = context;
    service->call->launches++;
    return service->call->take(service->call->context, &service->kernel);
}

static const char *launch(stoker_node *node, const stoker_kernel *kernel) {
    PluginCall *call = (PluginCall *)node;
    if (!call->take) return "kernels can be launched only from an operator's launch() or enqueue()";
    if (!kernel) return "launch() was given a null";
    const unsigned *grid = kernel->grid, *block = kernel->block;
    Service service = {call, .kernel = {kernel->function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                        kernel->shared_bytes, kernel->arguments}};
    return serve(hand_over, &service);
}

static void close_call(void *resource) {
    PluginCall *call = resource;
    if (cuda_device_enter(&call->card->device) != STOKER_OK) return;
    plugin_tear_down(&call->node);
    cuda_device_leave(&call->card->device);
}

Status plugin_call_open(Pool *pool, Card *card, const Step *step, void *const *operands, PluginCall **call) {
    PluginCall *made = *call = NEW(pool, PluginCall);
    *made = (PluginCall){plugin_node(pool, step, STOKER_GPU, operands), pool_child(pool), card};
    const stoker_operator *op = made->node.op;
    if (!op->launch && !op->enqueue) return plugin_refuse(&made->node, STOKER_UNSUPPORTED, "it cannot run on a GPU");
    made->node.shown.compile = compile;
    made->node.shown.launch = launch;
    TRY(plugin_ask(&made->node, op->set_up));
    pool_defer(pool, close_call, made); // which runs before its modules are unloaded
    if (plugin_call_needs_stream(made))
        device_log(&card->device, STOKER_LOG_WARNING,
                   "node '%s' (plugin %s) works on the stream by itself, so it runs between two CUDA graphs",
                   step->name, op->name);
    return STOKER_OK;
}

bool plugin_call_needs_stream(const PluginCall *call) { return !call->node.op->launch; }

Status plugin_call_check_capture(const PluginCall *call) {
    if (!plugin_call_needs_stream(call)) return STOKER_OK;
    return plugin_refuse(&call->node, STOKER_UNSUPPORTED, "it works on the stream by itself, so it cannot be captured");
}

Status plugin_call_launch(PluginCall *call, KernelTaker *take, void *context) {
    const stoker_operator *op = call->node.op;
    call->take = take;
    call->context = context;
    call->launches = 0;
    const Status status = plugin_ask(&call->node, op->launch ? op->launch : op->enqueue);
    call->take = nullptr;
    if (status || call->launches || !op->launch) return status;
    return plugin_refuse(&call->node, STOKER_INVALID, "it launched no kernel");
}

static Status queue(void *stream, const CUDA_KERNEL_NODE_PARAMS *kernel) { return kernel_queue(stream, kernel); }

Status plugin_call_enqueue(PluginCall *call, CUstream stream) {
    if (plugin_call_needs_stream(call)) call->node.shown.stream = stream;
    return plugin_call_launch(call, queue, stream);
}
