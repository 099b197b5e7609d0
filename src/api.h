/* The whole public API. Each part of src/ has its own piece. */
#ifndef YOLODIST_H
#define YOLODIST_H

#include "base/api.h"
#include "cli/api.h"
#include "dist/api.h"
#include "infer/api.h"
#include "train/api.h"

#endif
