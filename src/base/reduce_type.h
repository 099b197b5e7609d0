/* The element types of an all-reduce on a device. */
#ifndef YD__BASE_REDUCE_TYPE_H
#define YD__BASE_REDUCE_TYPE_H

typedef enum yd__reduce_type { YD__REDUCE_FLOAT, YD__REDUCE_DOUBLE } yd__reduce_type;

#endif
