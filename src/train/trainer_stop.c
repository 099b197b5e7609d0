/* How a run ends before its time. Any end that all ranks know of saves first. */
#include "train/trainer.h"

#include "base/file.h"
#include "base/text.h"
#include "options/placement.h"
#include "train/checkpoint/run_files.h"

/* All ranks get rank 0's path, and none goes on before every save is done. *command is how to
 * continue the run. */
static yd_status yd__stop_save(yd__trainer *t, const char **last, const char **command,
                               yd_error *err)
{
    char placement[256];
    YD__TRY(yd__trainer_save_now(t, err));
    yd__placement_as_typed(&t->options, placement, sizeof placement);
    yd__buffer path = YD__ZERO;
    if (yd__trainer_leads(t)) {
        const char *own = yd__path_join(&t->arena, t->folder, YD__LAST_PT);
        if (!own) return YD__FAIL_MEMORY(err);
        yd__buffer_format(&path, "%s", own);
    }
    const yd_status status = yd__group_broadcast(t->session->group, &path, err);
    if (status == YD_OK) *last = yd__arena_text(&t->arena, path.data, path.size);
    yd__buffer_free(&path);
    YD__TRY(status);
    const char *quoted = yd__path_for_shell(&t->arena, *last);
    if (!quoted) return YD__FAIL_MEMORY(err);
    *command = t->is_trial ? "repeat the command with --resume"
                           : yd__arena_format(&t->arena, "train --resume %s%s", quoted, placement);
    return *command ? YD_OK : YD__FAIL_MEMORY(err);
}

static yd_status yd__stop_as_agreed(yd__trainer *t, yd_error *err)
{
    const char *last = NULL, *command = NULL;
    YD__TRY(yd__stop_save(t, &last, &command, err));
    if (!t->learner.is_hopeless)
        return YD__FAIL(err, YD_STOPPED, "interrupted and saved; to continue: %s", command);
    const bool is_half = t->learner.scales_loss;
    return YD__FAIL(
        err, YD_ERR_NUMERIC,
        "%d steps in a row %s, so training stops. They were skipped, and %s is good; %s",
        YD__LEARNER_HOPELESS_STEPS,
        is_half ? "overflowed in fp16 even at a loss scale of 1" : "were not finite", last,
        is_half ? "resume with --precision bf16 or fp32, or try a lower lr0" : "try a lower lr0");
}

static yd_status yd__stop_for_image(yd__trainer *t, yd_status status, yd_error *err)
{
    const yd_error cause = *err;
    const char *last = NULL, *command = NULL;
    YD__TRY(yd__stop_save(t, &last, &command, err));
    if (status == YD_ERR_MEMORY)
        return YD__FAIL(err, status, "%s. The run is saved; to continue: %s", cause.text, command);
    return YD__FAIL(err, status,
                    "%s. The run is saved. After removing or replacing an image, add "
                    "--allow-data-change. To continue: %s",
                    cause.text, command);
}

yd_status yd__trainer_wind_up(yd__trainer *t, yd_status status, yd_error *err)
{
    yd_error later;
    if (status == YD_STOPPED) return yd__stop_as_agreed(t, err);
    if (status != YD_OK && t->has_lost_image) return yd__stop_for_image(t, status, err);
    /* Once the job has failed, a save has only seconds left. */
    if (status != YD_OK && status != YD_ERR_PEER) yd__trainer_await_save(t, &later);
    return status;
}
