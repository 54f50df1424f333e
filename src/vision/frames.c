// Frames that the caller has decoded. Those that the device can reach are read where they lie, and others are copied.
#include "cuda/pointers.h"
#include "session/session.h"
#include "vision/vision.h"

static_assert(+FORMAT_RGB == STOKER_FORMAT_RGB && +FORMAT_BGR == STOKER_FORMAT_BGR &&
              +FORMAT_NV12 == STOKER_FORMAT_NV12);

static constexpr size_t MAX_PITCH = INT32_MAX;

typedef struct {
    size_t row_bytes, rows, pitch;
} Plane;

// NV12 has two, and the second of any other format is empty.
static Plane plane_of(const stoker_frame *frame, int plane) {
    const size_t width = (size_t)frame->width, height = (size_t)frame->height;
    const bool nv12 = frame->format == STOKER_FORMAT_NV12;
    if (plane && !nv12) return (Plane){};
    const size_t row_bytes = plane ? width + (width % 2) : nv12 ? width : 3 * width;
    const size_t pitch = plane && frame->chroma_pitch ? frame->chroma_pitch : frame->pitch;
    return (Plane){row_bytes, plane ? (height + 1) / 2 : height, pitch ? pitch : row_bytes};
}

// The padding after the last row need not exist.
static size_t plane_bytes(Plane plane) { return plane.rows ? ((plane.rows - 1) * plane.pitch) + plane.row_bytes : 0; }

static Status describe(const stoker_frame *given, Frame *frame) {
    if (given->format < STOKER_FORMAT_RGB || given->format > STOKER_FORMAT_NV12)
        return FAIL(STOKER_INVALID, "the frame's format is %d, which is no stoker_format", (int)given->format);
    if (given->memory != STOKER_HOST && given->memory != STOKER_GPU)
        return FAIL(STOKER_INVALID, "the frame's memory is %d, which is no stoker_memory", (int)given->memory);
    if (min64(given->width, given->height) < 1 || max64(given->width, given->height) > STOKER_MAX_FRAME_SIDE ||
        (int64_t)given->width * given->height > STOKER_MAX_PIXELS)
        return FAIL(STOKER_INVALID, "the frame is %d x %d; expected 1 to %d a side, and at most %d pixels",
                    given->width, given->height, STOKER_MAX_FRAME_SIDE, STOKER_MAX_PIXELS);
    if (!given->data) return FAIL(STOKER_INVALID, "the frame has no data");
    const Plane planes[] = {plane_of(given, 0), plane_of(given, 1)};
    for (int i = 0; i < 2; i++)
        if (planes[i].pitch < planes[i].row_bytes || planes[i].pitch > MAX_PITCH)
            return FAIL(STOKER_INVALID, "the frame's %spitch is %zu; expected the %zu bytes of a row, up to %zu",
                        i ? "chroma " : "", planes[i].pitch, planes[i].row_bytes, MAX_PITCH);
    *frame = (Frame){given->data, nullptr, (int64_t)planes[0].pitch, (int64_t)planes[1].pitch, (Format)given->format};
    if (planes[1].rows)
        frame->chroma = given->chroma ? given->chroma : frame->data + (planes[0].rows * planes[0].pitch);
    return STOKER_OK;
}

static Status needs_copy(Device *device, const stoker_frame *given, const Frame *frame, bool *copied) {
    *copied = device->executor->gpu && given->memory == STOKER_HOST;
    if (given->memory == STOKER_HOST) return STOKER_OK;
    if (!device->executor->gpu)
        return FAIL(STOKER_INVALID, "the frame is in GPU memory, but the model runs on the CPU");
    for (int i = 0; i < (frame->chroma ? 2 : 1); i++) {
        Home home;
        TRY(pointer_home(device, i ? frame->chroma : frame->data, &home));
        if (home != HOME_HERE && home != HOME_ELSEWHERE)
            return FAIL(STOKER_INVALID, "the frame is marked STOKER_GPU, but its data is not in GPU memory");
        *copied |= home == HOME_ELSEWHERE;
    }
    return STOKER_OK;
}

static Status copy_frame(Device *device, const stoker_frame *given, Frame *frame, unsigned char **room) {
    for (int i = 0; i < (frame->chroma ? 2 : 1); i++) {
        const unsigned char **plane = i ? &frame->chroma : &frame->data;
        const size_t bytes = plane_bytes(plane_of(given, i));
        TRY(device->executor->copy(device, *room, *plane, bytes));
        *plane = *room;
        *room += bytes;
    }
    return STOKER_OK;
}

Status frames_bring(stoker_vision *vision, const stoker_frame *frames, size_t count, Wave *wave) {
    size_t bytes = 0;
    bool may_be_foreign = wave->count < count;
    for (size_t place = wave->start; place < wave->start + wave->count; place++) {
        const stoker_frame *given = &frames[place];
        Subject subject = {.size = {given->width, given->height}, .place = place};
        Status status = describe(given, &subject.frame);
        if (status == STOKER_OK) status = needs_copy(vision->device, given, &subject.frame, &subject.copied);
        if (status == STOKER_DEVICE) return status;
        if (status == STOKER_OK)
            wave->subjects[wave->subject_count++] = subject;
        else
            result_fail(vision, place, status, stoker_last_error());
        if (!status && subject.copied) bytes += plane_bytes(plane_of(given, 0)) + plane_bytes(plane_of(given, 1));
        may_be_foreign |= subject.copied && given->memory == STOKER_GPU;
    }
    // A frame of another GPU or context is copied outside the session's stream, which is what waits for its producer.
    if (may_be_foreign && !wave->start && vision->assembly.gpu)
        TRY(vision->device->executor->catch_up(vision->session->stream));
    TRY(device_scratch_reserve(vision->device, &wave->copies, bytes));
    unsigned char *room = wave->copies.at;
    for (Subject *subject = wave->subjects; subject < wave->subjects + wave->subject_count; subject++)
        if (subject->copied) TRY(copy_frame(vision->device, &frames[subject->place], &subject->frame, &room));
    return STOKER_OK;
}
