#include "support/test.h"
#include "train/format/json.h"

TEST(json_is_indented_and_escaped)
{
    yd__arena arena = YD__ZERO;
    yd__buffer out = YD__ZERO;
    yd__value *map = yd__value_new(&arena, YD__VALUE_MAP);
    yd__value *list = yd__value_new(&arena, YD__VALUE_LIST);
    yd__value_push(&arena, list, yd__value_real(&arena, 0.1));
    yd__value_push(&arena, list, yd__value_real(&arena, NAN));
    yd__value_push(&arena, list, yd__value_bool(&arena, true));
    yd__value_set(&arena, map, "a\"b", list);
    yd__value_pair(&arena, map, yd__value_int(&arena, -7), yd__value_new(&arena, YD__VALUE_MAP));
    yd__value_set(&arena, map, "name", yd__value_text(&arena, "\\\n\x1B\xC3\xA9\xE9"));
    yd__json_write(map, &out);
    CHECK_TEXT(out.data, "{\n"
                         "  \"a\\\"b\": [\n"
                         "    0.1,\n"
                         "    null,\n"
                         "    true\n"
                         "  ],\n"
                         "  \"-7\": {},\n"
                         "  \"name\": \"\\\\\\u000a\\u001b\xC3\xA9\\ufffd\"\n"
                         "}\n");
    yd__buffer_free(&out);
    yd__arena_free(&arena);
}
