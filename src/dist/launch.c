#include "dist/launch.h"

#include "base/text.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const char *yd__launch_variable(const char *name)
{
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

/* Leaves *value alone when the variable is unset. */
static yd__status yd__launch_number(const char *name, int low, int high, int *value, yd__error *err)
{
    const char *text = yd__launch_variable(name);
    int64_t number = 0;
    if (!text) return YD__OK;
    if (!yd__parse_int(text, strlen(text), &number) || number < low || number > high)
        return YD__FAIL(err, YD__ERR_ARG,
                        "the variable %s is '%s'; it must be a whole number from %d to %d", name,
                        text, low, high);
    *value = (int)number;
    return YD__OK;
}

static yd__status yd__launch_require(const char *name, const char *set_name, yd__error *err)
{
    if (yd__launch_variable(name) || !yd__launch_variable(set_name)) return YD__OK;
    return YD__FAIL(err, YD__ERR_ARG,
                    "the variable %s is set but %s is not; a rank needs RANK, WORLD_SIZE, "
                    "MASTER_ADDR and MASTER_PORT, and a process that runs alone needs none of them",
                    set_name, name);
}

static yd__status yd__launch_read_master(yd__launch *launch, yd__error *err)
{
    YD__TRY(yd__launch_require("MASTER_ADDR", "WORLD_SIZE", err));
    YD__TRY(yd__launch_require("MASTER_PORT", "WORLD_SIZE", err));
    const char *address = yd__launch_variable("MASTER_ADDR");
    if (yd__format(launch->address, sizeof launch->address, "%s", address) >=
        sizeof launch->address)
        return YD__FAIL(err, YD__ERR_ARG, "the variable MASTER_ADDR is too long for a host name");
    return yd__launch_number("MASTER_PORT", 1, UINT16_MAX, &launch->port, err);
}

yd__status yd__launch_read(yd__launch *launch, yd__error *err)
{
    memset(launch, 0, sizeof *launch);
    launch->world_size = 1;
    launch->local_rank = launch->listener = -1;
    YD__TRY(yd__launch_require("WORLD_SIZE", "RANK", err));
    YD__TRY(yd__launch_require("RANK", "WORLD_SIZE", err));
    YD__TRY(yd__launch_require("RANK", "LOCAL_RANK", err));
    YD__TRY(yd__launch_require("RANK", "LOCAL_WORLD_SIZE", err));
    if (!yd__launch_variable("RANK")) return YD__OK;

    YD__TRY(yd__launch_number("WORLD_SIZE", 1, YD__MAX_RANKS, &launch->world_size, err));
    YD__TRY(yd__launch_number("RANK", 0, launch->world_size - 1, &launch->rank, err));
    YD__TRY(yd__launch_number("LOCAL_WORLD_SIZE", 1, launch->world_size, &launch->local_size, err));
    int local_limit = launch->local_size > 0 ? launch->local_size : launch->world_size;
    YD__TRY(yd__launch_number("LOCAL_RANK", 0, local_limit - 1, &launch->local_rank, err));
    YD__TRY(yd__launch_number(YD__LAUNCHER_VARIABLE, 1, INT_MAX, &launch->launcher_pid, err));
    launch->launcher = launch->launcher_pid > 0 ? YD__LAUNCHER_OWN : YD__LAUNCHER_FOREIGN;
    if (launch->world_size == 1) return YD__OK;

    if (launch->launcher == YD__LAUNCHER_OWN && launch->rank == 0)
        YD__TRY(yd__launch_number(YD__LISTENER_VARIABLE, 0, INT_MAX, &launch->listener, err));
    return yd__launch_read_master(launch, err);
}
