// A plugin with YOLOv3's decoding layer, in the domain "example": YoloDecode<stride>(features, anchors).
//
// features  float32 [images, anchors * fields, rows, columns], where the fields are x, y, width, height and scores
// anchors   float32 [anchors, 2], in pixels
// result    float32 [images, anchors * rows * columns, fields], with boxes in pixels
//
// YoloDecodeOnStream computes the same, but allocates and waits in each run, as plugins for other runtimes often do.
#include <cuda.h>
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <stoker.h>

// The element `i` of the result. It is compiled here for the CPU, and becomes text for the GPU.
#define DECODE                                                                                                         \
    const long long field = i % fields, cell = i / fields % cells, plane = i / fields / cells;                         \
    const float value = features[(((plane * fields) + field) * cells) + cell];                                         \
    const float chance = 1 / (1 + expf(-value));                                                                       \
    const long long place = field ? cell / columns : cell % columns;                                                   \
    if (field < 2)                                                                                                     \
        result[i] = (chance + (float)place) * (float)stride;                                                           \
    else if (field < 4)                                                                                                \
        result[i] = expf(value) * sizes[(plane % anchors * 2) + field - 2];                                            \
    else                                                                                                               \
        result[i] = chance;
#define QUOTED(...) #__VA_ARGS__
#define TEXT(...) QUOTED(__VA_ARGS__)

enum { THREADS = 256 };

typedef struct {
    long long anchors, fields, columns, cells, stride, count;
} Layer;

static Layer layer_of(const stoker_node *node) {
    const int64_t *shape = node->inputs[0].shape, anchors = node->inputs[1].shape[0];
    Layer layer = {
        anchors, shape[1] / anchors, shape[3], shape[2] * shape[3], 0, shape[0] * shape[1] * shape[2] * shape[3]};
    for (size_t i = 0; i < node->attribute_count; i++) {
        const stoker_attribute *attribute = &node->attributes[i];
        if (strcmp(attribute->name, "stride") == 0 && attribute->integers && attribute->count == 1)
            layer.stride = attribute->integers[0];
    }
    return layer;
}

static const char *shape(stoker_node *node) {
    if (node->input_count != 2 || node->output_count != 1) return "expected two inputs and one output";
    const stoker_tensor *features = &node->inputs[0], *anchors = &node->inputs[1];
    if (features->type != STOKER_FLOAT32 || anchors->type != STOKER_FLOAT32) return "the inputs must be float32";
    if (features->rank != 4 || anchors->rank != 2 || anchors->shape[0] < 1 || anchors->shape[1] != 2 ||
        features->shape[1] % anchors->shape[0])
        return "the features do not fit the anchors";
    const Layer layer = layer_of(node);
    if (layer.stride < 1) return "the attribute stride must be a positive integer";
    node->outputs[0].type = STOKER_FLOAT32;
    node->outputs[0].rank = 3;
    memcpy(node->outputs[0].shape, (int64_t[]){features->shape[0], layer.anchors * layer.cells, layer.fields},
           3 * sizeof(int64_t));
    return NULL;
}

static const char *compute(stoker_node *node) {
    const Layer layer = layer_of(node);
    const long long anchors = layer.anchors, fields = layer.fields, columns = layer.columns, cells = layer.cells,
                    stride = layer.stride;
    const float *features = node->inputs[0].data, *sizes = node->inputs[1].data;
    float *result = node->outputs[0].data;
    for (long long i = 0; i < layer.count; i++) {
        DECODE
    }
    return NULL;
}

// The state is the kernel, which Stoker unloads, so there is nothing to tear down.
static const char *set_up(stoker_node *node) {
    if (!node->compile) return NULL; // on the CPU
    const Layer layer = layer_of(node);
    char source[2048];
    (void)snprintf(source, sizeof source,
                   "extern \"C\" __global__ void run(const float *features, const float *sizes, float *result) {\n"
                   "    const long long anchors = %lld, fields = %lld, columns = %lld, cells = %lld, stride = %lld;\n"
                   "    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;\n"
                   "    if (i >= %lld) return;\n"
                   "    %s\n"
                   "}\n",
                   layer.anchors, layer.fields, layer.columns, layer.cells, layer.stride, layer.count, TEXT(DECODE));
    return node->compile(node, source, &node->state);
}

static const char *launch_into(stoker_node *node, void *result) {
    void *features = node->inputs[0].data, *sizes = node->inputs[1].data;
    void *arguments[] = {(void *)&features, (void *)&sizes, (void *)&result};
    const unsigned blocks = (unsigned)((layer_of(node).count + THREADS - 1) / THREADS);
    return node->launch(node, &(stoker_kernel){node->state, {blocks, 1, 1}, {THREADS, 1, 1}, 0, arguments});
}

static const char *launch(stoker_node *node) { return launch_into(node, node->outputs[0].data); }

// Stoker has loaded the driver, so the plugin need not link to it.
#define DRIVER(call, ...) ((typeof(call) *)dlsym(driver, TEXT(call)))(__VA_ARGS__)

static const char *enqueue(stoker_node *node) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    const stoker_tensor *output = &node->outputs[0];
    CUdeviceptr scratch = 0;
    const char *failure =
        DRIVER(cuMemAlloc, &scratch, output->bytes) ? "out of GPU memory" : launch_into(node, (void *)scratch);
    if (!failure && (DRIVER(cuMemcpyAsync, (CUdeviceptr)output->data, scratch, output->bytes, node->stream) ||
                     DRIVER(cuStreamSynchronize, node->stream)))
        failure = "the copy failed";
    if (scratch) (void)DRIVER(cuMemFree, scratch);
    (void)dlclose(driver);
    return failure;
}

static const stoker_operator operators[] = {
    {"example", "YoloDecode", shape, set_up, .launch = launch, .compute = compute},
    {"example", "YoloDecodeOnStream", shape, set_up, .enqueue = enqueue, .compute = compute},
};

const stoker_plugin stoker_plugin_entry = {STOKER_PLUGIN_VERSION, operators, sizeof operators / sizeof *operators};
