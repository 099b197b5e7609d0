/* The table of model families. */
#ifndef YD__TRAIN_FAMILIES_H
#define YD__TRAIN_FAMILIES_H

#include "train/family.h"

/* Every head has one. */
YD__SHARED const yd__family *yd__family_of(const yd__model *model);

#endif
