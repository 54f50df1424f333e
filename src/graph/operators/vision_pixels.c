// From a decoded picture to a model's input. The arithmetic is the integer arithmetic of libjpeg's smooth upsampling
// and colour conversion, and of OpenCV's or Pillow's resize, so the model sees the pixels that it was trained on.
//
// A pixel travels between steps as one int32, so its three channels share their addresses and their chroma.
#include "graph/operators/rules.h"
#include "graph/operators/vision.h"
#include "ops/resize.h"

enum { MAX_LINES = 1 << 20, PADDING_GREY = 114 };

int64_t sampling_start(const SamplingShape *shape, SamplingTable table, int tap, TapField field) {
    const int64_t positions[] = {shape->size[0], shape->size[1], shape->lines, 0};
    const int64_t fields = shape->planar ? TAP_FIELDS : TAP_NEAR;
    int64_t start = SAMPLING_HEADER;
    for (SamplingTable earlier = 0; earlier < table; earlier++)
        start += (earlier == TABLE_LINES ? 1 : shape->taps) * fields * positions[earlier];
    return start + (((tap * fields) + field) * positions[table]);
}

void sampling_describe(Graph *graph, Node *node, const SamplingShape *shape) {
    node_set_integers(graph, node, "width", 1, &(int64_t){shape->size[0]});
    node_set_integers(graph, node, "height", 1, &(int64_t){shape->size[1]});
    node_set_integers(graph, node, "taps", 1, &(int64_t){shape->taps});
    node_set_integers(graph, node, "lines", 1, &(int64_t){shape->lines});
    node_set_integers(graph, node, "planar", 1, &(int64_t){shape->planar});
}

static Status read_bounded(const Node *node, const char *name, int least, int most, int *value) {
    const int64_t given = node_integer(node, name, 0);
    if (given < least || given > most) return FAIL(STOKER_INVALID, "'%s' must be from %d to %d", name, least, most);
    *value = (int)given;
    return STOKER_OK;
}

static Status read_sampling_shape(const Node *node, SamplingShape *shape) {
    shape->planar = node_integer(node, "planar", 0) != 0;
    TRY(read_bounded(node, "width", 1, MAX_CANVAS_SIDE, &shape->size[0]));
    TRY(read_bounded(node, "height", 1, MAX_CANVAS_SIDE, &shape->size[1]));
    TRY(read_bounded(node, "taps", 1, MAX_TAPS, &shape->taps));
    return read_bounded(node, "lines", 0, MAX_LINES, &shape->lines);
}

Status sample_picture_shape(Graph *graph, Node *node) {
    SamplingShape shape;
    TRY(read_sampling_shape(node, &shape));
    TRY(vision_expect(graph, node->inputs.at[0], 1U << STOKER_UINT8, 1, (int64_t[]){-1}));
    const int64_t length = sampling_start(&shape, TABLE_COUNT, 0, 0);
    TRY(vision_expect(graph, node->inputs.at[1], 1U << STOKER_INT32, 1, &length));
    value_set_shape(graph, node->outputs.at[0], STOKER_INT32, 2, (int64_t[]){shape.size[1], shape.size[0]});
    return STOKER_OK;
}

typedef struct {
    Ex channel[3];
} Pixel;

static Ex pack(Pixel pixel) {
    return ex_add(pixel.channel[0], ex_add(ex_times(pixel.channel[1], 1 << 8), ex_times(pixel.channel[2], 1 << 16)));
}

static Pixel unpack(Ex packed) {
    Pixel pixel;
    for (int i = 0; i < 3; i++) pixel.channel[i] = ex_modulo_by(ex_divide_by(packed, 1 << (8 * i)), 256);
    return pixel;
}

static Ex shift_rounded(Ex value, int bits) { return ex_divide_by(ex_plus(value, 1 << (bits - 1)), 1 << bits); }

typedef struct {
    Lowering *lowering;
    SamplingShape shape;
    Buffer *picture, *sampling;
} Sampler;

// One tap at one position of a table.
typedef struct {
    SamplingTable table;
    int tap;
    Ex position;
} Tap;

static Ex header(const Sampler *sampler, int field) {
    return lower_read(sampler->lowering, sampler->sampling, (Ex[]){ex_integer(sampler->lowering->exprs, field)});
}

static Ex tap_field(const Sampler *sampler, Tap tap, TapField field) {
    const int64_t start = sampling_start(&sampler->shape, tap.table, tap.tap, field);
    return lower_read(sampler->lowering, sampler->sampling, (Ex[]){ex_plus(tap.position, start)});
}

static Ex byte_at(const Sampler *sampler, Ex address) {
    return lower_read(sampler->lowering, sampler->picture, &address);
}

// The nearer sample counts three times along each axis. Along an axis at full resolution, both are the same sample.
static Ex chroma_at(const Sampler *sampler, int plane, Tap x, Tap y) {
    const Ex start = header(sampler, SAMPLING_CHROMA_START + plane);
    Ex sum = ex_clamp(ex_add(tap_field(sampler, x, TAP_BIAS), tap_field(sampler, y, TAP_BIAS)), 0, 8);
    for (TapField along_y = TAP_NEAR; along_y <= TAP_FAR; along_y++) {
        for (TapField along_x = TAP_NEAR; along_x <= TAP_FAR; along_x++) {
            const Ex address = ex_add(start, ex_add(tap_field(sampler, x, along_x), tap_field(sampler, y, along_y)));
            const int weight = (along_x == TAP_NEAR ? 3 : 1) * (along_y == TAP_NEAR ? 3 : 1);
            sum = ex_add(sum, ex_times(byte_at(sampler, address), weight));
        }
    }
    return ex_divide_by(sum, 16);
}

static Pixel ycbcr_to_rgb(Pixel coded) {
    // JFIF's matrix, in 16 fraction bits.
    static const int factors[3][2] = {{0, 91881}, {-22554, -46802}, {116130, 0}};
    const Ex cb = ex_plus(coded.channel[1], -128), cr = ex_plus(coded.channel[2], -128);
    Pixel rgb;
    for (int i = 0; i < 3; i++) {
        const Ex difference = ex_add(ex_times(cb, factors[i][0]), ex_times(cr, factors[i][1]));
        rgb.channel[i] = ex_clamp(ex_add(coded.channel[0], shift_rounded(difference, 16)), 0, UINT8_MAX);
    }
    return rgb;
}

static Pixel pixel_at(const Sampler *sampler, Tap x, Tap y) {
    const Ex address = ex_add(tap_field(sampler, x, TAP_OFFSET), tap_field(sampler, y, TAP_OFFSET));
    Pixel pixel = {{byte_at(sampler, address)}};
    for (int i = 1; i < 3; i++)
        pixel.channel[i] =
            sampler->shape.planar ? chroma_at(sampler, i - 1, x, y) : byte_at(sampler, ex_plus(address, i));
    if (!sampler->shape.planar) return pixel;
    const Pixel converted = ycbcr_to_rgb(pixel);
    const Ex is_rgb = ex_equal(header(sampler, SAMPLING_YCBCR), ex_like(address, 0));
    for (int i = 0; i < 3; i++) pixel.channel[i] = ex_select(is_rgb, pixel.channel[i], converted.channel[i]);
    return pixel;
}

// The clamp changes no weight. It tells the generators how narrow the arithmetic is.
static Ex weight_of(const Sampler *sampler, Tap tap) {
    const Ex weight = tap_field(sampler, tap, TAP_WEIGHT);
    return sampler->shape.lines ? weight : ex_clamp(weight, 0, 1 << OPENCV_WEIGHT_BITS);
}

static Pixel black(const Sampler *sampler) { return unpack(ex_integer(sampler->lowering->exprs, 0)); }

static Pixel add_weighted(Pixel sum, Ex weight, Pixel pixel) {
    for (int i = 0; i < 3; i++) sum.channel[i] = ex_add(sum.channel[i], ex_mul(weight, pixel.channel[i]));
    return sum;
}

// The weighted sum along x, unrounded, in the line of the picture that `y` names.
static Pixel sum_along_x(const Sampler *sampler, Ex position, Tap y) {
    Pixel sum = black(sampler);
    for (Tap x = {TABLE_X, 0, position}; x.tap < sampler->shape.taps; x.tap++)
        sum = add_weighted(sum, weight_of(sampler, x), pixel_at(sampler, x, y));
    return sum;
}

// OpenCV drops 4 bits of each line and 16 of each product, and rounds the last 2.
static Pixel resize_as_opencv(const Sampler *sampler, const Domain *canvas) {
    Pixel sum = black(sampler);
    for (Tap y = {TABLE_Y, 0, canvas->index[0]}; y.tap < sampler->shape.taps; y.tap++) {
        const Pixel line = sum_along_x(sampler, canvas->index[1], y);
        for (int i = 0; i < 3; i++) {
            const Ex product = ex_mul(weight_of(sampler, y), ex_divide_by(line.channel[i], 1 << 4));
            sum.channel[i] = ex_add(sum.channel[i], ex_divide_by(product, 1 << 16));
        }
    }
    for (int i = 0; i < 3; i++) sum.channel[i] = ex_clamp(shift_rounded(sum.channel[i], 2), 0, UINT8_MAX);
    return sum;
}

static Pixel round_as_pillow(Pixel sum) {
    for (int i = 0; i < 3; i++)
        sum.channel[i] = ex_clamp(shift_rounded(sum.channel[i], PILLOW_WEIGHT_BITS), 0, UINT8_MAX);
    return sum;
}

static Pixel resize_as_pillow(const Sampler *sampler, const Domain *canvas) {
    Lowering *lowering = sampler->lowering;
    const Domain first = lower_domain(lowering, 2, (int64_t[]){sampler->shape.lines, canvas->dims[1]});
    const Pixel line = sum_along_x(sampler, first.index[1], (Tap){TABLE_LINES, 0, first.index[0]});
    Buffer *lines = lower_map(lowering, STOKER_INT32, &first, pack(round_as_pillow(line)));
    Pixel sum = black(sampler);
    for (Tap y = {TABLE_Y, 0, canvas->index[0]}; y.tap < sampler->shape.taps; y.tap++) {
        const Ex packed = lower_read(lowering, lines, (Ex[]){tap_field(sampler, y, TAP_OFFSET), canvas->index[1]});
        sum = add_weighted(sum, weight_of(sampler, y), unpack(packed));
    }
    return round_as_pillow(sum);
}

Status sample_picture_lower(Lowering *lowering, const Node *node) {
    Sampler sampler = {lowering, .picture = lower_buffer(lowering, node->inputs.at[0]),
                       .sampling = lower_buffer(lowering, node->inputs.at[1])};
    TRY(read_sampling_shape(node, &sampler.shape));
    const Domain canvas = lower_domain_of(lowering, node->outputs.at[0]);
    Ex value = pack(sampler.shape.lines ? resize_as_pillow(&sampler, &canvas) : resize_as_opencv(&sampler, &canvas));
    for (int axis = 0; axis < 2; axis++) {
        const Ex position = canvas.index[1 - axis];
        const Ex covered = ex_and(ex_not(ex_less(position, header(&sampler, SAMPLING_FIRST + axis))),
                                  ex_less(position, header(&sampler, SAMPLING_END + axis)));
        value = ex_select(covered, value, ex_like(value, PADDING_GREY * 0x010101));
    }
    lower_define(lowering, node->outputs.at[0], &canvas, value);
    return STOKER_OK;
}

static int channel_axis(const Node *node) { return node_integer(node, "channels_last", 0) ? 3 : 1; }

Status normalise_pixels_shape(Graph *graph, Node *node) {
    const Value *pixels = node->inputs.at[0];
    TRY(vision_expect(graph, pixels, 1U << STOKER_INT32, 2, (int64_t[]){-1, -1}));
    const Attribute *channels = node_attribute(node, "channels"), *mean = node_attribute(node, "mean"),
                    *scale = node_attribute(node, "scale");
    if (!channels || !mean || !scale || !channels->count || channels->count > 3 || mean->count != channels->count ||
        scale->count != channels->count)
        return FAIL(STOKER_INVALID, "'channels', 'mean' and 'scale' must have the same length, from 1 to 3");
    for (size_t i = 0; i < channels->count; i++)
        if (channels->integers[i] < 0 || channels->integers[i] > CHANNEL_GREY)
            return FAIL(STOKER_INVALID, "'channels' must be from 0 to %d", CHANNEL_GREY);
    const int64_t type = node_integer(node, "to", STOKER_FLOAT32);
    if (type != STOKER_FLOAT32 && type != STOKER_FLOAT16 && type != STOKER_UINT8)
        return FAIL(STOKER_INVALID, "'to' must be float32, float16 or uint8");
    const Ex one = ex_integer(graph->exprs, 1), count = ex_integer(graph->exprs, (int64_t)channels->count);
    const Ex first[] = {one, count, pixels->dims[0], pixels->dims[1]};
    const Ex last[] = {one, pixels->dims[0], pixels->dims[1], count};
    rule_output(node->outputs.at[0], (Type)type, 4, channel_axis(node) == 1 ? first : last);
    return STOKER_OK;
}

// ITU-R 601 luma, as Pillow computes it.
static Ex grey_of(Pixel pixel) {
    const Ex red_green = ex_add(ex_times(pixel.channel[0], 19595), ex_times(pixel.channel[1], 38470));
    return shift_rounded(ex_add(red_green, ex_times(pixel.channel[2], 7471)), 16);
}

Status normalise_pixels_lower(Lowering *lowering, const Node *node) {
    const Value *output = node->outputs.at[0];
    const Domain out = lower_domain_of(lowering, output);
    const int axis = channel_axis(node);
    Buffer *pixels = lower_buffer(lowering, node->inputs.at[0]);
    const Pixel pixel = unpack(lower_read(lowering, pixels, &out.index[axis == 1 ? 2 : 1]));
    const int64_t *channels = node_attribute(node, "channels")->integers;
    const float *mean = node_attribute(node, "mean")->reals, *scale = node_attribute(node, "scale")->reals;
    Ex result = nullptr;
    for (int64_t i = out.dims[axis] - 1; i >= 0; i--) {
        Ex value = channels[i] == CHANNEL_GREY ? grey_of(pixel) : pixel.channel[channels[i]];
        if (output->type != STOKER_UINT8) {
            value = ex_convert(value, FLOAT);
            value = ex_mul(ex_sub(value, ex_like(value, mean[i])), ex_like(value, scale[i]));
        }
        result = result ? ex_select(ex_equal(out.index[axis], ex_integer(lowering->exprs, i)), value, result) : value;
    }
    lower_define(lowering, output, &out, result);
    return STOKER_OK;
}
