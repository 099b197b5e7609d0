#include "dist/launcher/nccl_defaults.h"

#include "base/file.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum { YD__NCCL_CONF_LIMIT = 1 << 20 };

/* As NCCL reads the file: NAME=VALUE from the first column. */
static bool yd__nccl_conf_sets(const char *path, const char *name)
{
    yd__buffer text = YD__ZERO;
    yd_error unreadable; /* NCCL ignores such a file too */
    bool sets = false;
    if (yd__file_read(path, YD__NCCL_CONF_LIMIT, &text, &unreadable) == YD_OK)
        for (const char *at = text.data; !sets && (at = strstr(at, name)) != NULL; at++)
            sets = (at == text.data || at[-1] == '\n') && at[strlen(name)] == '=';
    yd__buffer_free(&text);
    return sets;
}

/* The environment wins over NCCL's files, so a default put there would override them. */
static bool yd__nccl_user_sets(const char *name)
{
    const char *own = getenv("NCCL_CONF_FILE"), *home = getenv("HOME");
    char in_home[1024];
    yd__format(in_home, sizeof in_home, "%s/.nccl.conf", home ? home : "");
    return getenv(name) || yd__nccl_conf_sets(own && own[0] ? own : in_home, name) ||
           yd__nccl_conf_sets("/etc/nccl.conf", name);
}

/* By default NCCL picks among algorithms that add in different orders, and NVLS, which adds in the
 * switch, is not deterministic. */
void yd__nccl_set_defaults(void)
{
    if (yd__nccl_user_sets("NCCL_ALGO")) return;
    setenv("NCCL_ALGO", "Ring", 0);
    if (!yd__nccl_user_sets("NCCL_NVLS_ENABLE")) setenv("NCCL_NVLS_ENABLE", "0", 0);
}
