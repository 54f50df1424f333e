// A stand-in NVRTC. It has the real one compile each source, so that what a GPU's compiler refuses fails here too, and
// then has the host's C++ compiler make the image that the stand-in driver runs.
#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <nvrtc.h>
#pragma GCC visibility pop

#include "emulator.h"
#include "image.h"

typedef struct {
    char *at; // followed by a terminator
    size_t count;
} Bytes;

struct _nvrtcProgram {
    char folder[sizeof P_tmpdir "/stoker-nvrtc-XXXXXX"]; // holds the source, the headers and what the compiler writes
    int files;                                           // that folder, open
    nvrtcProgram real;
    Image image;
    Bytes log, object, source;
};

static void *real_library; // null if STOKER_EMULATE_NVRTC is 0

#define REAL(call) ((typeof(call) *)dlsym(real_library, #call))

static void open_real_library(void) {
    const char *wanted = getenv("STOKER_EMULATE_NVRTC");
    if (wanted && *wanted == '0') return;
    // The real library opens its built-ins by name, and its folder need not be on the loader's path.
    if (dlopen(REAL_NVRTC_BUILTINS, RTLD_NOW)) real_library = dlopen(REAL_NVRTC, RTLD_NOW);
    if (real_library) return;
    dprintf(2, "emulator: %s\n", dlerror());
    abort();
}

static bool write_text(int folder, const char *name, const char *text) {
    char path[PATH_MAX];
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/'))
        if (snprintf(path, sizeof path, "%.*s", (int)(slash - name), name) > 0) mkdirat(folder, path, S_IRWXU);
    const int file = openat(folder, name, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0) return false;
    const bool written = write(file, text, strlen(text)) == (ssize_t)strlen(text);
    close(file);
    return written;
}

static bool read_file(int folder, const char *name, Bytes *bytes) {
    const int file = openat(folder, name, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    struct stat status;
    if (fstat(file, &status) == 0) *bytes = (Bytes){calloc((size_t)status.st_size + 1, 1), (size_t)status.st_size};
    const bool complete = bytes->at && read(file, bytes->at, bytes->count) == (ssize_t)bytes->count;
    close(file);
    return complete;
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) { return remove(path); }

nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = 13;
    *minor = 0;
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
    return result == NVRTC_ERROR_COMPILATION ? "a kernel does not compile" : "the stand-in NVRTC failed";
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *handle) {
    nvrtcProgram program = *handle;
    if (!program) return NVRTC_ERROR_INVALID_PROGRAM;
    if (program->real) REAL(nvrtcDestroyProgram)(&program->real);
    if (program->files >= 0) close(program->files);
    nftw(program->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(program->log.at);
    free(program->object.at);
    free(program->source.at);
    free(program);
    *handle = nullptr;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *handle, const char *source, const char *name, int header_count,
                               const char *const *headers, const char *const *header_names) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_real_library);
    nvrtcProgram program = mishap_in(__func__) ? nullptr : malloc(sizeof *program);
    if (!program) return NVRTC_ERROR_OUT_OF_MEMORY;
    *program = (struct _nvrtcProgram){.folder = P_tmpdir "/stoker-nvrtc-XXXXXX", .files = -1};
    *handle = program;

    if (mkdtemp(program->folder)) program->files = open(program->folder, O_DIRECTORY | O_CLOEXEC);
    bool made = program->files >= 0 && write_text(program->files, "kernel.cu", source) &&
                read_file(program->files, "kernel.cu", &program->source);
    for (int i = 0; made && i < header_count; i++) {
        char ours[PATH_MAX];
        const bool replaced =
            strstr(header_names[i], "cuda/kernels/ptx") &&
            snprintf(ours, sizeof ours, "#include \"%s%s\"\n", DEVICE_HEADERS, strrchr(header_names[i], '/')) > 0;
        made = write_text(program->files, header_names[i], replaced ? ours : headers[i]);
    }
    if (made && real_library)
        made = REAL(nvrtcCreateProgram)(&program->real, source, name, header_count, headers, header_names) == 0;
    if (made) return NVRTC_SUCCESS;
    nvrtcDestroyProgram(handle);
    return NVRTC_ERROR_PROGRAM_CREATION_FAILURE;
}

// Leaves kernel.so and the compiler's messages, in "log", in the program's folder.
static bool run_host_compiler(nvrtcProgram program) {
    char architecture[32];
    (void)snprintf(architecture, sizeof architecture, "-D__CUDA_ARCH__=%d0", (int)program->image.architecture);
    // clang-format off
    char *const arguments[] = {
        HOST_COMPILER, "-std=c++20", "-O1", "-march=x86-64-v3", "-w", "-pipe", "-fPIC", "-shared", "-nostdinc",
        "-nostdlib", "-fno-exceptions", "-fno-rtti", "-fno-gnu-unique", "-fno-strict-aliasing", "-fno-math-errno",
        "-fno-semantic-interposition", "-fsanitize=alignment", "-fsanitize-trap=alignment",
        "-ftrivial-auto-var-init=pattern", architecture, "-I.", "-xc++", (DEVICE_HEADERS "/module.cuh"), "-xnone",
        STAND_IN_DRIVER, "-lm", "-lgcc", "-o", "kernel.so", nullptr};
    // clang-format on

    // The compiler needs only PATH, and must not inherit a preloaded sanitizer.
    char *environment[] = {nullptr, nullptr};
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "PATH=", strlen("PATH=")) == 0) environment[0] = *entry;

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, program->folder);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "log", O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
    pid_t child = 0;
    int status = 1;
    if (posix_spawn(&child, arguments[0], &actions, nullptr, arguments, environment) == 0) waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    return status == 0;
}

// The assembler only remarks that it has serialised wgmma or ignored setmaxnreg, with codes from C7500 on.
static bool assembler_objects(nvrtcProgram real) {
    size_t bytes = 0;
    char *log = REAL(nvrtcGetProgramLogSize)(real, &bytes) == NVRTC_SUCCESS ? malloc(bytes) : nullptr;
    const bool objects = log && REAL(nvrtcGetProgramLog)(real, log) == NVRTC_SUCCESS && strstr(log, "(C75");
    free(log);
    return objects;
}

// The cubin is never run, so it is optimised lightly, unless what the assembler makes of wgmma is to be judged.
static nvrtcResult compile_really(nvrtcProgram program, int count, const char *const *options) {
    const char *all[count + 1];
    memcpy(all, options, (size_t)count * sizeof *all);
    if (!strstr(program->source.at, "kernels/pipeline.cuh")) all[count++] = "-Ofc=mid";
    return REAL(nvrtcCompileProgram)(program->real, count, all);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int option_count, const char *const *options) {
    if (mishap_in(__func__)) return NVRTC_ERROR_OUT_OF_MEMORY;
    if (program->real) {
        const nvrtcResult result = compile_really(program, option_count, options);
        if (result != NVRTC_SUCCESS) return result;
        if (assembler_objects(program->real)) return NVRTC_ERROR_COMPILATION;
        REAL(nvrtcDestroyProgram)(&program->real);
        program->real = nullptr;
    }
    program->image.magic = IMAGE_MAGIC;
    for (int i = 0; i < option_count; i++) {
        const char *target = strstr(options[i], "=sm_");
        if (target) program->image.architecture = strtol(target + strlen("=sm_"), nullptr, 10);
    }
    const bool compiled = run_host_compiler(program) && read_file(program->files, "kernel.so", &program->object);
    read_file(program->files, "log", &program->log);
    program->image.object_bytes = program->object.count;
    return compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *bytes) {
    if (program->real) return REAL(nvrtcGetProgramLogSize)(program->real, bytes);
    *bytes = program->log.count + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) {
    if (program->real) return REAL(nvrtcGetProgramLog)(program->real, log);
    memcpy(log, program->log.at ? program->log.at : "", program->log.count + 1);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *bytes) {
    *bytes = sizeof program->image + program->object.count + program->source.count + 1;
    return program->object.at ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_PROGRAM;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) {
    if (mishap_in(__func__)) return NVRTC_ERROR_OUT_OF_MEMORY;
    if (!program->object.at) return NVRTC_ERROR_INVALID_PROGRAM;
    cubin = mempcpy(cubin, &program->image, sizeof program->image);
    cubin = mempcpy(cubin, program->object.at, program->object.count);
    memcpy(cubin, program->source.at, program->source.count + 1);
    return NVRTC_SUCCESS;
}
