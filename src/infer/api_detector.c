/* The public detector: infer/detect/detector.h on one image at a time. */
#include "base/api_options.h"
#include "base/cores.h"
#include "infer/api.h"
#include "infer/api_image.h"
#include "infer/detect/detect_settings.h"
#include "infer/device.h"

struct yd_detector {
    yd__arena arena;
    yd__user_log log;
    yd__gpu gpu;
    yd__device *device;
    yd__weights weights;
    yd__pool *pool;
    yd__detector *finder;
    yd_detection *detections; /* room for --max-det */
};

static yd_status yd__api_detector_open_device(yd_detector *detector,
                                              const yd__device_options *options, yd_error *err)
{
#ifdef YOLODIST_CUDA
    const yd__driver *driver = yd_cuda_driver();
#else
    const yd__driver *driver = NULL;
#endif
    yd__device_request request;
    YD__TRY(
        yd__device_request_read(options->device, yd__device_gpu_option(options), &request, err));
    YD__TRY(yd__device_request_check(&request, driver, err));
    if (request.gpu_count > 1)
        return YD__FAIL(
            err, YD_ERR_ARG,
            "--device %s names several GPUs, but a detector uses one; create a detector for each",
            options->device);
    detector->gpu.index = request.gpus[0];
    detector->gpu.precision = options->precision;
    YD__TRY(yd__gpu_probe(&request, driver, false, &detector->gpu, err));

    const yd__cores cores = yd__allowed_cores();
    yd__device_settings settings = YD__ZERO;
    settings.world_size = 1;
    settings.log = &detector->log.log;
    settings.threads =
        options->threads > 0 ? options->threads : YD__MAX(YD__MIN(cores.in_mask, cores.quota), 1);
    YD__TRY(yd__device_open(&request, &detector->gpu, settings, &detector->device, err));
    YD__INFO(settings.log, "yolodist " YOLODIST_VERSION ": 1 rank on %s",
             detector->device->description);
    yd__device_explain(&request, &detector->gpu, settings.log);
    return YD_OK;
}

static yd_status yd__api_detector_open(yd_detector *detector, const yd_options *given,
                                       yd_error *err)
{
    const yd__log *log = &detector->log.log;
    yd__api_detector_options all;
    yd__detector_options *options = &all.detector;
    yd__user_log_open(&detector->log, given->log, given->log_user);
    YD__TRY(yd__api_options_copy(given, YD_FOR_DETECTOR, &all, &detector->arena, err));
    YD__TRY(yd__api_detector_open_device(detector, &all.device, err));
    for (int i = 0; i < options->ensemble.count; i++) {
        yd__checkpoint *checkpoint = NULL;
        YD__TRY(yd__checkpoint_open(options->ensemble.items[i], &checkpoint, err));
        YD__TRY(yd__weights_add(&detector->weights, detector->device, checkpoint, NULL, log, err));
    }

    yd__detector_settings settings;
    YD__TRY(
        yd__detect_settings(options, &detector->weights, &detector->arena, log, &settings, err));
    YD__TRY(yd__pool_create(1, &detector->pool, err));
    detector->detections = YD__ARENA_NEW(&detector->arena, yd_detection, options->max_det);
    if (!detector->detections) return YD__FAIL_MEMORY(err);
    settings.max_images = 1;
    settings.pool = detector->pool;
    return yd__detector_create(detector->device, &settings, &detector->finder, err);
}

yd_status yd_detector_create(const yd_options *options, yd_detector **detector, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(detector);
    *detector = NULL;
    YD__API_NEED(options);
    yd_detector *made = YD__NEW(yd_detector, 1);
    if (!made) return YD__FAIL_MEMORY(err);
    const yd_status status = yd__api_detector_open(made, options, err);
    if (status == YD_OK)
        *detector = made;
    else
        yd_detector_destroy(made);
    return status;
}

void yd_detector_destroy(yd_detector *detector)
{
    if (!detector) return;
    yd__gpu_select(&detector->gpu);
    yd__detector_destroy(detector->finder);
    yd__pool_destroy(detector->pool);
    yd__weights_free(&detector->weights, detector->device);
    if (detector->device) detector->device->ops->close(detector->device);
    yd__user_log_close(&detector->log);
    yd__arena_free(&detector->arena);
    yd__free(detector);
}

yd_status yd_detector_run(yd_detector *detector, const yd_image *image,
                          const yd_detection **detections, int *count, yd_error *error)
{
    YD__API_BEGIN(error);
    YD__API_NEED(detections);
    YD__API_NEED(count);
    *detections = NULL;
    *count = 0;
    YD__API_NEED(detector);
    YD__API_NEED(image);
    yd__rgb_image rgb = YD__ZERO;
    yd__image_result result = YD__ZERO;
    yd__gpu_select(&detector->gpu);
    yd_status status = yd__api_image_copy(image, 1, &rgb, err);
    if (status == YD_OK) status = yd__detector_run(detector->finder, &rgb, 1, &result, err);
    yd__image_free(&rgb);
    if (status != YD_OK) return status;

    for (int i = 0; i < result.count; i++) {
        const yd__detection *found = &result.detections[i];
        const yd_detection shown = {found->class_id, found->score,     found->box.left,
                                    found->box.top,  found->box.right, found->box.bottom};
        detector->detections[i] = shown;
    }
    *detections = detector->detections;
    *count = result.count;
    return YD_OK;
}

int yd_detector_class_count(const yd_detector *detector)
{
    return detector ? detector->weights.checkpoints[0]->class_count : 0;
}

const char *yd_detector_class_name(const yd_detector *detector, int class_id)
{
    if (!detector || class_id < 0 || class_id >= yd_detector_class_count(detector)) return NULL;
    return detector->weights.checkpoints[0]->names[class_id];
}
