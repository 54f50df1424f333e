// The page's files, built in. GCC 13 has no #embed.
#include <string.h>

#include "serve/routes.h"

#define BUILD_IN(symbol, file)                                                                                         \
    extern const char symbol[];                                                                                        \
    __asm__(".pushsection .rodata\n" #symbol ": .incbin \"" STOKER_PAGE "/" file "\"\n.byte 0\n.popsection")

BUILD_IN(page_html, "index.html");
BUILD_IN(page_js, "page.js");
BUILD_IN(page_css, "page.css");

bool page_send(Exchange *exchange) {
    const char *ending = strchrnul(exchange->route->path, '.');
    const bool script = strcmp(ending, ".js") == 0;
    exchange->content_type = !*ending ? "text/html; charset=utf-8"
                             : script ? "text/javascript; charset=utf-8"
                                      : "text/css; charset=utf-8";
    buffer_text(&exchange->reply, !*ending ? page_html : script ? page_js : page_css);
    exchange->is_page = true;
    return true;
}
