// A plugin for the corners of the interface, in the domain "odd".
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stoker.h>

STOKER_API atomic_int odd_live_nodes; // NOLINT(misc-use-internal-linkage): the tests read it

// The tests change this digit in a copy of the library.
static const volatile char STEP[] = "step=1";

static const char *same_shape(stoker_node *node) {
    const char *name = node->outputs[0].name;
    node->outputs[0] = node->inputs[0];
    node->outputs[0].name = name;
    node->workspace_bytes = node->inputs[0].bytes;
    return NULL;
}

// Bump adds the step twice to each byte of a small tensor of any type, by way of the workspace.
static const char *set_up(stoker_node *node) {
    node->state = calloc(1, sizeof(void *));
    void **kernel = (void **)node->state;
    char source[256];
    (void)snprintf(source, sizeof source,
                   "extern \"C\" __global__ void run(const unsigned char *x, unsigned char *y) {"
                   "    y[threadIdx.x] = x[threadIdx.x] + %c; }",
                   STEP[sizeof STEP - 2]);
    const char *failure = node->compile ? node->compile(node, source, kernel) : NULL;
    if (failure)
        free((void *)kernel);
    else
        odd_live_nodes++;
    return failure;
}

static void tear_down(stoker_node *node) {
    free(node->state);
    odd_live_nodes--;
}

static const char *launch(stoker_node *node) {
    void *places[] = {node->inputs[0].data, node->workspace, node->outputs[0].data};
    const char *failure = NULL;
    for (int i = 0; i < 2 && !failure; i++) {
        void *arguments[] = {(void *)&places[i], (void *)&places[i + 1]};
        const unsigned threads = (unsigned)node->workspace_bytes;
        failure = node->launch(node, &(stoker_kernel){*(void **)node->state, {1, 1, 1}, {threads, 1, 1}, 0, arguments});
    }
    return failure;
}

static const char *compute(stoker_node *node) {
    unsigned char *places[] = {node->inputs[0].data, node->workspace, node->outputs[0].data};
    for (int i = 0; i < 2; i++)
        for (size_t at = 0; at < node->workspace_bytes; at++)
            places[i + 1][at] = (unsigned char)(places[i][at] + STEP[sizeof STEP - 2] - '0');
    return NULL;
}

// Unlike is Bump on a GPU, and sets every byte to 0xFF on the CPU, which is a NaN.
static const char *spoil(stoker_node *node) {
    memset(node->outputs[0].data, 0xFF, node->workspace_bytes);
    return NULL;
}

static const char *refuse(stoker_node *) { return "not today"; }
static const char *idle(stoker_node *) { return NULL; }
static const char *miscompile(stoker_node *node) { return node->compile(node, "this is not CUDA", &node->state); }

// Crash writes far outside its tensor if the first byte is not 0, which ends a real context for good.
static const char *set_up_crash(stoker_node *node) {
    node->state = calloc(1, sizeof(void *));
    odd_live_nodes++;
    return node->compile(node,
                         "extern \"C\" __global__ void run(const unsigned char *x, unsigned char *y) {"
                         "    y[x[0] ? 1LL << 46 : threadIdx.x] = 0; }",
                         (void **)node->state);
}

// Stall is Bump, but if its attribute names a pipe, it is not set up until a writer has come and gone.
static const char *stall(stoker_node *node) {
    FILE *pipe = fopen(node->attributes[0].text, "r");
    if (pipe) {
        (void)getc(pipe);
        (void)fclose(pipe);
    }
    return set_up(node);
}

static const stoker_operator operators[] = {
    {"odd", "Bump", same_shape, set_up, tear_down, launch, .compute = compute},
    {"odd", "Unlike", same_shape, set_up, tear_down, launch, .compute = spoil},
    {"odd", "Crash", same_shape, set_up_crash, tear_down, launch},
    {"odd", "Stall", same_shape, stall, tear_down, launch, .compute = compute},
    {"odd", "NoShape", refuse},
    {"odd", "Shapeless", idle},
    {"odd", "NoSetUp", same_shape, refuse, tear_down, launch, .compute = compute},
    {"odd", "NoRun", same_shape, set_up, tear_down, .enqueue = refuse, .compute = refuse},
    {"odd", "NoBody", same_shape},
    {"odd", "NoKernel", same_shape, .launch = idle},
    {"odd", "NoSource", same_shape, miscompile, .launch = idle},
};

const stoker_plugin stoker_plugin_entry = {STOKER_PLUGIN_VERSION, operators, sizeof operators / sizeof *operators};
