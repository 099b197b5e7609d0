/* Detection on pixel buffers: raw RGB frames come in on stdin, and a line for each object goes out.
 *
 *     ffmpeg -i video.mp4 -s 640x360 -f rawvideo -pix_fmt rgb24 - |
 *         ./detect_frames --width 640 --height 360 --weights yolov5n.pt --conf-thres 0.4
 */
#define YOLODIST_IMPLEMENTATION
#include "yolodist.h"

#include <stdio.h>
#include <stdlib.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

static yd_status detect_all(yd_detector *detector, int width, int height, yd_error *error)
{
    const size_t stride = (size_t)width * 3;
    unsigned char *pixels = malloc(stride * (size_t)height);
    if (!pixels) {
        snprintf(error->text, sizeof error->text, "out of memory");
        return YD_ERR_MEMORY;
    }
    const yd_image image = {pixels, width, height, stride, YD_PIXELS_RGB};
    yd_status status = YD_OK;
    for (int frame = 0; status == YD_OK && fread(pixels, stride * (size_t)height, 1, stdin);
         frame++) {
        const yd_detection *found = NULL;
        int count = 0;
        status = yd_detector_run(detector, &image, &found, &count, error);
        for (; count > 0; count--, found++)
            printf("frame %d: %s %.2f at %g %g %g %g\n", frame,
                   yd_detector_class_name(detector, found->class_id), found->score, found->left,
                   found->top, found->right, found->bottom);
    }
    free(pixels);
    return status;
}

int main(int argc, char **argv)
{
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY); /* pixels are not text */
#endif
    int width = 640, height = 360;
    yd_error error;
    yd_options *options = NULL;
    yd_detector *detector = NULL;
    const int failed =
        yd_options_create(YD_FOR_DETECTOR, &options, &error) ||
        yd_options_add_int(options, "width", YD_OPTION_PLACEMENT, &width, 1, 8192, &error) ||
        yd_options_add_int(options, "height", YD_OPTION_PLACEMENT, &height, 1, 8192, &error) ||
        yd_options_parse(options, argc, argv, &error) ||
        yd_detector_create(options, &detector, &error) ||
        detect_all(detector, width, height, &error);
    if (failed) fprintf(stderr, "%s\n", error.text);
    yd_detector_destroy(detector);
    yd_options_destroy(options);
    return failed;
}
