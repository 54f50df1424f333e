// `stoker detect` and `stoker classify`: their options, and the order of their work. What can be refused is refused
// before the kernels are built.
#include "pictures.h"

#include <string.h>

#include "preparation.h"

// With any name allowed, a forgotten one would replace the picture that follows it on the command line.
static bool take_engine_path(const char *text, void *target) {
    const char *suffix = strrchr(text, '.');
    return suffix && strcmp(suffix, ".stoker") == 0 && cli_take_text(text, target);
}

typedef struct {
    bool detects;
    stoker_vision_options vision;
    Preparation preparation;
    Choice decoder;
    Limits limits;
    const char *draw_folder, *engine_path;
} Request;

static Request default_request(bool detects) {
    return (Request){.detects = detects,
                     .vision = {sizeof(stoker_vision_options)},
                     .preparation = preparation_default(),
                     .decoder = {{"libjpeg", "nvjpeg", "stoker"}},
                     .limits = DEFAULT_LIMITS};
}

// clang-format off
#define PICTURE_OPTIONS(request)                                                                                       \
    LABELS_OPTION((request).vision.labels),                                                                            \
    PREPARATION_OPTIONS((request).preparation),                                                                        \
    {"save", "FILE.stoker", "also write an engine file with the kernels for these options",                            \
     take_engine_path, &(request).engine_path},                                                                        \
    {"decoder", "NAME", "stoker, libjpeg or nvjpeg (default: stoker on a GPU)", take_choice, &(request).decoder}
// clang-format on

static int load(const Request *request, const CliArguments *arguments, size_t place, stoker_vision **vision) {
    stoker_options model = arguments->model;
    if (place) model.device = arguments->devices[place];
    stoker_vision_options options = request->vision;
    options.model = &model;
    options.decoder = (stoker_decoder)request->decoder.value;
    const char *path = arguments->operands[0];
    CLI_TRY(cli_check((request->detects ? stoker_detector_load : stoker_classifier_load)(path, &options, vision)));
    const char *detail;
    const char *device = stoker_model_device(stoker_vision_model(*vision), &detail);
    cli_note_device(arguments, device, detail);
    if (request->engine_path && !place)
        CLI_TRY(cli_check(stoker_model_save(stoker_vision_model(*vision), request->engine_path)));
    if (!request->detects) return EXIT_SUCCESS;
    const Limits *limits = &request->limits;
    return cli_check(stoker_detector_set_limits(*vision, limits->score, limits->iou, (size_t)limits->most));
}

static int run_request(int argc, char **argv, const CliSyntax *syntax, Request *request) {
    CliArguments arguments;
    cli_parse(argc, argv, syntax, &arguments);
    CLI_TRY(preparation_apply(&request->preparation, &request->vision));
    if (request->draw_folder && !*request->draw_folder) return cli_misuse("--draw needs the name of a folder");

    Pictures pictures = {};
    PictureJob job = {.vision_count = arguments.device_count ? arguments.device_count : 1,
                      .detects = request->detects,
                      .threads = arguments.model.threads,
                      .paths = arguments.operands + 1,
                      .path_count = arguments.operand_count - 1,
                      .listed = request->draw_folder ? &pictures : nullptr};
    int status = EXIT_SUCCESS;
    if (job.listed) status = pictures_place_drawings(job.paths, job.path_count, request->draw_folder, &pictures);
    for (size_t i = 0; i < job.vision_count && status == EXIT_SUCCESS; i++)
        status = load(request, &arguments, i, &job.visions[i]);
    if (status == EXIT_SUCCESS) status = pictures_run(&job);
    for (size_t i = 0; i < job.vision_count; i++) stoker_vision_destroy(job.visions[i]);
    pictures_free(&pictures);
    return status;
}

int detect_command(int argc, char **argv) {
    Request request = default_request(true);
    const CliOption options[] = {
        HEAD_OPTION(request.preparation),
        LIMIT_OPTIONS(request.limits),
        {"draw", "DIR", "write the pictures with labelled boxes into this folder", cli_take_text, &request.draw_folder},
        PICTURE_OPTIONS(request),
        {},
    };
    const CliSyntax syntax = {
        "detect MODEL PATH... [OPTION]...",
        "Finds objects in JPEG, PNG and WebP files. A PATH is a file, a folder to search, or - for a list of paths\n"
        "on standard input. It prints a table on a terminal, and otherwise a JSON line a picture. By default\n"
        "pictures are prepared as the head's family was trained.",
        options,
        2,
        INT32_MAX,
        true,
        true};
    return run_request(argc, argv, &syntax, &request);
}

int classify_command(int argc, char **argv) {
    Request request = default_request(false);
    const CliOption options[] = {
        TOP_OPTION(request.vision.top),
        PICTURE_OPTIONS(request),
        {},
    };
    const CliSyntax syntax = {
        "classify MODEL PATH... [OPTION]...",
        "Classifies JPEG, PNG and WebP files. A PATH is a file, a folder to search, or - for a list of paths on\n"
        "standard input. It prints a table on a terminal, and otherwise a JSON line a picture. By default\n"
        "pictures are prepared as torchvision does for ImageNet.",
        options,
        2,
        INT32_MAX,
        true,
        true};
    return run_request(argc, argv, &syntax, &request);
}
