// WebP through libwebp. As in Pillow, transparency is ignored, and an animation gives its first frame on black.
#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "image/formats.h"
#include "image/orientation.h"

static Status damaged(void) { return FAIL(STOKER_INVALID, "the WebP data is damaged"); }

// Delete the container even after a failure.
static Status open_container(stoker_picture file, WebPDemuxer **container) {
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    *container = WebPDemuxPartial(&(WebPData){file.data, file.bytes}, &state);
    if (*container && state == WEBP_DEMUX_DONE) return STOKER_OK;
    return state == WEBP_DEMUX_PARSE_ERROR ? damaged() : FAIL(STOKER_INVALID, "the WebP data ends early");
}

static Status decode_frame(const WebPDemuxer *container, const PictureHeader *header, uint8_t *pixels) {
    TRY(header_check_size(header, WebPDemuxGetI(container, WEBP_FF_CANVAS_WIDTH),
                          WebPDemuxGetI(container, WEBP_FF_CANVAS_HEIGHT)));
    WebPIterator frame;
    if (!WebPDemuxGetFrame(container, 1, &frame)) return damaged();
    const size_t bytes = picture_bytes(header);
    if (frame.width != header->size[AXIS_X] || frame.height != header->size[AXIS_Y]) memset(pixels, 0, bytes);
    // The container has checked that the frame lies on the canvas.
    const int pitch = 3 * header->size[AXIS_X], start = (frame.y_offset * pitch) + (3 * frame.x_offset);
    const bool decoded =
        WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, pixels + start, bytes - (size_t)start, pitch);
    WebPDemuxReleaseIterator(&frame);
    return decoded ? STOKER_OK : damaged();
}

static Status decode(stoker_picture file, const PictureHeader *header, uint8_t *pixels) {
    WebPDemuxer *container;
    Status status = open_container(file, &container);
    if (status == STOKER_OK) status = decode_frame(container, header, pixels);
    WebPDemuxDelete(container);
    return status;
}

static int orientation_in(const WebPDemuxer *container, const char *type, int (*read)(const uint8_t *, size_t)) {
    WebPChunkIterator chunk;
    if (!WebPDemuxGetChunk(container, type, 1, &chunk)) return 0;
    const int orientation = read(chunk.chunk.bytes, chunk.chunk.size);
    WebPDemuxReleaseChunkIterator(&chunk);
    return orientation;
}

Status webp_describe(stoker_picture file, PictureHeader *header) {
    WebPDemuxer *container;
    Status status = open_container(file, &container);
    if (status == STOKER_OK) {
        header->decode = decode;
        header->orientation = orientation_in(container, "EXIF", exif_orientation);
        if (!header->orientation) header->orientation = orientation_in(container, "XMP ", xmp_orientation);
        status = header_set_size(header, WebPDemuxGetI(container, WEBP_FF_CANVAS_WIDTH),
                                 WebPDemuxGetI(container, WEBP_FF_CANVAS_HEIGHT));
    }
    WebPDemuxDelete(container);
    return status;
}
