#include "serve/metadata.h"

#include "serve/job.h"

const char *grpc_status(Code code) {
    switch (code) {
    case CODE_OK: return "0";
    case CODE_INVALID: return "3";
    case CODE_EXPIRED: return "4";
    case CODE_NOT_FOUND: return "5";
    case CODE_FORBIDDEN: return "7";
    case CODE_TOO_LARGE:
    case CODE_BUSY: return "8";
    case CODE_UNIMPLEMENTED: return "12";
    case CODE_UNAVAILABLE: return "14";
    case CODE_NO_TOKEN: return "16";
    default: return "13";
    }
}

// It must be UTF-8, which a path or a text that was cut need not be.
void grpc_message(Buffer *message, const char *text) {
    json_t *valid = cli_json_text(text);
    buffer_text(message, "");
    for (const unsigned char *c = (const unsigned char *)json_string_value(valid); *c; c++)
        buffer_format(message, *c < ' ' || *c > '~' || *c == '%' || (*c == ' ' && !c[1]) ? "%%%02X" : "%c", *c);
    json_decref(valid);
}

double grpc_deadline_ms(const char *timeout) {
    static const char units[] = "HMSmun";
    static const double milliseconds[] = {3.6e6, 6e4, 1e3, 1, 1e-3, 1e-6};
    if (!timeout) return 0;
    char *end;
    const double count = (double)strtoull(timeout, &end, 10);
    const char *unit = *end ? strchr(units, *end) : nullptr;
    return unit ? cli_now_ms() + (count * milliseconds[unit - units]) : 0;
}

bool grpc_check_encoding(const char *encoding, Failure *failure) {
    if (!encoding || strcmp(encoding, "identity") == 0)
        return REFUSE(failure, CODE_INTERNAL, "the message is marked as compressed, but no grpc-encoding says how");
    return can_inflate(encoding, CODE_UNIMPLEMENTED, failure);
}
