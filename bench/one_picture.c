// Times a detector in fp16 from one file's bytes in host memory to its boxes in host memory, and from a frame that is
// already on the GPU: build/programs/one_picture MODEL FILE SCORE
#include "program.h"

enum { WARM_UP_MS = 200, RUNS = 1001 };

// One of `file` and `frame` is null.
static double time_ms(stoker_vision *detector, const stoker_picture *file, const stoker_frame *frame,
                      stoker_result *result) {
    double times[RUNS];
    const double warm = now_ms() + WARM_UP_MS;
    for (int done = 0; done < RUNS;) {
        const double start = now_ms();
        check(file ? stoker_vision_run(detector, file, 1, result)
                   : stoker_vision_run_frames(detector, frame, 1, result));
        times[done] = now_ms() - start;
        need(!result->error, result->error);
        done += start > warm;
    }
    return median(times, RUNS);
}

int main(int argc, char **argv) {
    need(argc == 4, "usage: one_picture MODEL FILE SCORE");
    const stoker_picture file = read_picture(argv[2]);

    const stoker_options model = {sizeof model, "cuda", STOKER_PRECISION_FP16};
    stoker_vision *detector;
    check(stoker_detector_load(argv[1], &(stoker_vision_options){sizeof(stoker_vision_options), &model}, &detector));
    check(stoker_detector_set_limits(detector, strtof(argv[3], nullptr), STOKER_DEFAULT_IOU, 0));
    stoker_result result;
    const double file_ms = time_ms(detector, &file, nullptr, &result);

    stoker_reader *reader;
    stoker_album *album;
    check(stoker_reader_create(&model, STOKER_DECODER_AUTO, &reader));
    check(stoker_reader_decode(reader, &file, 1, &album));
    const stoker_image image = stoker_album_pictures(album)->image;
    const stoker_frame frame = {STOKER_FORMAT_RGB, STOKER_GPU, image.width, image.height, image.pixels};
    const double frame_ms = time_ms(detector, nullptr, &frame, &result);
    printf("{\"file_ms\": %.4f, \"frame_ms\": %.4f, \"boxes\": %zu}\n", file_ms, frame_ms, result.count);
    stoker_album_destroy(album);
    stoker_reader_destroy(reader);
    stoker_vision_destroy(detector);
    free((void *)file.data);
    return EXIT_SUCCESS;
}
