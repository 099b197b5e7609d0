/* The search for NVIDIA's libraries, with copies of the C library's libm in their place. */
#include "cuda/base/library.cuh"

#include "support/test.h"

#include <dlfcn.h>
#include <initializer_list>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *path_of(void *library)
{
    link_map *map = nullptr;
    CHECK(library);
    CHECK_EQ(dlinfo(library, RTLD_DI_LINKMAP, &map), 0);
    return map->l_name;
}

static const char *absolute(const char *path)
{
    char folder[PATH_MAX];
    CHECK(getcwd(folder, sizeof folder));
    return test_format("%s/%s", folder, path);
}

static void put_library(const char *folder, const char *name)
{
    size_t size = 0;
    const char *bytes = test_read_file(path_of(dlopen("libm.so.6", RTLD_NOW)), &size);
    test_write_bytes(test_format("%s/%s", folder, name), bytes, size);
}

static void put_program(const char *path)
{
    test_write_file(path, "");
    CHECK_EQ(chmod(path, 0700), 0);
}

static void forget_environment()
{
    for (const char *name :
         {"CUDA_HOME", "CUDA_PATH", "PATH", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "HOME"})
        CHECK_EQ(unsetenv(name), 0);
}

static yd_status search(const char *name, void **library)
{
    return yd__library_search(name, "cosf", library, &test_error);
}

static void check_found(const char *name, const char *folder)
{
    void *library = nullptr;
    char real[PATH_MAX], wanted[PATH_MAX];
    CHECK_OK(search(name, &library));
    CHECK_TEXT(realpath(path_of(library), real),
               realpath(test_format("%s/%s", folder, name), wanted));
}

TEST(each_usual_place_is_searched)
{
    const struct {
        const char *variable, *value, *folder;
    } places[] = {
        {"CUDA_HOME", "toolkit", "toolkit/lib64"},
        {"CUDA_PATH", "wheel/cu13", "wheel/cu13/lib"},
        {"PATH", "cuda/bin", "cuda/lib64"},
        {"PYTHONPATH", "target", "target/nvidia/nccl/lib"},
        {"VIRTUAL_ENV", "my env [2]", "my env [2]/lib/python3.12/site-packages/nvidia/cu13/lib"},
        {"CONDA_PREFIX", "conda", "conda/lib/python3.10/site-packages/nvidia/cublas/lib"},
        {"CONDA_PREFIX", "conda", "conda/lib"},
        {"PATH", "usr/bin", "usr/local/lib/python3.11/dist-packages/nvidia/nccl/lib"},
        {"PATH", "pyenv/shims", "pyenv/versions/3.11/lib/python3.11/site-packages/nvidia/nccl/lib"},
        {"HOME", "home", "home/.local/lib/python3.9/site-packages/nvidia/nccl/lib"},
    };
    put_program("cuda/bin/nvcc");
    put_program("usr/bin/python3");
    put_program("pyenv/shims/python3");
    for (const auto &place : places) {
        const char *name = test_format("libplace%d.so.2", (int)(&place - places));
        void *library = nullptr;
        test_context = place.folder;
        forget_environment();
        put_library(place.folder, name);
        CHECK_REFUSED(search(name, &library), test_format("there is no %s on the loader's", name));
        CHECK_EQ(setenv(place.variable, absolute(place.value), 1), 0);
        check_found(name, place.folder);
    }
}

TEST(the_loaders_path_needs_no_variable)
{
    void *library = nullptr;
    forget_environment();
    CHECK_OK(search("libm.so.6", &library));
    CHECK(dlsym(library, "sinf"));
}

TEST(a_useless_copy_is_named_or_passed_over)
{
    void *library = nullptr;
    forget_environment();
    test_write_file("toolkit/lib64/libbroken.so.2", "not a library");
    CHECK_EQ(setenv("CUDA_HOME", absolute("toolkit"), 1), 0);
    CHECK_REFUSED(search("libbroken.so.2", &library), "toolkit/lib64/libbroken.so.2");
    put_library("packages/nvidia/nccl/lib", "libbroken.so.2");
    CHECK_EQ(setenv("PYTHONPATH", test_format("/nowhere::%s", absolute("packages")), 1), 0);
    check_found("libbroken.so.2", "packages/nvidia/nccl/lib");
    CHECK_REFUSED(yd__library_search("libm.so.6", "ncclNewer", &library, &test_error), "too old");
}

TEST(the_working_folder_is_never_searched)
{
    void *library = nullptr;
    forget_environment();
    put_library("nvidia/nccl/lib", "libhere.so.2");
    CHECK_EQ(setenv("PYTHONPATH", ":.", 1), 0);
    CHECK_REFUSED(search("libhere.so.2", &library), "there is no libhere.so.2");
}
