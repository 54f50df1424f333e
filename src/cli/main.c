// The entry of the command: picks a subcommand, and makes sure that its results reached standard output.
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cli.h"

typedef struct {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
} Command;

static const Command commands[] = {
    {"inspect", "describe a model, and list what in it cannot run", inspect_command},
    {"build", "write an engine file: a model with its tuned kernels", build_command},
    {"run", "run a model on .npy files", run_command},
    {"detect", "find objects in pictures", detect_command},
    {"classify", "classify pictures", classify_command},
    {"serve", "serve a folder of models over HTTP and gRPC, as Triton does", serve_command},
    {"verify", "compare a device's results with the CPU's, and find the node that departs", verify_command},
    {"bench", "time a model", bench_command},
    {"trtexec", "build and time a model with the flags of TensorRT's trtexec", trtexec_command},
    {"cache", "list, prune or clear the cache of kernels", cache_command},
    {},
};

static void print_help(FILE *stream) {
    (void)fputs("Usage: stoker COMMAND MODEL [OPTION]...\n\nRuns ONNX models on an NVIDIA GPU or on the CPU. MODEL is "
                "an ONNX file or an engine file.\n\n"
                "Commands:\n",
                stream);
    for (const Command *command = commands; command->name; command++)
        (void)fprintf(stream, "  %-10s%s\n", command->name, command->summary);
    (void)fputs("\n`stoker COMMAND --help` lists a command's options, and `stoker --version` prints the version.\n"
                "The exit status is 0 for success, 1 if anything failed, and 2 for wrong usage.\n",
                stream);
}

static int dispatch(int argc, char **argv) {
    const char *name = argv[0];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(name, "--version") == 0) {
        printf("stoker %s\n", stoker_version());
        return EXIT_SUCCESS;
    }
    for (const Command *command = commands; command->name; command++)
        if (strcmp(name, command->name) == 0) return command->run(argc, argv);
    return cli_misuse("there is no command '%s'; see `stoker --help`", name);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    const int status = dispatch(argc - 1, argv + 1);
    cli_progress_clear();
    if (fflush(stdout) != 0) return cli_fail("cannot write to standard output: %s", strerror(errno));
    return ferror(stdout) ? cli_fail("cannot write to standard output") : status;
}
