/* Device and pinned memory: poisoned, fenced, and open only while device work runs. */
#ifndef TESTS_GPU_EMULATOR_MEMORY_H
#define TESTS_GPU_EMULATOR_MEMORY_H

#include "state.h"

namespace emu
{

/* Bytes of this are NaN in every floating-point type, and -1 in integers. */
constexpr int POISON = 0xff;

/* A red zone reads as NaN too, but a stray copy of poison still changes it. */
void fill_red_zone(char *begin, char *end);
const char *find_damage(const char *begin, const char *end);

/* Pages with none mapped on either side. `what` names them in reports. */
char *map_fenced(size_t bytes, const char *what);

bool is_emulated_address(const void *address);
std::string describe_address(const void *address);

/* Faults unless the GPU may use all of the range, and `address` is a multiple of `alignment`. */
void require_device_range(const char *what, const Gpu &gpu, const void *address, size_t bytes,
                          size_t alignment);

/* Makes each word that points into pageable host memory fault if it is followed. */
void disarm_host_pointers(void *words, size_t bytes);

/* While one lives, this thread is the GPU: it may use the GPU's memory, and faults name `what`.
 * Its end checks the red zones. */
class DeviceWork
{
  public:
    DeviceWork(const Gpu &gpu, const char *what, void (*kernel)() = nullptr);
    ~DeviceWork();
};

/* Memory stays open from one piece of work to the next, until this. */
void close_memory();

} // namespace emu

#endif
