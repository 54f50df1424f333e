// The orientation that a file's metadata states, from 1 to 8. Broken metadata gives 0, as if it stated none: the
// picture itself is still good.
#pragma once

#include <stddef.h>
#include <stdint.h>

// A TIFF directory, with or without the "Exif" that a JPEG puts before it.
int exif_orientation(const uint8_t *exif, size_t size);
// As in Pillow, this counts only where EXIF states none.
int xmp_orientation(const uint8_t *xmp, size_t size);
