#include "preparation.h"

#include <math.h>
#include <string.h>

bool take_choice(const char *text, void *target) {
    Choice *choice = target;
    for (int i = 0; choice->words[i]; i++) {
        choice->value = i + 1;
        if (strcasecmp(text, choice->words[i]) == 0) return true;
    }
    return false;
}

// A number, or a quotient such as 1/255. Not finite if there is none.
static float read_number(const char **cursor) {
    char *end;
    double number = strtod(*cursor, &end);
    if (end == *cursor) return NAN;
    if (*end == '/') number /= strtod(end + 1, &end);
    *cursor = end + strspn(end, " ");
    return (float)number;
}

// Three numbers between commas, or one for all three.
bool take_triple(const char *text, void *target) {
    Triple *triple = target;
    int count = 0;
    for (bool more = true; more; text += more) {
        triple->values[count] = read_number(&text);
        if (!isfinite(triple->values[count++])) return false;
        more = count < 3 && *text == ',';
    }
    if (count == 1) triple->values[1] = triple->values[2] = triple->values[0];
    triple->given = true;
    return count != 2 && !*text;
}

bool take_crop(const char *text, void *target) {
    const float crop = read_number(&text);
    // Through a float, 0.8 would be a little more, and 224 / 0.8 would truncate to 279.
    *(double *)target = round(crop * 1e6) / 1e6;
    return !*text && crop >= 0.01F && crop <= 1;
}

Preparation preparation_default(void) {
    return (Preparation){.head = {{"yolov5", "yolov8", "yolox", "end2end"}},
                         .fit = {{"letterbox", "corner", "stretch", "crop"}},
                         .resize = {{"opencv", "pillow", "pillow-bicubic", "opencv-bicubic"}},
                         .channels = {{"rgb", "bgr"}}};
}

int preparation_apply(const Preparation *preparation, stoker_vision_options *options) {
    if (preparation->crop > 0 && preparation->fit.value && preparation->fit.value != STOKER_FIT_CROP)
        return cli_misuse("--crop goes with --fit crop alone");
    options->head = (stoker_head)preparation->head.value;
    options->fit = (stoker_fit)preparation->fit.value;
    options->crop = preparation->crop;
    options->resize = (stoker_resize)preparation->resize.value;
    options->channels = (stoker_channels)preparation->channels.value;
    options->mean = preparation->mean.given ? preparation->mean.values : nullptr;
    options->scale = preparation->scale.given ? preparation->scale.values : nullptr;
    return EXIT_SUCCESS;
}
