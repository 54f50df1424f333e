// The .npy format: a magic string, a version, a header that is a Python dictionary, and the elements. An .npz file is a
// ZIP archive of such files. The host is little-endian.
#include "npy.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <zip.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, MAX_HEADER_BYTES = 16384, WRITTEN_HEADER_BYTES = 256 };

// NumPy's codes, without their byte order. It saves the bfloat16 of ml_dtypes as two plain bytes.
static const char *const codes[] = {
    [STOKER_FLOAT16] = "f2",  [STOKER_FLOAT32] = "f4", [STOKER_FLOAT64] = "f8", [STOKER_BOOL] = "b1",
    [STOKER_INT8] = "i1",     [STOKER_INT16] = "i2",   [STOKER_INT32] = "i4",   [STOKER_INT64] = "i8",
    [STOKER_UINT8] = "u1",    [STOKER_UINT16] = "u2",  [STOKER_UINT32] = "u4",  [STOKER_UINT64] = "u8",
    [STOKER_BFLOAT16] = "V2",
};

typedef struct {
    const char *path;
    FILE *file;
    bool big_endian, fortran;
} Reading;

size_t tensor_bytes(const stoker_tensor *tensor) {
    size_t bytes = stoker_type_size(tensor->type);
    for (int i = 0; i < tensor->rank; i++)
        if (__builtin_mul_overflow(bytes, tensor->shape[i], &bytes)) return SIZE_MAX;
    return bytes;
}

static int refuse(const Reading *reading, const char *why) {
    cli_note("cannot read '%s': %s", reading->path, why);
    return EXIT_FAILURE;
}

static int read_exactly(const Reading *reading, void *to, size_t bytes) {
    if (fread(to, 1, bytes, reading->file) == bytes) return EXIT_SUCCESS;
    return refuse(reading, ferror(reading->file) ? strerror(errno) : "the file ends early");
}

static const char *skip(const char *at, const char *characters) {
    while (*at && strchr(characters, *at)) at++;
    return at;
}

// Where the value of a key starts, or an empty string.
static const char *value_of(const char *header, const char *key) {
    const char *at = strstr(header, key);
    return at ? skip(at + strlen(key), "'\": ") : "";
}

static int parse_type(Reading *reading, const char *at, stoker_tensor *tensor) {
    if (*at == '[') return refuse(reading, "it holds a structured array, not numbers");
    const int length = (int)strcspn(at, "'\"");
    const int order = length && strchr("<>|=", *at);
    reading->big_endian = *at == '>';
    for (size_t type = 0; type < sizeof codes / sizeof *codes; type++) {
        if (!codes[type] || length != order + 2 || strncmp(at + order, codes[type], 2) != 0) continue;
        tensor->type = (stoker_type)type;
        return EXIT_SUCCESS;
    }
    return cli_fail("cannot read '%s': its type, '%.*s', is not supported", reading->path, length, at);
}

static int parse_shape(const Reading *reading, const char *at, stoker_tensor *tensor) {
    for (at = skip(at + 1, " "); isdigit((unsigned char)*at);) {
        if (tensor->rank == STOKER_MAX_RANK)
            return cli_fail("cannot read '%s': it has more than %d dimensions", reading->path, STOKER_MAX_RANK);
        char *end;
        tensor->shape[tensor->rank++] = strtoll(at, &end, 10);
        at = skip(end, "L, "); // Python 2 wrote 3L
    }
    return *at == ')' ? EXIT_SUCCESS : refuse(reading, "its shape is damaged");
}

static int read_header(Reading *reading, stoker_tensor *tensor) {
    unsigned char start[MAGIC_BYTES + 2] = {};
    const size_t got = fread(start, 1, sizeof start, reading->file);
    if (ferror(reading->file)) return refuse(reading, strerror(errno));
    if (!got) return refuse(reading, "the file is empty");
    if (memcmp(start, "PK", 2) == 0) return refuse(reading, "it is an .npz archive; save each input with numpy.save()");
    if (got < sizeof start || memcmp(start, magic, MAGIC_BYTES) != 0) return refuse(reading, "it is not a .npy file");
    const int version = start[MAGIC_BYTES];
    if (version < 1 || version > 3) return refuse(reading, "its .npy version is not 1, 2 or 3");

    uint32_t length = 0;
    char header[MAX_HEADER_BYTES + 1] = {};
    CLI_TRY(read_exactly(reading, &length, version == 1 ? 2 : 4));
    if (length > MAX_HEADER_BYTES) return refuse(reading, "its header is too long");
    CLI_TRY(read_exactly(reading, header, length));
    if (length && header[length - 1] == '\r')
        return refuse(reading, "its line endings were converted as if it were text; copy it again as binary");
    const char *type = value_of(header, "descr"), *order = value_of(header, "fortran_order");
    const char *shape = value_of(header, "shape");
    reading->fortran = strncmp(order, "True", 4) == 0;
    if (!*type || *shape != '(' || (!reading->fortran && strncmp(order, "False", 5) != 0))
        return refuse(reading, "its header is damaged");
    CLI_TRY(parse_type(reading, type, tensor));
    return parse_shape(reading, shape, tensor);
}

static void swap_bytes(const stoker_tensor *tensor) {
    const size_t size = stoker_type_size(tensor->type);
    for (char *element = tensor->data; element < (char *)tensor->data + tensor->bytes; element += size) {
        for (size_t i = 0; i < size / 2; i++) {
            const char byte = element[i];
            element[i] = element[size - 1 - i];
            element[size - 1 - i] = byte;
        }
    }
}

// In Fortran order the first axis changes fastest.
static void to_c_order(stoker_tensor *tensor) {
    const size_t size = stoker_type_size(tensor->type);
    char *ordered = cli_need(malloc(tensor->bytes + 1));
    for (size_t from = 0; from < tensor->bytes / size; from++) {
        size_t to = 0, rest = from;
        for (int axis = 0; axis < tensor->rank; axis++) {
            const size_t extent = (size_t)tensor->shape[axis];
            to = (to * extent) + (rest % extent);
            rest /= extent;
        }
        memcpy(ordered + (to * size), (char *)tensor->data + (from * size), size);
    }
    free(tensor->data);
    tensor->data = ordered;
}

static int read_array(Reading *reading, stoker_tensor *tensor) {
    CLI_TRY(read_header(reading, tensor));
    tensor->bytes = tensor_bytes(tensor);
    struct stat about;
    const bool sized = fstat(fileno(reading->file), &about) == 0 && S_ISREG(about.st_mode);
    if (tensor->bytes > (sized ? (size_t)about.st_size : PTRDIFF_MAX - 1))
        return refuse(reading, "the file ends early");
    tensor->data = cli_need(malloc(tensor->bytes + 1));
    CLI_TRY(read_exactly(reading, tensor->data, tensor->bytes));
    if (reading->big_endian) swap_bytes(tensor);
    if (reading->fortran) to_c_order(tensor);
    return EXIT_SUCCESS;
}

int npy_read(const char *path, stoker_tensor *tensor) {
    *tensor = (stoker_tensor){tensor->name};
    Reading reading = {path, fopen(path, "rbe")};
    if (!reading.file) return refuse(&reading, strerror(errno));
    const int status = read_array(&reading, tensor);
    (void)fclose(reading.file);
    return status;
}

// The longest header, of eight dimensions of 13 digits, takes 190 bytes.
static void write_header(const stoker_tensor *tensor, char header[static WRITTEN_HEADER_BYTES]) {
    char *at = mempcpy(header, magic, MAGIC_BYTES);
    at = mempcpy(at, (const unsigned char[]){1, 0, WRITTEN_HEADER_BYTES - MAGIC_BYTES - 4, 0}, 4);
    at += sprintf(at, "{'descr': '<%s', 'fortran_order': False, 'shape': (", codes[tensor->type]);
    for (int i = 0; i < tensor->rank; i++) at += sprintf(at, "%" PRId64 ",", tensor->shape[i]);
    at = stpcpy(at, ")}");
    memset(at, ' ', (size_t)(header + WRITTEN_HEADER_BYTES - at));
    header[WRITTEN_HEADER_BYTES - 1] = '\n';
}

// `header` must last until the archive is closed.
static bool add_array(zip_t *archive, const stoker_tensor *tensor, char *header) {
    write_header(tensor, header);
    const zip_buffer_fragment_t parts[] = {{(zip_uint8_t *)header, WRITTEN_HEADER_BYTES},
                                           {tensor->data, tensor_bytes(tensor)}};
    zip_source_t *source = cli_need(zip_source_buffer_fragment(archive, parts, parts[1].length ? 2 : 1, false));
    char *name;
    name = cli_need(asprintf(&name, "%s.npy", tensor->name) < 0 ? nullptr : name);
    // A graph may list one output twice.
    const zip_int64_t index = zip_file_add(archive, name, source, ZIP_FL_OVERWRITE);
    free(name);
    if (index < 0) zip_source_free(source);
    return index >= 0 && zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0;
}

// Whether a folder in the name would lead up or to a drive. Windows takes both slashes, and drops trailing blanks.
static bool leaves_folder(const char *name) {
    static const char slashes[] = "/\\";
    for (size_t length; name[length = strcspn(name, slashes)]; name += length + 1) {
        if (strncmp(name, "..", 2) == 0 && strspn(name, ". ") == length) return true;
        if (length == 2 && name[1] == ':') return true;
    }
    return false;
}

int npz_write(const char *path, const stoker_tensor *tensors, size_t count) {
    // Exporters start names with a slash, and NumPy finds an array only by its very name, so that one has to stay.
    for (size_t i = 0; i < count; i++)
        if (leaves_folder(tensors[i].name))
            return cli_fail("cannot write '%s': unpacking it could put the output '%s' outside its folder; rename that "
                            "output in the model",
                            path, tensors[i].name);
    // libzip writes beside the file and renames, which would replace a link itself.
    char *target = realpath(path, nullptr);
    int code, status = EXIT_SUCCESS;
    zip_t *archive = zip_open(target ? target : path, ZIP_CREATE | ZIP_TRUNCATE, &code);
    free(target);
    if (!archive) {
        zip_error_t error;
        zip_error_init_with_code(&error, code);
        status = cli_fail("cannot write '%s': %s", path, zip_error_strerror(&error));
        zip_error_fini(&error);
        return status;
    }
    char *headers = cli_need(calloc(count + 1, WRITTEN_HEADER_BYTES));
    size_t added = 0;
    while (added < count && add_array(archive, &tensors[added], headers + (added * WRITTEN_HEADER_BYTES))) added++;
    if (added < count || zip_close(archive) != 0) {
        status = cli_fail("cannot write '%s': %s", path, zip_strerror(archive));
        zip_discard(archive);
    }
    free(headers);
    return status;
}
