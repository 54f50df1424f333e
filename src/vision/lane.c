// Chooses a decoder for each picture. nvJPEG gets the ordinary files, while libjpeg-turbo checks on another thread that
// they are whole; whatever nvJPEG cannot do, or might do differently, libjpeg-turbo decodes.
#include "vision/lane.h"

#include <stdio.h>
#include <stdlib.h>

static void close_lane(void *resource) {
    Lane *lane = resource;
    free(lane->pixels.at);
    free(lane->resized.at);
}

Status lane_open(Pool *pool, const Assembly *assembly, Device *device, GpuDecoder *decoder, Lane *lane) {
    *lane = (Lane){assembly, .has_nvjpeg = decoder != nullptr};
    pool_defer(pool, close_lane, lane);
    lane->sampling = NEW_ARRAY(pool, int32_t, (size_t)sampling_start(&assembly->sampling, TABLE_COUNT, 0, 0));
    return assembly->gpu ? gpu_picture_open(pool, device, decoder, &lane->gpu) : STOKER_OK;
}

void verdict_record(Verdict *verdict, Status status) {
    verdict->status = status;
    if (status != STOKER_OK) (void)snprintf(verdict->message, sizeof verdict->message, "%s", stoker_last_error());
}

typedef struct {
    JpegHeader header;
    int upright[2];
    Span spans[2];
    bool resizes_on_host;
} Route;

static Status plan_route(const Lane *lane, Route *route) {
    const Assembly *assembly = lane->assembly;
    *route = (Route){};
    TRY(jpeg_describe(lane->file, &route->header));
    for (int axis = 0; axis < 2; axis++)
        route->upright[axis] = route->header.size[stored_axis(route->header.orientation, axis)];
    canvas_place(&assembly->canvas, route->upright, route->spans);
    for (const Span *span = route->spans; span < route->spans + 2; span++)
        route->resizes_on_host |= assembly->sampling.lines && span->source > assembly->max_reduction * span->scaled;
    return STOKER_OK;
}

static bool suits_nvjpeg(const Route *route) { return route->header.ordinary && !route->resizes_on_host; }

static Status decode(Lane *lane, bool may_use_nvjpeg) {
    Route route;
    TRY(plan_route(lane, &route));
    for (int axis = 0; axis < 2; axis++) {
        lane->upright[axis] = route.upright[axis];
        lane->mapping[MAPPING_START + axis] = (float)route.spans[axis].start;
        lane->mapping[MAPPING_RATIO + axis] = (float)route.spans[axis].ratio;
        lane->mapping[MAPPING_SIZE + axis] = (float)route.upright[axis];
    }
    const bool on_gpu = may_use_nvjpeg && suits_nvjpeg(&route) &&
                        gpu_picture_decode(lane->gpu, lane->file, &route.header, &lane->raster) == STOKER_OK;
    lane->decoder = on_gpu ? STOKER_DECODER_NVJPEG : STOKER_DECODER_LIBJPEG;
    if (!on_gpu) {
        TRY(jpeg_decode(lane->file, &lane->pixels, &lane->raster));
        if (route.resizes_on_host)
            TRY(resize_on_host(lane->assembly->canvas.resize, &lane->raster, route.spans, &lane->resized));
        if (lane->gpu) TRY(gpu_picture_upload(lane->gpu, &lane->raster));
    }
    sampling_fill(lane->assembly, &lane->raster, route.spans, lane->sampling);
    return STOKER_OK;
}

void lane_decode(Lane *lane) { verdict_record(&lane->decoded, decode(lane, lane->has_nvjpeg)); }

void lane_verify(Lane *lane) {
    Route route;
    lane->irregular = false;
    const bool needed = lane->has_nvjpeg && plan_route(lane, &route) == STOKER_OK && suits_nvjpeg(&route);
    verdict_record(&lane->verified, needed ? jpeg_verify(lane->file, &lane->irregular) : STOKER_OK);
}

const Verdict *lane_finish(Lane *lane) {
    if (lane->verified.status != STOKER_OK) return &lane->verified;
    if (lane->irregular && lane->decoder == STOKER_DECODER_NVJPEG) verdict_record(&lane->decoded, decode(lane, false));
    return &lane->decoded;
}
