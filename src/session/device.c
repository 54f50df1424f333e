// The caller's options, the device that they choose, and memory on it.
#include <stdlib.h>
#include <string.h>

#include "cpu/cpu.h"
#include "cuda/cuda_executor.h"
#include "session/internal.h"

enum { MAX_THREADS = 1024 };
// What parse_device() gives beside the number of a GPU.
enum { ANY_DEVICE = -1, CPU_DEVICE = -2 };

static Status parse_device(const char *name, int *choice) {
    static const char numbered[] = "cuda:";
    if (!name || strcmp(name, "auto") == 0) {
        *choice = ANY_DEVICE;
    } else if (strcmp(name, "cpu") == 0) {
        *choice = CPU_DEVICE;
    } else if (strcmp(name, "cuda") == 0) {
        *choice = 0;
    } else {
        const char *digits = name + (strncmp(name, numbered, strlen(numbered)) == 0 ? strlen(numbered) : strlen(name));
        const size_t length = strspn(digits, "0123456789");
        if (length == 0 || length > 4 || digits[length])
            return FAIL(STOKER_INVALID, "the device is '%s'; expected auto, cpu, cuda or cuda:N", name);
        *choice = (int)strtol(digits, nullptr, 10);
    }
    return STOKER_OK;
}

const char *stoker_precision_name(stoker_precision precision) {
    static const char *const names[] = {[STOKER_PRECISION_DEFAULT] = "default",
                                        [STOKER_PRECISION_EXACT] = "exact",
                                        [STOKER_PRECISION_FP16] = "fp16",
                                        [STOKER_PRECISION_INT8] = "int8",
                                        [STOKER_PRECISION_FP8] = "fp8"};
    return (unsigned)precision < COUNT_OF(names) ? names[precision] : nullptr;
}

Status options_read(const stoker_options *given, stoker_options *options) {
    TRY(SIZED_READ(stoker_options, options, given));
    if (!stoker_precision_name(options->precision))
        return FAIL(STOKER_INVALID, "%d is no stoker_precision", (int)options->precision);
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return FAIL(STOKER_INVALID, "threads is %d; expected 0 to %d", options->threads, MAX_THREADS);
    if ((options->dim_count && !options->dims) || (options->plugin_count && !options->plugins) ||
        !options->allocator.allocate != !options->allocator.free)
        return missing_argument("stoker_model_load");
    if (!options->executor) options->executor = "auto";
    if (strcmp(options->executor, "auto") != 0 && strcmp(options->executor, "stoker") != 0 &&
        strcmp(options->executor, "tensorrt") != 0)
        return FAIL(STOKER_INVALID, "the executor is '%s'; expected auto, stoker or tensorrt", options->executor);
    int choice;
    return parse_device(options->device, &choice);
}

static Status choose_device(Pool *pool, const stoker_options *options, Device **device, const char **why_not_gpu) {
    int choice;
    TRY(parse_device(options->device, &choice));
    if (choice != CPU_DEVICE) {
        Pool *attempt = pool_child(pool);
        const Status status = cuda_device_open(attempt, choice, options, device);
        if (status != STOKER_DEVICE || choice != ANY_DEVICE || options->context) return status;
        *why_not_gpu = pool_format(pool, "%s", stoker_last_error());
        pool_destroy(attempt);
    }
    return cpu_device_open(pool, options->threads, device);
}

Status device_open(Pool *pool, const stoker_options *options, Device **device, const char **detail) {
    *detail = nullptr;
    TRY(choose_device(pool, options, device, detail));
    (*device)->log = options->log;
    (*device)->log_user = options->log_user;
    if (!*detail) *detail = (*device)->detail ? (*device)->detail : "";
    device_log(*device, STOKER_LOG_INFO, "running on %s%s%s", (*device)->name, **detail ? ": " : "", *detail);
    return STOKER_OK;
}

static Status need_gpu(const stoker_model *model) {
    return model->device->executor->gpu ? STOKER_OK
                                        : FAIL(STOKER_INVALID, "the model runs on the CPU, so it has no GPU memory");
}

Status stoker_gpu_allocate(stoker_model *model, size_t bytes, void **pointer) {
    if (!model || !pointer) return missing_argument(__func__);
    *pointer = nullptr;
    TRY(need_gpu(model));
    return bytes ? model->device->executor->allocate(model->device, bytes, pointer) : STOKER_OK;
}

void stoker_gpu_free(stoker_model *model, void *pointer) {
    if (model && pointer && model->device->executor->gpu) model->device->executor->free(model->device, pointer);
}

Status stoker_gpu_copy(stoker_model *model, void *to, const void *from, size_t bytes) {
    if (!model || (bytes && (!to || !from))) return missing_argument(__func__);
    TRY(need_gpu(model));
    return bytes ? model->device->executor->copy(model->device, to, from, bytes) : STOKER_OK;
}
