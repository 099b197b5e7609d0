/* Stacks, and switching between them without a system call. A context is a saved stack pointer. */
#ifndef TESTS_GPU_EMULATOR_FIBER_H
#define TESTS_GPU_EMULATOR_FIBER_H

extern "C" void emu_switch_context(void **save, void *resume);

namespace emu
{

/* A stack is known by its top. */
char *take_stack();
void return_stack(char *stack);

/* A context that calls `entry`, which must not return. */
void *make_context(char *stack, void (*entry)());

} // namespace emu

#endif
