#include "dist/machine.h"

#include "base/cores.h"
#include "base/file.h"
#include "base/random.h"
#include "base/text.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* What a rank tells the others. Each call fills the part that it needs. */
typedef struct yd__resident {
    uint64_t machine;
    uint64_t key, budget;
    uint64_t process, file, inode; /* of the memory, if this rank made it */
} yd__resident;

/* Equal for processes that can open each other's files through /proc. Host names would not do:
 * containers on one machine may share theirs, and so may cloned machines. */
static uint64_t yd__machine_identity(void)
{
    yd__buffer boot = YD__ZERO;
    yd_error ignored;
    char host[256] = "";
    struct stat processes;
    uint64_t identity = 0;
    if (yd__file_read("/proc/sys/kernel/random/boot_id", 256, &boot, &ignored) == YD_OK)
        identity = yd__hash(identity, boot.data, boot.size);
    else if (gethostname(host, sizeof host - 1) == 0)
        identity = yd__hash(identity, host, strlen(host));
    yd__buffer_free(&boot);
    if (stat("/proc/self/ns/pid", &processes) == 0)
        identity = yd__hash(identity, &processes.st_ino, sizeof processes.st_ino);
    return identity;
}

/* Leaves every rank's yd__resident in `all`, which is to be freed whatever the result. */
static yd_status yd__machine_meet(yd__group *group, yd__resident *self, yd__buffer *all,
                                  yd_error *err)
{
    yd__buffer mine = YD__ZERO;
    self->machine = yd__machine_identity();
    yd__buffer_append(&mine, self, sizeof *self);
    const yd_status status = yd__group_gather(group, &mine, all, NULL, err);
    yd__buffer_free(&mine);
    return status;
}

static const yd__resident *yd__machine_resident(const yd__buffer *all, int rank)
{
    return (const yd__resident *)(const void *)all->data + rank;
}

yd_status yd__machine_find_alike(yd__group *group, uint64_t key, bool *is_alike, yd_error *err)
{
    yd__resident self = YD__ZERO;
    yd__buffer all = YD__ZERO;
    self.key = key;
    const yd_status status = yd__machine_meet(group, &self, &all, err);
    for (int rank = 0; status == YD_OK && rank < yd__group_size(group); rank++) {
        const yd__resident *other = yd__machine_resident(&all, rank);
        is_alike[rank] = other->machine == self.machine && other->key == key;
    }
    yd__buffer_free(&all);
    return status;
}

yd_status yd__machine_cores(yd__group *group, int *cores, yd_error *err)
{
    const yd__cores allowed = yd__allowed_cores();
    yd__resident self = YD__ZERO;
    yd__buffer all = YD__ZERO;
    int neighbours = 0, rivals = 0;
    self.key = allowed.mask_hash;
    const yd_status status = yd__machine_meet(group, &self, &all, err);
    for (int rank = 0; status == YD_OK && rank < yd__group_size(group); rank++) {
        const yd__resident *other = yd__machine_resident(&all, rank);
        neighbours += other->machine == self.machine;
        rivals += other->machine == self.machine && other->key == self.key;
    }
    yd__buffer_free(&all);
    *cores = YD__MIN(allowed.in_mask / YD__MAX(rivals, 1), allowed.quota / YD__MAX(neighbours, 1));
    *cores = YD__MAX(*cores, 1);
    return status;
}

/* A file without a name, unlike one in /dev/shm, cannot outlive a killed job, and is not held to
 * the 64 MB that containers allow there. Returns its descriptor, or -1. */
static int yd__commons_make(size_t bytes, const char *folder, yd__resident *self)
{
    struct stat facts;
    struct rlimit limit;
    /* `ulimit -f` holds for a file in memory too, and going over it raises SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) return -1;
    const int file = folder ? yd__file_unnamed(folder) : yd__file_in_memory("yolodist-cache");
    if (file < 0) return -1;
    /* A disk that filled up later would be a SIGBUS. */
    if ((folder ? posix_fallocate(file, 0, (off_t)bytes) : ftruncate(file, (off_t)bytes)) != 0 ||
        fstat(file, &facts) != 0) {
        close(file);
        return -1;
    }
    self->process = (uint64_t)getpid();
    self->file = (uint64_t)file;
    self->inode = facts.st_ino;
    return file;
}

/* `file` may be -1, for that of the maker. */
static void *yd__commons_map(const yd__resident *maker, int file, size_t bytes)
{
    char path[64];
    struct stat facts;
    yd__format(path, sizeof path, "/proc/%d/fd/%d", (int)maker->process, (int)maker->file);
    const int opened = file < 0 && maker->process > 0 ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *memory = MAP_FAILED;
    file = YD__MAX(file, opened);
    if (file >= 0 && fstat(file, &facts) == 0 && facts.st_ino == maker->inode &&
        (size_t)facts.st_size == bytes)
        memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (opened >= 0) close(opened);
    return memory == MAP_FAILED ? NULL : memory;
}

/* The lowest rank of each machine makes the memory. */
yd_status yd__commons_open(yd__group *group, size_t bytes, const char *folder, size_t *budget,
                           yd__commons *commons, yd_error *err)
{
    yd__resident self = YD__ZERO;
    yd__buffer all = YD__ZERO;
    int maker = 0, sharers = 0, file = -1;
    memset(commons, 0, sizeof *commons);
    self.budget = *budget;
    yd_status status = yd__machine_meet(group, &self, &all, err);
    for (int rank = yd__group_size(group) - 1; status == YD_OK && rank >= 0; rank--) {
        if (yd__machine_resident(&all, rank)->machine != self.machine) continue;
        commons->allowance += yd__machine_resident(&all, rank)->budget;
        maker = rank;
        sharers++;
    }
    if (status == YD_OK && maker == yd__group_rank(group) &&
        (folder || bytes <= commons->allowance))
        file = yd__commons_make(bytes, folder, &self);
    if (status == YD_OK) status = yd__machine_meet(group, &self, &all, err);
    if (status == YD_OK) {
        commons->memory = yd__commons_map(yd__machine_resident(&all, maker), file, bytes);
        commons->bytes = bytes;
        if (commons->memory && !folder) *budget -= YD__MIN(*budget, bytes / YD__MAX(sharers, 1));
        status = yd__group_barrier(group, err); /* the file stays open until all have it */
    }
    if (file >= 0) close(file);
    if (status != YD_OK) yd__commons_close(commons);
    yd__buffer_free(&all);
    return status;
}

void yd__commons_close(yd__commons *commons)
{
    if (commons->memory) munmap(commons->memory, commons->bytes);
    commons->memory = NULL;
}
