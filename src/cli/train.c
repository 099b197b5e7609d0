/* The train command. Its options are those of train/options.h. */
#include "cli/command.h"

#include "train/trainer.h"

static yd_status yd__train_main(const yd__session *session, void *fields, yd_error *err)
{
    const yd__train_options *options = (const yd__train_options *)fields;
    if (options->evolve > 0) return yd__evolve_search(session, options, err);
    yd__trainer trainer;
    yd_status status = yd__trainer_open(&trainer, session, options, err);
    if (status == YD_OK) status = yd__trainer_fit(&trainer, err);
    yd__session_share_failure(session, status, err); /* closing may take long */
    yd__trainer_close(&trainer);
    return status;
}

yd__command yd__train_command(void)
{
    const yd__command command = {
        yd__train_table(), "Train a YOLOv5 model, or resume a run",
        "  yolodist train --data data.yaml --weights yolov5s.pt --epochs 50\n"
        "  yolodist train --data data.yaml --weights yolov5s.pt --device 0,1,2,3 --batch-size -1\n"
        "  yolodist train --data data.yaml --weights '' --cfg yolov5n.yaml --nproc-per-node 2\n"
        "  yolodist train --data data.yaml --device 0,1 --nnodes 2 --node-rank 0 --master-addr "
        "node0\n"
        "  yolodist train --data data.yaml --name job7 --resume auto\n"
        "  yolodist train --resume",
        yd__train_main, NULL};
    return command;
}
