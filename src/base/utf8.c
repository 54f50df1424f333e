#include "base/utf8.h"

bool is_utf8_text(const char *bytes, size_t length) {
    static const unsigned least[] = {1, 0x80, 0x800, 0x10000};
    for (const unsigned char *at = (const unsigned char *)bytes, *end = at + length; at < end;) {
        const unsigned first = *at++;
        const int more = (first >= 0xC0) + (first >= 0xE0) + (first >= 0xF0);
        if (first >> 6 == 2 || first >= 0xF8 || more > end - at) return false;
        unsigned code = more ? first & (0x3FU >> more) : first;
        for (int i = 0; i < more; i++, at++) {
            if (*at >> 6 != 2) return false;
            code = code << 6 | (*at & 0x3FU);
        }
        if (code < least[more] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) return false;
    }
    return true;
}
