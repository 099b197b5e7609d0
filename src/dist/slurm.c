#include "dist/slurm.h"

#include "base/text.h"

#include <limits.h>
#include <string.h>

static size_t yd__slurm_digits(const char *text)
{
    return strspn(text, "0123456789");
}

bool yd__slurm_first_host(const char *list, char *host, size_t size)
{
    size_t length = 0;
    while (*list && *list != ',') {
        const bool is_range = *list == '[';
        const char *part = list + is_range;
        const size_t count = is_range ? yd__slurm_digits(part) : strcspn(part, "[],");
        const char *close = is_range ? strchr(part, ']') : NULL;
        if (count == 0 || length + count >= size || (is_range && !close)) return false;
        memcpy(host + length, part, count);
        length += count;
        list = is_range ? close + 1 : part + count;
    }
    host[length] = '\0';
    return length > 0;
}

static bool yd__slurm_take_number(const char **text, int64_t *number)
{
    const char *start = *text;
    *text += yd__slurm_digits(start);
    return yd__parse_int(start, (size_t)(*text - start), number) && *number <= INT_MAX;
}

int yd__slurm_tasks_on_node(const char *counts, int node)
{
    for (int64_t passed = 0;; counts++) {
        int64_t tasks = 0, nodes = 1;
        if (!yd__slurm_take_number(&counts, &tasks)) return 0;
        if (yd__starts_with(counts, "(x")) {
            counts += 2;
            if (!yd__slurm_take_number(&counts, &nodes) || *counts++ != ')') return 0;
        }
        passed += nodes;
        if (node < passed) return (int)tasks;
        if (*counts != ',') return 0;
    }
}
