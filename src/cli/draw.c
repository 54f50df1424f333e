// Paints labelled boxes on a picture. Lines and text grow with the picture, and everything is clipped to it.
#include <math.h>
#include <stdio.h>
#include <string.h>

#define STB_TRUETYPE_IMPLEMENTATION
#define STBTT_STATIC
#include <stb_truetype.h>

#include "pictures.h"

// DejaVu Sans, built in so that the command needs no font at run time. GCC 13 has no #embed.
extern const unsigned char label_font[];
__asm__(".pushsection .rodata\nlabel_font: .incbin \"" STOKER_FONT "\"\n.popsection");

enum { MIN_TEXT_HEIGHT = 14, MAX_TEXT_HEIGHT = 400, MAX_LABEL_CHARACTERS = 48 };

typedef struct {
    uint8_t channel[3];
} Colour;

typedef struct {
    int left, top, right, bottom; // the last two lie outside
} Area;

typedef struct {
    const stoker_image *image;
    stbtt_fontinfo font;
    int text_height, line_width;
    float text_scale;
} Painter;

static int clamp(int value, int least, int most) { return value < least ? least : value > most ? most : value; }

// Hues a golden angle apart, so that neighbouring classes differ most. All are light enough for black text.
static Colour colour_of(int class_index) {
    Colour colour;
    for (int i = 0; i < 3; i++) {
        const double wave = cos((class_index * M_PI * (3 - sqrt(5))) + (2 * M_PI * (i - 1) / 3));
        colour.channel[i] = (uint8_t)clamp((int)(190 + (130 * wave)), 70, UINT8_MAX);
    }
    return colour;
}

// `coverage` has a byte of opacity for each pixel of the area, or is null for a solid colour.
static void paint(const stoker_image *image, Area area, Colour colour, const uint8_t *coverage) {
    const size_t width = (size_t)(area.right - area.left);
    for (int y = clamp(area.top, 0, image->height); y < clamp(area.bottom, 0, image->height); y++) {
        for (int x = clamp(area.left, 0, image->width); x < clamp(area.right, 0, image->width); x++) {
            const int opacity = coverage ? coverage[((size_t)(y - area.top) * width) + (size_t)(x - area.left)] : 255;
            uint8_t *pixel = image->pixels + (3 * (((size_t)y * (size_t)image->width) + (size_t)x));
            for (int i = 0; i < 3; i++)
                pixel[i] = (uint8_t)(((colour.channel[i] * opacity) + (pixel[i] * (255 - opacity))) / 255);
        }
    }
}

static Area area_of(const stoker_finding *finding) {
    const float *box = finding->box;
    return (Area){(int)floorf(box[0]), (int)floorf(box[1]), (int)ceilf(box[2]), (int)ceilf(box[3])};
}

static void paint_frame(const Painter *painter, const stoker_finding *finding) {
    const Area box = area_of(finding);
    const int line = painter->line_width;
    const Area sides[] = {{box.left, box.top, box.right, box.top + line},
                          {box.left, box.bottom - line, box.right, box.bottom},
                          {box.left, box.top, box.left + line, box.bottom},
                          {box.right - line, box.top, box.right, box.bottom}};
    for (int i = 0; i < 4; i++) paint(painter->image, sides[i], colour_of(finding->class_index), nullptr);
}

// Appends the characters of valid UTF-8 until there are `most`, and gives the new count.
static int append_characters(int *characters, int count, int most, const char *text) {
    for (const unsigned char *byte = (const unsigned char *)text; *byte && count < most; count++) {
        const int following = (*byte >= 0xC0) + (*byte >= 0xE0) + (*byte >= 0xF0);
        characters[count] = *byte++ & (0x7F >> following);
        for (int i = 0; i < following; i++) characters[count] = (characters[count] << 6) | (*byte++ & 0x3F);
    }
    return count;
}

static int advance_of(const Painter *painter, int character) {
    int advance;
    stbtt_GetCodepointHMetrics(&painter->font, character, &advance, nullptr);
    return (int)lroundf((float)advance * painter->text_scale);
}

static void paint_character(const Painter *painter, int character, int x, int baseline) {
    int width = 0, height = 0, left = 0, top = 0;
    uint8_t *coverage = stbtt_GetCodepointBitmap(&painter->font, painter->text_scale, painter->text_scale, character,
                                                 &width, &height, &left, &top);
    const Area area = {x + left, baseline + top, x + left + width, baseline + top + height};
    if (coverage) paint(painter->image, area, (Colour){}, coverage);
    stbtt_FreeBitmap(coverage, nullptr);
}

// The tag sits on top of its box, or inside it where there is no room above.
static void paint_tag(const Painter *painter, const stoker_finding *finding) {
    char number[24], score[16];
    (void)snprintf(number, sizeof number, "class %d", finding->class_index);
    (void)snprintf(score, sizeof score, " %.2f", finding->score);
    int characters[MAX_LABEL_CHARACTERS + sizeof score];
    int count = append_characters(characters, 0, MAX_LABEL_CHARACTERS, finding->label ? finding->label : number);
    count = append_characters(characters, count, count + (int)sizeof score, score);

    const int margin = painter->line_width, height = painter->text_height + margin;
    int width = 2 * margin;
    for (int i = 0; i < count; i++) width += advance_of(painter, characters[i]);
    const Area box = area_of(finding);
    int x = clamp(box.left, 0, clamp(painter->image->width - width, 0, INT32_MAX));
    const int top = box.top >= height ? box.top - height : box.top;
    paint(painter->image, (Area){x, top, x + width, top + height}, colour_of(finding->class_index), nullptr);

    int ascent;
    stbtt_GetFontVMetrics(&painter->font, &ascent, nullptr, nullptr);
    const int baseline = top + (margin / 2) + (int)lroundf((float)ascent * painter->text_scale);
    for (int i = 0; i < count; x += advance_of(painter, characters[i++]))
        paint_character(painter, characters[i], x + margin, baseline);
}

void draw_findings(const stoker_image *image, const stoker_finding *findings, size_t count) {
    Painter painter = {image};
    (void)stbtt_InitFont(&painter.font, label_font, 0);
    painter.text_height = clamp((image->width + image->height) / 64, MIN_TEXT_HEIGHT, MAX_TEXT_HEIGHT);
    painter.line_width = painter.text_height / 7;
    painter.text_scale = stbtt_ScaleForPixelHeight(&painter.font, (float)painter.text_height);
    // The best come last, so that nothing covers them, and no frame crosses a tag.
    for (size_t i = count; i-- > 0;) paint_frame(&painter, &findings[i]);
    for (size_t i = count; i-- > 0;) paint_tag(&painter, &findings[i]);
}
