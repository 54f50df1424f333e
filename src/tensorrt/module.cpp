// The table of session/opaque/table.h, filled with TensorRT 10 or 11. It is C++ only because TensorRT has no C
// interface.
//
// TensorRT's libraries are opened by name and never closed, so building this needs only their headers.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <memory>
#include <new>
#include <span>

#include <NvInfer.h>
#include <NvInferPlugin.h>
#include <NvOnnxParser.h>

#include "session/opaque/table.h"

static_assert(NV_TENSORRT_VERSION >= 100100 && NV_TENSORRT_MAJOR <= 11, "the module is for TensorRT 10.1 to 11");
static_assert(nvinfer1::Dims::MAX_DIMS == STOKER_MAX_RANK);

#define TEXT_OF(number) #number
#define EXPANDED(number) TEXT_OF(number)
#define MAJOR EXPANDED(NV_TENSORRT_MAJOR)
// A function of one of TensorRT's libraries; null, with the reason said, if either is missing.
#define FUNCTION(library, name) reinterpret_cast<decltype(&name)>(find(library ".so." MAJOR, #name))

// NOLINTBEGIN(misc-non-private-member-variables-in-classes): these are the records behind the table's handles.
struct OpaqueEngine {
    std::unique_ptr<nvinfer1::IRuntime> runtime; // first, since it must outlive the engine
    std::unique_ptr<nvinfer1::ICudaEngine> plan;
};

struct OpaqueContext final : nvinfer1::IOutputAllocator {
    nvinfer1::ICudaEngine *plan = nullptr;
    OpaqueRoom room{};
    stoker_tensor *tensors = nullptr; // of the run that is being queued
    std::unique_ptr<nvinfer1::IExecutionContext> execution;

    int port_named(const char *name) const {
        int port = 0;
        while (port + 1 < plan->getNbIOTensors() && std::strcmp(tensors[port].name, name) != 0) port++;
        return port;
    }

    void *reallocateOutputAsync(const char *name, void *, uint64_t bytes, uint64_t alignment,
                                cudaStream_t) noexcept override {
        return room.reserve(room.user, port_named(name), bytes, alignment);
    }

    void notifyShape(const char *name, const nvinfer1::Dims &dims) noexcept override {
        std::copy_n(dims.d, dims.nbDims, tensors[port_named(name)].shape);
    }
};
// NOLINTEND(misc-non-private-member-variables-in-classes)

namespace {

using namespace nvinfer1;

std::atomic<OpaqueSay *> say;

// TensorRT keeps the first logger of a process, so there is one for all models.
struct Logger final : ILogger {
    void log(Severity severity, const char *line) noexcept override {
        if (severity <= Severity::kWARNING) say.load()(severity < Severity::kWARNING, line);
    }
} logger;

bool fail(const char *reason) {
    say.load()(true, reason);
    return false;
}

void *find(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
    void *function = handle ? dlsym(handle, name) : nullptr;
    if (!function) fail(dlerror());
    return function;
}

// Where it cannot start CUDA, TensorRT's factory may add the offset of a base class to its null.
template <class Interface> Interface *made(void *object) {
    constexpr uintptr_t FIRST_MAPPED = 4096;
    return reinterpret_cast<uintptr_t>(object) < FIRST_MAPPED ? nullptr : static_cast<Interface *>(object);
}

Dims dims_of(int rank, const int64_t *shape) {
    Dims dims{rank, {}};
    std::copy_n(shape, rank, dims.d);
    return dims;
}

const char *start(OpaqueSay *listener) {
    say = listener;
    auto *const version_of = FUNCTION("libnvinfer", getInferLibVersion);
    auto *const add_standard_plugins = version_of ? FUNCTION("libnvinfer_plugin", initLibNvInferPlugins) : nullptr;
    if (!add_standard_plugins) {
        fail("install TensorRT " MAJOR ", such as NVIDIA's package tensorrt-libs, where the loader finds it");
        return nullptr;
    }
    static const auto release = [version = version_of()] {
        std::array<char, 64> text{};
        (void)std::snprintf(text.data(), text.size(), "TensorRT %d.%d.%d", version / 10000, version / 100 % 100,
                            version % 100);
        return text;
    }();
    // An older library may lack methods that these headers call through its tables.
    if (version_of() / 100 < NV_TENSORRT_VERSION / 100) {
        fail(release.data());
        fail("it is older than the headers that the module was built with, " MAJOR "." EXPANDED(NV_TENSORRT_MINOR));
        return nullptr;
    }
    return add_standard_plugins(&logger, "") ? release.data() : nullptr;
}

// A library of the older kind has registered its plugins on being opened. The call fails if they are there already,
// and one that is really missing is named when a plan asks for it.
void adopt(void *library, const char *path) {
    auto *const registry = FUNCTION("libnvinfer", getPluginRegistry);
    if (registry && dlsym(library, "setLoggerFinder")) (void)registry()->loadLibrary(path);
}

// Building

bool set_profile(IBuilder &builder, const INetworkDefinition &network, IBuilderConfig &config,
                 const OpaqueOrder &order) {
    IOptimizationProfile *profile = builder.createOptimizationProfile(); // the builder owns it
    if (!profile) return false;
    for (int i = 0; i < network.getNbInputs(); i++) {
        const ITensor *input = network.getInput(i);
        if (input->isShapeTensor()) return fail("the values of an input decide a shape; build the plan with trtexec");
        for (const OpaqueRange *range = order.ranges; range < order.ranges + order.range_count; range++) {
            const auto set = [&](OptProfileSelector end, const int64_t *shape) {
                return profile->setDimensions(range->name, end, dims_of(range->rank, shape));
            };
            if (std::strcmp(range->name, input->getName()) == 0 &&
                !(set(OptProfileSelector::kMIN, range->least) && set(OptProfileSelector::kOPT, range->usual) &&
                  set(OptProfileSelector::kMAX, range->most)))
                return false;
        }
    }
    return config.addOptimizationProfile(profile) >= 0;
}

// A strongly typed network keeps the file's types. From TensorRT 11 on there is no other kind.
bool set_precision(stoker_precision precision, IBuilderConfig &config,
                   [[maybe_unused]] NetworkDefinitionCreationFlags &flags) {
    if (precision == STOKER_PRECISION_EXACT) config.clearFlag(BuilderFlag::kTF32);
#if NV_TENSORRT_MAJOR < 11
#pragma GCC diagnostic ignored "-Wdeprecated-declarations" // kFP16, from 10.12 on
    if (precision == STOKER_PRECISION_FP16)
        config.setFlag(BuilderFlag::kFP16);
    else
        flags = 1U << static_cast<unsigned>(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
    return true;
#else
    return precision != STOKER_PRECISION_FP16 || fail("it has no precision fp16; export the model with float16 types");
#endif
}

bool compile(const OpaqueOrder *order) {
    auto *const make_builder = FUNCTION("libnvinfer", createInferBuilder_INTERNAL);
    auto *const make_parser = FUNCTION("libnvonnxparser", createNvOnnxParser_INTERNAL);
    if (!make_builder || !make_parser) return false;
    const std::unique_ptr<IBuilder> builder{made<IBuilder>(make_builder(&logger, NV_TENSORRT_VERSION))};
    const std::unique_ptr<IBuilderConfig> config{builder ? builder->createBuilderConfig() : nullptr};
    NetworkDefinitionCreationFlags flags = 0;
    if (!config || !set_precision(order->precision, *config, flags)) return false;
    const std::unique_ptr<INetworkDefinition> network{builder->createNetworkV2(flags)};
    if (!network) return false;
    // It holds the weights, so it stays until the build is done.
    const std::unique_ptr<nvonnxparser::IParser> parser{
        static_cast<nvonnxparser::IParser *>(make_parser(network.get(), &logger, NV_ONNX_PARSER_VERSION))};
    if (!parser) return false;
    if (!parser->parse(order->onnx, order->onnx_bytes, order->path))
        return parser->getNbErrors() > 0 && fail(parser->getError(0)->desc());
    if (!set_profile(*builder, *network, *config, *order)) return false;
    const std::unique_ptr<IHostMemory> plan{builder->buildSerializedNetwork(*network, *config)};
    if (plan) order->deliver(order->user, plan->data(), plan->size());
    return plan != nullptr;
}

// Plans

OpaqueEngine *load(const void *plan, size_t bytes, const char *, int *ports, int *profiles) {
    auto *const make_runtime = FUNCTION("libnvinfer", createInferRuntime_INTERNAL);
    std::unique_ptr<OpaqueEngine> engine{new (std::nothrow) OpaqueEngine};
    if (!make_runtime || !engine) return nullptr;
    engine->runtime.reset(made<IRuntime>(make_runtime(&logger, NV_TENSORRT_VERSION)));
    if (engine->runtime) engine->plan.reset(engine->runtime->deserializeCudaEngine(plan, bytes));
    if (!engine->plan) return nullptr;
    *ports = engine->plan->getNbIOTensors();
    *profiles = engine->plan->getNbOptimizationProfiles();
    return engine.release();
}

void unload(OpaqueEngine *engine) { delete engine; }

stoker_type type_of(DataType type) {
    switch (type) {
    case DataType::kFLOAT: return STOKER_FLOAT32;
    case DataType::kHALF: return STOKER_FLOAT16;
    case DataType::kBF16: return STOKER_BFLOAT16;
    case DataType::kINT8: return STOKER_INT8;
    case DataType::kUINT8: return STOKER_UINT8;
    case DataType::kINT32: return STOKER_INT32;
    case DataType::kINT64: return STOKER_INT64;
    case DataType::kBOOL: return STOKER_BOOL;
    default: return STOKER_NO_TYPE;
    }
}

const char *refusal_of(const ICudaEngine &plan, const OpaquePort &port) {
    if (!port.type) return "a float of eight bits, or a smaller type";
    if (port.rank < 0) return "of no known rank";
    if (port.output && port.on_host) return "a shape tensor in host memory";
    for (int profile = 0; profile < plan.getNbOptimizationProfiles(); profile++)
        if (plan.getTensorFormat(port.name, profile) != TensorFormat::kLINEAR) return "not in the format kLINEAR";
#if NV_TENSORRT_VERSION >= 101500
    if (port.output && plan.getAliasedInputTensor(port.name)) return "an alias of an input";
#endif
    return nullptr;
}

void describe(OpaqueEngine *engine, int index, OpaquePort *port) {
    const ICudaEngine &plan = *engine->plan;
    const char *name = plan.getIOTensorName(index);
    const Dims dims = plan.getTensorShape(name);
    *port = {.name = name,
             .output = plan.getTensorIOMode(name) == TensorIOMode::kOUTPUT,
             .on_host = plan.getTensorLocation(name) == TensorLocation::kHOST,
             .type = type_of(plan.getTensorDataType(name)),
             .rank = dims.nbDims};
    std::copy_n(dims.d, dims.nbDims, port->shape);
    port->refusal = refusal_of(plan, *port);
}

void range(OpaqueEngine *engine, int profile, OpaqueRange *range) {
    const Dims declared = engine->plan->getTensorShape(range->name);
    const bool varies = std::ranges::count(declared.d, declared.d + declared.nbDims, -1) > 0;
    const auto get = [&](OptProfileSelector end, int64_t *shape) {
        const Dims dims = varies ? engine->plan->getProfileShape(range->name, profile, end) : declared;
        std::copy_n(dims.d, dims.nbDims, shape);
    };
    get(OptProfileSelector::kMIN, range->least);
    get(OptProfileSelector::kOPT, range->usual);
    get(OptProfileSelector::kMAX, range->most);
}

size_t workspace_bytes(OpaqueEngine *engine, int profile) {
    return static_cast<size_t>(engine->plan->getDeviceMemorySizeForProfileV2(profile));
}

// Contexts

OpaqueContext *open_context(OpaqueEngine *engine, int profile, void *workspace, OpaqueRoom room, void *stream) {
    std::unique_ptr<OpaqueContext> context{new (std::nothrow) OpaqueContext};
    if (!context) return nullptr;
    context->plan = engine->plan.get();
    context->room = room;
    context->execution.reset(engine->plan->createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED));
    if (!context->execution) return nullptr;
    // A new context has profile 0.
    if (profile && !context->execution->setOptimizationProfileAsync(profile, static_cast<cudaStream_t>(stream)))
        return nullptr;
    context->execution->setDeviceMemoryV2(workspace, static_cast<int64_t>(workspace_bytes(engine, profile)));
    return context.release();
}

void close_context(OpaqueContext *context) { delete context; }

bool is_output(const OpaqueContext &context, const stoker_tensor &tensor) {
    return context.plan->getTensorIOMode(tensor.name) == TensorIOMode::kOUTPUT;
}

bool reshape_output(OpaqueContext &context, stoker_tensor &output) {
    const Dims dims = context.execution->getTensorShape(output.name);
    if (dims.nbDims != output.rank) return false;
    std::copy_n(dims.d, dims.nbDims, output.shape);
    const bool measured = std::ranges::count(dims.d, dims.d + dims.nbDims, -1) > 0;
    const int64_t most = measured ? context.execution->getMaxOutputSize(output.name) : 0;
    output.bytes = static_cast<size_t>(most);
    return most >= 0 && context.execution->setOutputAllocator(output.name, measured ? &context : nullptr);
}

bool reshape(OpaqueContext *context, stoker_tensor *tensors) {
    IExecutionContext &execution = *context->execution;
    const std::span all{tensors, static_cast<size_t>(context->plan->getNbIOTensors())};
    for (const stoker_tensor &tensor : all) {
        // inferShapes() would write an output that is a shape to the address of the last run.
        if (is_output(*context, tensor) ? !execution.setTensorAddress(tensor.name, nullptr)
                                        : !execution.setInputShape(tensor.name, dims_of(tensor.rank, tensor.shape)))
            return false;
        if (tensor.memory == STOKER_HOST && !execution.setTensorAddress(tensor.name, tensor.data)) return false;
    }
    if (execution.inferShapes(0, nullptr) != 0) return false;
    return std::ranges::all_of(
        all, [&](stoker_tensor &tensor) { return !is_output(*context, tensor) || reshape_output(*context, tensor); });
}

bool enqueue(OpaqueContext *context, stoker_tensor *tensors, void *stream) {
    context->tensors = tensors;
    for (int i = 0; i < context->plan->getNbIOTensors(); i++)
        if (!context->execution->setTensorAddress(tensors[i].name, tensors[i].data)) return false;
    return context->execution->enqueueV3(static_cast<cudaStream_t>(stream));
}

} // namespace

const OpaqueModule stoker_opaque_module = {OPAQUE_VERSION, false,         start,    adopt,  compile,
                                           load,           unload,        describe, range,  workspace_bytes,
                                           open_context,   close_context, reshape,  enqueue};
