#include "dist/close_on_fork.h"

#include <pthread.h>
#include <unistd.h>

/* Global, since fork handlers take no argument. */
static struct {
    pthread_once_t once;
    pthread_mutex_t mutex;
    yd__close_on_fork *first;
} yd__fork_list = {PTHREAD_ONCE_INIT, PTHREAD_MUTEX_INITIALIZER, NULL};

static void yd__fork_list_lock(void)
{
    pthread_mutex_lock(&yd__fork_list.mutex);
}

static void yd__fork_list_unlock(void)
{
    pthread_mutex_unlock(&yd__fork_list.mutex);
}

static void yd__fork_list_close_in_child(void)
{
    for (const yd__close_on_fork *entry = yd__fork_list.first; entry; entry = entry->next) {
        for (int i = 0; i < entry->count; i++) {
            if (entry->fds[i] >= 0) close(entry->fds[i]);
            entry->fds[i] = -1;
        }
    }
    yd__fork_list.first = NULL;
    yd__fork_list_unlock();
}

static void yd__fork_list_register(void)
{
    pthread_atfork(yd__fork_list_lock, yd__fork_list_unlock, yd__fork_list_close_in_child);
}

void yd__close_on_fork_add(yd__close_on_fork *entry, int *fds, int count)
{
    pthread_once(&yd__fork_list.once, yd__fork_list_register);
    entry->fds = fds;
    entry->count = count;
    yd__fork_list_lock();
    entry->next = yd__fork_list.first;
    yd__fork_list.first = entry;
    yd__fork_list_unlock();
}

void yd__close_on_fork_remove(yd__close_on_fork *entry)
{
    yd__fork_list_lock();
    yd__close_on_fork **link = &yd__fork_list.first;
    while (*link && *link != entry) link = &(*link)->next;
    if (*link) *link = entry->next;
    yd__fork_list_unlock();
}
