#include "image/orientation.h"

#include <string.h>

enum { TIFF_MAGIC = 42, ENTRY_BYTES = 12, TAG_ORIENTATION = 0x112, TYPE_SHORT = 3, TYPE_LONG = 4 };

typedef struct {
    const uint8_t *at;
    size_t size;
    bool big_endian;
} Tiff;

// 0 past the end.
static size_t number_at(const Tiff *tiff, size_t offset, size_t bytes) {
    if (offset > tiff->size || bytes > tiff->size - offset) return 0;
    size_t number = 0;
    for (size_t i = 0; i < bytes; i++) number = number << 8 | tiff->at[offset + (tiff->big_endian ? i : bytes - 1 - i)];
    return number;
}

int exif_orientation(const uint8_t *exif, size_t size) {
    static const char signature[] = "Exif\0";
    const size_t start = size >= sizeof signature && !memcmp(exif, signature, sizeof signature) ? sizeof signature : 0;
    if (size == start) return 0;
    const Tiff tiff = {exif + start, size - start, exif[start] == 'M'};
    if (number_at(&tiff, 2, 2) != TIFF_MAGIC) return 0;
    const size_t directory = number_at(&tiff, 4, 4), entries = number_at(&tiff, directory, 2);
    for (size_t i = 0, entry = directory + 2; i < entries && entry < tiff.size; i++, entry += ENTRY_BYTES) {
        const size_t type = number_at(&tiff, entry + 2, 2);
        if (number_at(&tiff, entry, 2) != TAG_ORIENTATION || (type != TYPE_SHORT && type != TYPE_LONG)) continue;
        const size_t orientation = number_at(&tiff, entry + 8, type == TYPE_SHORT ? 2 : 4);
        return orientation <= 8 ? (int)orientation : 0;
    }
    return 0;
}

int xmp_orientation(const uint8_t *xmp, size_t size) {
    static const char *const forms[] = {"tiff:Orientation=\"", "tiff:Orientation>"}; // an attribute, or an element
    for (int i = 0; i < 2; i++) {
        const size_t length = strlen(forms[i]);
        const uint8_t *found = size ? memmem(xmp, size - 1, forms[i], length) : nullptr;
        if (found && found[length] >= '1' && found[length] <= '8') return found[length] - '0';
    }
    return 0;
}
