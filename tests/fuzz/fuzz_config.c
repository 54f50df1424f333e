// The server's reader of config.pbtxt.
#include "fuzz.h"
#include "serve/config.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const Server server = server_default(nullptr);
    static Config config;
    Failure failure = {};
    const bool read = config_parse(&server, (Bytes){data, size}, "folder", &config, &failure);
    assert(read == !failure.code && read == !*failure.text);
    config_free(&config);
    assert(!buffers_held());
    return 0;
}
