// A sample is a picture, or else one .npy file for each input: those at the same place in their folders, by name.
#include "calibrate.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>

#include "npy.h"
#include "pictures.h"

typedef struct {
    const char *path;
    struct dirent **files;
    int count;
} Folder;

typedef struct {
    size_t count; // of inputs
    Folder *folders;
    stoker_tensor *tensors;
    bool reported; // a failure has been printed
} Samples;

static int is_array(const struct dirent *entry) {
    return entry->d_name[0] != '.' && ending_of(entry->d_name, (const char *const[]){".npy", nullptr});
}

static int list_arrays(const stoker_model *model, const char *option, Folder *folder, stoker_tensor *tensor) {
    CLI_TRY(job_split_input(model, "calibrate", option, &tensor->name, &folder->path));
    folder->count = scandir(folder->path, &folder->files, is_array, versionsort);
    if (folder->count < 0) return cli_fail("%s: %s", folder->path, strerror(errno));
    return EXIT_SUCCESS;
}

// People save one picture or sentence without its axis of the batch.
static void add_batch_axis(const stoker_model *model, stoker_tensor *tensor) {
    size_t count;
    const stoker_port *ports = stoker_model_inputs(model, &count);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(ports[i].name, tensor->name) != 0 || ports[i].rank != tensor->rank + 1) continue;
        memmove(tensor->shape + 1, tensor->shape, (size_t)tensor->rank++ * sizeof *tensor->shape);
        tensor->shape[0] = 1;
    }
}

static stoker_status read_arrays(void *user, const stoker_model *model, size_t index, const stoker_tensor **inputs,
                                 size_t *count) {
    Samples *samples = user;
    for (size_t i = 0; i < samples->count && !samples->reported; i++) {
        stoker_tensor *tensor = &samples->tensors[i];
        char *path = path_join(samples->folders[i].path, samples->folders[i].files[index]->d_name);
        free(tensor->data);
        tensor->data = nullptr;
        samples->reported = npy_read(path, tensor) != EXIT_SUCCESS;
        free(path);
        if (!samples->reported) add_batch_axis(model, tensor);
    }
    *inputs = samples->tensors;
    *count = samples->count;
    return samples->reported ? STOKER_INVALID : STOKER_OK;
}

static void print_report(const json_t *report) {
    const json_t *tensors = json_object_get(report, "tensors"), *outputs = json_object_get(report, "outputs");
    CliTable table = {.layout = "llr"};
    cli_table_add_all(&table, (const char *const[]){"tensor", "is", "error", nullptr});
    size_t wide = 0;
    for (size_t i = 0; i < json_array_size(tensors) + json_array_size(outputs); i++) {
        const bool output = i >= json_array_size(tensors);
        const json_t *item =
            output ? json_array_get(outputs, i - json_array_size(tensors)) : json_array_get(tensors, i);
        if (!json_object_get(item, "error")) continue;
        wide += !output;
        cli_table_add(&table, "%s", cli_json_string(item, "name"));
        cli_table_add(&table, "%s", output ? "an output" : "left wide");
        cli_table_add(&table, "%.1e", cli_json_error(item, "error"));
    }
    cli_table_print(&table);
    printf("\n%zu of %zu tensors have eight bits, from %g samples; the error against float32 at the last products is "
           "%.1e\n",
           json_array_size(tensors) - wide, json_array_size(tensors), cli_json_number(report, "samples"),
           cli_json_number(report, "error"));
}

// The calibrated model takes the place of the job's.
static int calibrate(Job *job, const stoker_calibration *calibration, const bool *reported) {
    stoker_model_destroy(job->model);
    char *text;
    const stoker_status status =
        stoker_model_calibrate(job->arguments.operands[0], &job->arguments.model, calibration, &job->model, &text);
    if (status) return *reported ? EXIT_FAILURE : cli_check(status);
    json_t *report = cli_need(json_loads(text, 0, nullptr));
    print_report(report);
    json_decref(report);
    free(text);
    return EXIT_SUCCESS;
}

// A classifier gives one number a class, with or without axes of length 1 after them.
static bool looks_like_detector(const stoker_model *model) {
    size_t count;
    const stoker_port *outputs = stoker_model_outputs(model, &count);
    return count > 1 || (outputs->rank == 3 && outputs->shape[1] != 1 && outputs->shape[2] != 1);
}

static int from_pictures(const Calibration *calibration, Job *job, const Pictures *pictures) {
    stoker_options plain = job->arguments.model;
    plain.device = "cpu";
    plain.precision = STOKER_PRECISION_DEFAULT;
    stoker_vision_options options = {sizeof options, &plain};
    CLI_TRY(preparation_apply(&calibration->preparation, &options));
    for (const Picture *picture = pictures->at; picture < pictures->at + pictures->count; picture++)
        if (picture->problem) return cli_fail("%s: %s", picture->path, picture->problem);
    stoker_vision *vision;
    const bool detects = options.head || looks_like_detector(job->model);
    CLI_TRY(cli_check(
        (detects ? stoker_detector_load : stoker_classifier_load)(job->arguments.operands[0], &options, &vision)));
    const char **paths = (const char **)cli_need(calloc(pictures->count + 1, sizeof *paths));
    for (size_t i = 0; i < pictures->count; i++) paths[i] = pictures->at[i].path;
    const stoker_calibration given = {sizeof given, pictures->count, .tolerance = calibration->tolerance,
                                      .pictures = paths, .vision = vision};
    const int status = calibrate(job, &given, &(bool){false});
    free((void *)paths);
    stoker_vision_destroy(vision);
    return status;
}

static int from_folders(const Calibration *calibration, Job *job, Samples *samples) {
    const Folder *first = samples->folders;
    for (size_t i = 0; i < samples->count; i++) {
        Folder *folder = &samples->folders[i];
        CLI_TRY(list_arrays(job->model, calibration->folders.at[i], folder, &samples->tensors[i]));
        if (folder->count != first->count)
            return cli_fail("%s has %d .npy files, but %s has %d", first->path, first->count, folder->path,
                            folder->count);
    }
    if (!first->count) {
        Pictures pictures = {{pictures_append}};
        pictures_find((char *const[]){(char *)first->path}, 1, nullptr, &pictures.sink);
        const int status = from_pictures(calibration, job, &pictures);
        pictures_free(&pictures);
        return status;
    }
    const stoker_calibration given = {sizeof given, (size_t)first->count, read_arrays, samples, calibration->tolerance};
    return calibrate(job, &given, &samples->reported);
}

int calibration_load(const Calibration *calibration, Job *job) {
    stoker_options *options = &job->arguments.model;
    const stoker_precision wanted = options->precision;
    if (wanted != STOKER_PRECISION_INT8 && wanted != STOKER_PRECISION_FP8)
        return cli_misuse("--calibrate needs --precision int8 or fp8");
    options->precision = STOKER_PRECISION_DEFAULT; // until it has scales
    const int loaded = job_load(job);
    options->precision = wanted;
    CLI_TRY(loaded);
    CLI_TRY(job_describe_missing_inputs(job)); // what is missing is said before the wait

    const size_t count = calibration->folders.count;
    Samples samples = {count, cli_need(calloc(count, sizeof(Folder))), cli_need(calloc(count, sizeof(stoker_tensor)))};
    const int status = from_folders(calibration, job, &samples);
    for (size_t i = 0; i < count; i++) {
        for (int file = 0; file < samples.folders[i].count; file++) free(samples.folders[i].files[file]);
        free((void *)samples.folders[i].files);
        free((void *)samples.tensors[i].name);
        free(samples.tensors[i].data);
    }
    free(samples.folders);
    free(samples.tensors);
    return status;
}
