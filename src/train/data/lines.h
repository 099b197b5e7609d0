/* Walks the lines of a label file or an image list, however an editor saved them. */
#ifndef YD__TRAIN_DATA_LINES_H
#define YD__TRAIN_DATA_LINES_H

#include "base/common.h"

#include <string.h>

typedef struct yd__lines {
    const char *next, *end;
    const char *text; /* the current line, without the blanks around it */
    size_t length;
    int number; /* from 1 */
} yd__lines;

static inline bool yd__lines_is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static inline yd__lines yd__lines_of(const char *text, size_t size)
{
    yd__lines lines = YD__ZERO;
    bool has_bom = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0;
    lines.next = has_bom ? text + 3 : text;
    lines.end = text + size;
    return lines;
}

/* Moves to the next line that is not blank. A line ends with LF, CRLF or CR. */
static inline bool yd__lines_advance(yd__lines *lines)
{
    while (lines->next < lines->end) {
        const char *start = lines->next, *stop = start;
        while (stop < lines->end && *stop != '\n' && *stop != '\r') stop++;
        bool is_crlf = lines->end - stop >= 2 && stop[0] == '\r' && stop[1] == '\n';
        lines->next = stop + (stop < lines->end) + is_crlf;
        lines->number++;
        while (start < stop && yd__lines_is_blank(*start)) start++;
        while (start < stop && yd__lines_is_blank(stop[-1])) stop--;
        lines->text = start;
        lines->length = (size_t)(stop - start);
        if (lines->length > 0) return true;
    }
    return false;
}

#endif
