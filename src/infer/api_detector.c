/* The public detector: infer/detect/detector.h on one image at a time. */
#include "infer/api.h"
#include "infer/api_image.h"
#include "infer/detect/detect_settings.h"
#include "train/api_rank.h"

struct yd_detector {
    yd__api_rank rank;
    yd__weights weights;
    yd__pool *pool;
    yd__detector *finder;
    yd_detection *detections; /* room for --max-det */
};

static yd_status yd__api_detector_open(yd_detector *detector, const yd_options *given,
                                       yd_error *err)
{
    yd__api_rank *rank = &detector->rank;
    yd__detector_options *options = &rank->detector.detector;
    yd__detector_settings settings;
    YD__TRY(yd__api_rank_open(rank, given, YD_FOR_DETECTOR, err));
    YD__TRY(yd__weights_load(&rank->session, &options->ensemble, NULL, &detector->weights, err));
    YD__TRY(yd__detect_settings(options, &detector->weights, &rank->arena, rank->session.log,
                                &settings, err));
    YD__TRY(yd__pool_create(1, &detector->pool, err));
    detector->detections = YD__ARENA_NEW(&rank->arena, yd_detection, options->max_det);
    if (!detector->detections) return YD__FAIL_MEMORY(err);
    settings.most_pictures = 1;
    settings.pool = detector->pool;
    return yd__detector_create(rank->session.device, &settings, &detector->finder, err);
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
    yd__session_select(&detector->rank.session);
    yd__detector_destroy(detector->finder);
    yd__pool_destroy(detector->pool);
    yd__weights_free(&detector->weights, detector->rank.session.device);
    yd__api_rank_close(&detector->rank);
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
    yd__picture picture = YD__ZERO;
    yd__sighting sighting = YD__ZERO;
    yd__session_select(&detector->rank.session);
    yd_status status = yd__api_image_copy(image, 1, &picture, err);
    if (status == YD_OK) status = yd__detector_run(detector->finder, &picture, 1, &sighting, err);
    yd__picture_free(&picture);
    if (status != YD_OK) return status;

    for (int i = 0; i < sighting.count; i++) {
        const yd__detection *found = &sighting.detections[i];
        const yd_detection shown = {found->class_id, found->score,     found->box.left,
                                    found->box.top,  found->box.right, found->box.bottom};
        detector->detections[i] = shown;
    }
    *detections = detector->detections;
    *count = sighting.count;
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
