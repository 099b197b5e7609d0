#include "cuda/base/library.cuh"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Folders under a prefix, as patterns for glob. */
static const char *const yd__toolkit_folders[] = {"lib64", "lib"};
static const char *const yd__python_folders[] = {
    "lib*/python3*/*-packages/nvidia/*/lib",
    "local/lib*/python3*/*-packages/nvidia/*/lib", /* Debian's pip */
    "lib",                                         /* conda's own packages */
};
static const char *const yd__pyenv_folders[] = {"versions/*/lib/python3*/*-packages/nvidia/*/lib"};
static const char *const yd__package_folders[] = {"nvidia/*/lib"};

struct yd__library_query {
    const char *name, *symbol;
    void *found;
    char complaint[512]; /* about the first file that was there but of no use */
};

static void yd__library_try(yd__library_query *query, const char *path)
{
    if (query->found) return;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library && dlsym(library, query->symbol)) {
        query->found = library;
        return;
    }
    const char *why = dlerror();
    if (!query->complaint[0] && (library || strchr(path, '/')))
        snprintf(query->complaint, sizeof query->complaint, "%s%s", why,
                 library ? ", so it is too old" : "");
    if (library) dlclose(library);
}

/* A relative prefix is passed over, or the working folder would decide what code is loaded. */
template <size_t Count>
static void yd__library_try_under(yd__library_query *query, const char *prefix,
                                  const char *const (&folders)[Count])
{
    if (!prefix || prefix[0] != '/' || strlen(prefix) >= PATH_MAX) return;
    char pattern[3 * PATH_MAX], *end = pattern;
    for (const char *letter = prefix; *letter; letter++) {
        if (strchr("\\*?[", *letter)) *end++ = '\\';
        *end++ = *letter;
    }
    for (const char *folder : folders) {
        glob_t matches = {};
        snprintf(end, PATH_MAX, "/%s/%s", folder, query->name);
        if (!query->found && glob(pattern, 0, nullptr, &matches) == 0)
            for (size_t i = 0; i < matches.gl_pathc; i++)
                yd__library_try(query, matches.gl_pathv[i]);
        globfree(&matches);
    }
}

/* Calls `visit(folder)` for the entries of a variable such as PATH, until it returns true. */
template <typename Visit> static void yd__library_each_entry(const char *variable, Visit visit)
{
    for (const char *list = getenv(variable); list && *list;) {
        const int length = (int)strcspn(list, ":");
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", length, list);
        if (visit(folder)) return;
        list += length + (list[length] == ':');
    }
}

/* Under the parent of the folder in which the shell would find `program`. The program is not
 * resolved, since a virtual environment's python3 is a link out of it. */
template <size_t Count>
static void yd__library_try_beside(yd__library_query *query, const char *program,
                                   const char *const (&folders)[Count])
{
    yd__library_each_entry("PATH", [&](const char *folder) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, program);
        if (access(path, X_OK) != 0) return false;
        snprintf(path, sizeof path, "%s/..", folder);
        yd__library_try_under(query, path, folders);
        return true;
    });
}

static void yd__library_try_toolkits(yd__library_query *query)
{
    yd__library_try_under(query, getenv("CUDA_HOME"), yd__toolkit_folders);
    yd__library_try_under(query, getenv("CUDA_PATH"), yd__toolkit_folders);
    yd__library_try_beside(query, "nvcc", yd__toolkit_folders);
    yd__library_try_under(query, "/usr/local/cuda", yd__toolkit_folders);
}

static void yd__library_try_python(yd__library_query *query)
{
    yd__library_each_entry("PYTHONPATH", [&](const char *folder) {
        yd__library_try_under(query, folder, yd__package_folders);
        return false;
    });
    yd__library_try_under(query, getenv("VIRTUAL_ENV"), yd__python_folders);
    yd__library_try_under(query, getenv("CONDA_PREFIX"), yd__python_folders);
    yd__library_try_beside(query, "python3", yd__python_folders);
    yd__library_try_beside(query, "python3", yd__pyenv_folders);
    if (const char *home = getenv("HOME")) { /* pip install --user */
        char prefix[PATH_MAX];
        snprintf(prefix, sizeof prefix, "%s/.local", home);
        yd__library_try_under(query, prefix, yd__python_folders);
    }
}

yd_status yd__library_search(const char *name, const char *symbol, void **library, yd_error *err)
{
    yd__library_query query = {name, symbol, nullptr, ""};
    yd__library_try(&query, name);
    yd__library_try_toolkits(&query);
    yd__library_try_python(&query);
    *library = query.found;
    if (query.found) return YD_OK;
    if (query.complaint[0]) return YD__FAIL(err, YD_ERR_DEVICE, "%s", query.complaint);
    return YD__FAIL(err, YD_ERR_DEVICE,
                    "there is no %s on the loader's path, beside the CUDA Toolkit or in the Python "
                    "environment",
                    name);
}
