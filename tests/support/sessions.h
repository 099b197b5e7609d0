/* Training within the test's own process, on a device of its choice. */
#ifndef TESTS_SUPPORT_SESSIONS_H
#define TESTS_SUPPORT_SESSIONS_H

#include "support/ranks.h"
#include "train/session.h"

/* One rank. Closing the session closes the device. */
static inline yd__session test_session(yd__device *device)
{
    yd__launch alone = {.world_size = 1, .listener = -1};
    yd__group_settings settings = test_patient_settings();
    yd__session session = {.device = device, .log = &test_log, .workers = 2, .threads = 2};
    CHECK_OK(yd__group_join(&alone, &settings, &session.group, &test_error));
    return session;
}

#endif
