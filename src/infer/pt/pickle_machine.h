/* The opcodes and state that the pickle reader, its handlers for Python classes, and the writer
 * share. */
#ifndef YD__INFER_PT_PICKLE_MACHINE_H
#define YD__INFER_PT_PICKLE_MACHINE_H

#include "infer/pt/pickle.h"

typedef enum yd__pickle_opcode {
    YD__PICKLE_MARK = 0x28,
    YD__PICKLE_EMPTY_TUPLE = 0x29,
    YD__PICKLE_STOP = 0x2E,
    YD__PICKLE_BINBYTES = 0x42,
    YD__PICKLE_SHORT_BINBYTES = 0x43,
    YD__PICKLE_BINFLOAT = 0x47,
    YD__PICKLE_BININT = 0x4A,
    YD__PICKLE_BININT1 = 0x4B,
    YD__PICKLE_BININT2 = 0x4D,
    YD__PICKLE_NONE = 0x4E,
    YD__PICKLE_BINPERSID = 0x51,
    YD__PICKLE_REDUCE = 0x52,
    YD__PICKLE_BINUNICODE = 0x58,
    YD__PICKLE_EMPTY_LIST = 0x5D,
    YD__PICKLE_APPEND = 0x61,
    YD__PICKLE_BUILD = 0x62,
    YD__PICKLE_GLOBAL = 0x63,
    YD__PICKLE_APPENDS = 0x65,
    YD__PICKLE_BINGET = 0x68,
    YD__PICKLE_LONG_BINGET = 0x6A,
    YD__PICKLE_BINPUT = 0x71,
    YD__PICKLE_LONG_BINPUT = 0x72,
    YD__PICKLE_SETITEM = 0x73,
    YD__PICKLE_TUPLE = 0x74,
    YD__PICKLE_SETITEMS = 0x75,
    YD__PICKLE_EMPTY_DICT = 0x7D,
    YD__PICKLE_PROTO = 0x80,
    YD__PICKLE_NEWOBJ = 0x81,
    YD__PICKLE_TUPLE1 = 0x85,
    YD__PICKLE_TUPLE2 = 0x86,
    YD__PICKLE_TUPLE3 = 0x87,
    YD__PICKLE_NEWTRUE = 0x88,
    YD__PICKLE_NEWFALSE = 0x89,
    YD__PICKLE_LONG1 = 0x8A,
    YD__PICKLE_SHORT_BINUNICODE = 0x8C,
    YD__PICKLE_EMPTY_SET = 0x8F,
    YD__PICKLE_ADDITEMS = 0x90,
    YD__PICKLE_STACK_GLOBAL = 0x93,
    YD__PICKLE_MEMOIZE = 0x94,
    YD__PICKLE_FRAME = 0x95
} yd__pickle_opcode;

typedef struct yd__pickle_context {
    const yd__pickle_storages *storages;
    yd__arena *arena;
    yd_error *err;
    size_t budget; /* bytes left; a short pickle could otherwise copy one long value many times */
} yd__pickle_context;

#define YD__PICKLE_FAIL(context, ...) YD__FAIL((context)->err, YD_ERR_INPUT, __VA_ARGS__)

YD__SHARED yd_status yd__pickle_charge(yd__pickle_context *context, size_t bytes);

/* What REDUCE or NEWOBJ, BINPERSID and BUILD mean. *made is NULL when memory ran out. */
YD__SHARED yd_status yd__pickle_call(yd__pickle_context *context, const yd__value *callable,
                                     const yd__value *args, yd__value **made);
YD__SHARED yd_status yd__pickle_storage(yd__pickle_context *context, const yd__value *id,
                                        yd__value **made);
YD__SHARED yd_status yd__pickle_build(yd__pickle_context *context, yd__value *object,
                                      const yd__value *state);

#endif
