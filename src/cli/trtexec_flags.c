// trtexec's command line: each word is --name or --name=value, with no abbreviations. Units and defaults are those of
// its release 11, and the flags of releases from 7 on are known by name.
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "trtexec.h"

enum { WARM_UP_MS = 200, DURATION_SECONDS = 3, ITERATIONS = 10, MAX_FLAGS = 32 };

// Each name stands between spaces.
static const struct {
    const char *reason, *names;
} IGNORED[] = {
    {"Stoker always works that way",
     " explicitBatch noDataTransfers separateProfileRun stronglyTyped useCudaGraph vc versionCompatible "},
    {"Stoker has no such precision", " bf16 int4 "},
    {"eight bits come from 'stoker build --calibrate', whose engine --loadEngine takes",
     " calib calibProfile fp8 int8 maxShapesCalib minShapesCalib optShapesCalib "},
    {"Stoker chooses each layer's type itself",
     " explicitPrecision layerOutputTypes layerPrecisions precisionConstraints strictTypes "},
    {"inputs and outputs keep the file's types and are dense", " directIO inputIOFormats outputIOFormats "},
    {"Stoker takes the memory that the model needs",
     " allocationStrategy allowWeightStreaming memPoolSize persistentCacheRatio useManagedMemory weightStreamingBudget "
     "workspace "},
    {"the batch is an axis of the inputs; see --shapes", " batch maxBatch "},
    {"a model has one range of shapes", " dumpOptimizationProfile profile useProfile "},
    {"tuning is kept in Stoker's cache; see `stoker cache`",
     " errorOnTimingCacheMiss noBuilderCache noCompilationCache timingCacheFile "},
    {"it is a setting of TensorRT's plugins",
     " enablePluginOverride ignoreParsedPluginLibs pi pluginInstanceNorm safetyPlugins setPluginsToSerialize "},
    {"runs are timed one after another on one stream",
     " avgRuns exposeDMA idleTime infStreams noSpinWait sleepTime streams threads useSpinWait "},
    {"Stoker does not use a DLA",
     " adjustForDLA allowGPUFallback buildDLAStandalone layerDeviceTypes reportCapabilityDLA "
     "uint8AsymmetricQuantizationDLA useDLACore "},
    {"nothing is compared here; see `stoker verify`",
     " accuracyAlgorithm accuracyThreshold atol loadRefOutputs refPair rtol "},
    {"Stoker makes no such report; see `stoker bench --profile`",
     " dumpKernelText dumpLayerInfo dumpRawBindingsToFile dumpRefit exportLayerInfo getPlanVersionOnly markDebug "
     "markUnfusedTensorsAsDebugTensors monitorMemory nvtxMode profilingVerbosity saveAllDebugTensors saveDebugTensors "
     "timeDeserialize timeRefit "},
    {"Stoker reads only ONNX", " deploy model output uff uffInput uffNHWC "},
    {"it is a setting of TensorRT's own",
     " asyncFileReader avgTiming builderOptimizationLevel consistency continue cpuOnly decomposableAttentions "
     "distributiveIndependence dryRun excludeLeanRuntime hardwareCompatibilityLevel helpBuildRoute heuristic "
     "l2LimitForTiling leanDLLPath maxAuxStreams maxTactics minTiming preview refit refitFromOnnx "
     "remoteAutoTuningConfig restricted runtimePlatform safe saveAllEngines serialized setBuildRoute sparsity std "
     "stripAllWeights stripWeights tacticSources tempdir tempfileControls tilingOptimizationLevel tuneBuildRouteFile "
     "tuneBuildRoutes tuningCacheFile tuningResultFile tuningSearch tuningTimeOut useRuntime weightless "},
};

// What the flags say that Trtexec holds in another form.
typedef struct {
    const char *onnx, *engine;
    bool fp16, best, no_tf32, transfers, no_graph;
    double seconds;
    CliOption table[MAX_FLAGS];
} Flags;

static bool take_device(const char *text, void *target) {
    const size_t digits = strspn(text, "0123456789");
    const bool numbered = digits > 0 && digits <= 4 && !text[digits];
    if (!numbered && strcmp(text, "cpu") != 0) return false;
    (void)stpcpy(stpcpy(target, numbered ? "cuda:" : ""), text);
    return true;
}

static bool take_iterations(const char *text, void *target) {
    if (strcmp(text, "0") == 0) text = "1";
    return cli_take_count(text, target) && *(int *)target <= MAX_RUNS;
}

static bool take_percentiles(const char *text, void *target) {
    Percentiles *list = target;
    char *copy = cli_need(strdup(text)), *rest = copy;
    bool valid = true;
    for (list->count = 0; valid && rest; list->count++)
        valid = list->count < MAX_PERCENTILES && cli_take_amount(strsep(&rest, ","), &list->at[list->count]) &&
                list->at[list->count] <= 100;
    free(copy);
    return valid;
}

static void list_flags(Trtexec *t, Flags *flags) {
    const char **reports = t->job.report_paths;
    const CliOption table[MAX_FLAGS] = {
        {"onnx", "FILE", "the model", cli_take_text, (void *)&flags->onnx},
        {"loadEngine", "FILE", "an engine file of Stoker's or a TensorRT plan, in place of --onnx", cli_take_text,
         (void *)&flags->engine},
        {"saveEngine", "FILE", "where to write an engine file", cli_take_text, (void *)&t->job.output_path},
        {"device", "N", "the number of a GPU, or cpu; by default the first GPU, or else the CPU", take_device,
         t->device},
        {"staticPlugins", "FILE.so", "a library with further operators; it may be given again", cli_take_plugin,
         &t->job.arguments},
        {"dynamicPlugins", "FILE.so", "the same", cli_take_plugin, &t->job.arguments},
        {"plugins", "FILE.so", "the same", cli_take_plugin, &t->job.arguments},
        {"fp16", nullptr, "the precision fp16", nullptr, &flags->fp16},
        {"best", nullptr, "the same", nullptr, &flags->best},
        {"noTF32", nullptr, "the precision exact", nullptr, &flags->no_tf32},
        {"minShapes", "SPEC", "the least shapes, such as a:1x3,'b:0':2", specs_take_shapes, &t->specs[MIN_SHAPES]},
        {"optShapes", "SPEC", "the shapes to tune for, such as a:1x3,'b:0':2", specs_take_shapes,
         &t->specs[OPT_SHAPES]},
        {"maxShapes", "SPEC", "the greatest shapes, such as a:1x3,'b:0':2", specs_take_shapes, &t->specs[MAX_SHAPES]},
        {"shapes", "SPEC", "the shapes to run, such as a:1x3,'b:0':2", specs_take_shapes, &t->specs[RUN_SHAPES]},
        {"loadInputs", "SPEC", "files of raw elements, such as a:a.bin,'b:0':b.bin", specs_take_files,
         &t->specs[INPUT_FILES]},
        {"warmUp", "N", "milliseconds of runs before the timed ones; 200 by default", cli_take_amount,
         &t->timing.warm_up_ms},
        {"duration", "N", "the least seconds of timed runs, 0 or more; 3 by default", cli_take_amount, &flags->seconds},
        {"iterations", "N", "the least number of timed runs, up to 10000000; 10 by default", take_iterations,
         &t->timing.least_runs},
        {"includeDataTransfers", nullptr, "copy the inputs and outputs in each run", nullptr, &flags->transfers},
        {"noCudaGraph", nullptr, "launch the kernels one by one", nullptr, &flags->no_graph},
        {"skipInference", nullptr, "only build", nullptr, &t->skip_inference},
        {"buildOnly", nullptr, "the same", nullptr, &t->skip_inference},
        {"percentile", "P,...", "up to 32 percentages for the summary; 90,95,99 by default", take_percentiles,
         &t->percentiles},
        {"exportOutput", "FILE", "write the outputs as JSON", cli_take_text, (void *)&reports[EXPORT_OUTPUT]},
        {"exportTimes", "FILE", "write each run's times as JSON", cli_take_text, (void *)&reports[EXPORT_TIMES]},
        {"exportProfile", "FILE", "write each kernel's time as JSON", cli_take_text, (void *)&reports[EXPORT_PROFILE]},
        {"dumpOutput", nullptr, "print the outputs", nullptr, &t->dump_output},
        {"dumpProfile", nullptr, "print each kernel's time", nullptr, &t->dump_profile},
        {"verbose", nullptr, "log each build", nullptr, &t->verbose},
    };
    memcpy(flags->table, table, sizeof table);
}

void trtexec_answer_help(int argc, char **argv) {
    static const CliSyntax syntax = {
        "trtexec --onnx=FILE [FLAG]...",
        "Builds and times a model with the flags of TensorRT's trtexec, and prints its summary. Its other\n"
        "flags are accepted, and each is named as having no effect."};
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") != 0 && strcmp(argv[i], "-h") != 0) continue;
        Flags flags;
        list_flags(&(Trtexec){}, &flags);
        cli_print_help(&syntax, flags.table, '=');
    }
}

static void ignore(const char *name, const char *reason) { cli_note("--%s has no effect: %s", name, reason); }

static int take_unused(const char *name) {
    char spaced[64];
    const bool possible = !strchr(name, ' ') && snprintf(spaced, sizeof spaced, " %s ", name) < (int)sizeof spaced;
    for (size_t i = 0; possible && i < sizeof IGNORED / sizeof *IGNORED; i++) {
        if (!strstr(IGNORED[i].names, spaced)) continue;
        ignore(name, IGNORED[i].reason);
        return EXIT_SUCCESS;
    }
    return cli_misuse("there is no flag --%s; see `stoker trtexec --help`", name);
}

// `value` is null if the word has no equals sign.
static int take_flag(const Flags *flags, bool *seen, const char *name, const char *value) {
    const CliOption *flag = flags->table;
    while (flag->name && strcmp(flag->name, name) != 0) flag++;
    if (!flag->name) return take_unused(name);
    if (!flag->argument && value) return cli_misuse("--%s takes no value", name);
    if (flag->argument && !value) return cli_misuse("--%s needs a value, as in --%s=%s", name, name, flag->argument);
    if (value && seen[flag - flags->table] && flag->take != cli_take_plugin)
        cli_note("--%s is given again, and only the last one counts", name);
    seen[flag - flags->table] = true;
    return cli_take_option(flag, value);
}

// A shell leaves the tilde of --onnx=~/m.onnx alone.
static char *expand_home(const char *path) {
    const char *home = strncmp(path, "~/", 2) == 0 ? getenv("HOME") : nullptr;
    char *expanded;
    return cli_need(asprintf(&expanded, "%s%s", home ? home : "", home ? path + 1 : path) < 0 ? nullptr : expanded);
}

static void choose_precision(Trtexec *t, const Flags *flags) {
    stoker_precision *precision = &t->job.arguments.model.precision;
    const char *half = flags->fp16 ? "fp16" : flags->best ? "best" : nullptr;
    if (t->from_engine) {
        if (half) ignore(half, "an engine keeps its precision");
        if (flags->no_tf32) ignore("noTF32", "an engine keeps its precision");
    } else if (half) {
        *precision = STOKER_PRECISION_FP16;
        if (flags->no_tf32) ignore("noTF32", "with fp16, the products that stay float32 use TF32");
    } else if (flags->no_tf32) {
        *precision = STOKER_PRECISION_EXACT;
    }
}

static void name_idle_flags(const Trtexec *t, const Flags *flags) {
    if (t->from_engine && flags->onnx) ignore("onnx", "the engine is loaded in its place");
    if (t->from_engine && t->specs[MIN_SHAPES].count) ignore("minShapes", "an engine keeps its ranges");
    if (t->from_engine && t->specs[MAX_SHAPES].count) ignore("maxShapes", "an engine keeps its ranges");
    static const char *const reports[JOB_REPORTS] = {"exportOutput", "exportTimes", "exportProfile"};
    for (size_t i = 0; t->skip_inference && i < JOB_REPORTS; i++)
        if (t->job.report_paths[i]) ignore(reports[i], "inference is skipped");
    if (t->skip_inference && t->dump_output) ignore("dumpOutput", "inference is skipped");
    if (t->skip_inference && t->dump_profile) ignore("dumpProfile", "inference is skipped");
}

static bool is_stoker_engine(const char *path) {
    static const char magic[] = "\x89STOKER";
    char start[sizeof magic] = {};
    FILE *file = fopen(path, "rbe");
    const bool read = file && fread(start, sizeof magic - 1, 1, file);
    if (file) (void)fclose(file);
    return read && strcmp(start, magic) == 0;
}

static bool is_stoker_plugin(const char *path) {
    char *whole = realpath(path, nullptr);
    void *library = whole ? dlopen(whole, RTLD_LAZY | RTLD_LOCAL) : nullptr;
    const bool found = library && dlsym(library, "stoker_plugin_entry");
    if (library) (void)dlclose(library);
    free(whole);
    return found;
}

// Scripts name TensorRT's libraries for operators that Stoker has built in, so those must not stop an ONNX file.
static void choose_plugins(Trtexec *t) {
    CliArguments *arguments = &t->job.arguments;
    const size_t given = arguments->model.plugin_count;
    const bool plan = given && t->from_engine && !is_stoker_engine(t->model_path);
    arguments->model.plugin_count = 0;
    for (size_t i = 0; i < given; i++) {
        const char *path = arguments->plugins[i];
        const bool exists = access(path, F_OK) == 0;
        if (exists && (plan || is_stoker_plugin(path)))
            arguments->plugins[arguments->model.plugin_count++] = path;
        else
            cli_note("the plugin '%s' has no effect: %s", path,
                     exists ? "it does not load as one of Stoker's, and TensorRT's serve only plans"
                            : "there is no such file");
    }
}

static void log_all(void *, stoker_level, const char *message) { cli_note("%s", message); }

int trtexec_parse(Trtexec *t, int argc, char **argv) {
    CliArguments *arguments = &t->job.arguments;
    cli_arguments_start(arguments);
    t->timing = (Timing){&t->job, .in_parts = true, .warm_up_ms = WARM_UP_MS, .least_runs = ITERATIONS};
    t->percentiles = (Percentiles){{90, 95, 99}, 3};
    Flags flags = {.seconds = DURATION_SECONDS};
    list_flags(t, &flags);
    bool seen[MAX_FLAGS] = {};
    for (int i = 1; i < argc; i++) {
        if (strncmp(argv[i], "--", 2) != 0)
            return cli_misuse("'%s' is no flag; each is written as --name or --name=value", argv[i]);
        const char *equals = strchrnul(argv[i], '=');
        char *name = cli_need(strndup(argv[i] + 2, (size_t)(equals - argv[i]) - 2));
        const int status = take_flag(&flags, seen, name, *equals ? equals + 1 : nullptr);
        free(name);
        CLI_TRY(status);
    }
    if (!flags.onnx && !flags.engine) return cli_misuse("--onnx=FILE or --loadEngine=FILE is missing");
    if (flags.engine && t->job.output_path) return cli_misuse("--loadEngine and --saveEngine exclude each other");

    t->from_engine = flags.engine;
    t->model_path = expand_home(flags.engine ? flags.engine : flags.onnx);
    t->timing.on_gpu = !flags.transfers;
    t->timing.least_ms = 1e3 * flags.seconds;
    arguments->operands = &t->model_path;
    arguments->model.device = *t->device ? t->device : nullptr;
    if (t->verbose) arguments->model.log = log_all;
    choose_precision(t, &flags);
    choose_plugins(t);
    name_idle_flags(t, &flags);
    return flags.no_graph && setenv("STOKER_GRAPHS", "off", true) != 0 ? cli_fail("out of memory") : EXIT_SUCCESS;
}
