#include "fiber.h"

#include "memory.h"

/* Each pushes the registers that a callee must keep, swaps stacks, and pops them. */
#if defined(__x86_64__)
asm(R"(
    .pushsection .text
    .globl emu_switch_context
    .type emu_switch_context, @function
    .p2align 4
emu_switch_context:
    pushq %rbp
    pushq %rbx
    pushq %r12
    pushq %r13
    pushq %r14
    pushq %r15
    movq %rsp, (%rdi)
    movq %rsi, %rsp
    popq %r15
    popq %r14
    popq %r13
    popq %r12
    popq %rbx
    popq %rbp
    ret
    .size emu_switch_context, . - emu_switch_context
    .popsection
)");
/* Six registers, the address to resume at, and the slot of the entry's own return address. */
constexpr int FRAME_WORDS = 8, RESUME_WORD = 6;
#elif defined(__aarch64__)
asm(R"(
    .pushsection .text
    .globl emu_switch_context
    .type emu_switch_context, %function
    .p2align 4
emu_switch_context:
    stp x29, x30, [sp, -160]!
    stp x19, x20, [sp, 16]
    stp x21, x22, [sp, 32]
    stp x23, x24, [sp, 48]
    stp x25, x26, [sp, 64]
    stp x27, x28, [sp, 80]
    stp d8, d9, [sp, 96]
    stp d10, d11, [sp, 112]
    stp d12, d13, [sp, 128]
    stp d14, d15, [sp, 144]
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    ldp x19, x20, [sp, 16]
    ldp x21, x22, [sp, 32]
    ldp x23, x24, [sp, 48]
    ldp x25, x26, [sp, 64]
    ldp x27, x28, [sp, 80]
    ldp d8, d9, [sp, 96]
    ldp d10, d11, [sp, 112]
    ldp d12, d13, [sp, 128]
    ldp d14, d15, [sp, 144]
    ldp x29, x30, [sp], 160
    ret
    .size emu_switch_context, . - emu_switch_context
    .popsection
)");
constexpr int FRAME_WORDS = 20, RESUME_WORD = 1;
#else
#error "the emulator runs on x86-64 and aarch64"
#endif

namespace emu
{

static auto &free_stacks = *new std::vector<char *>;

char *take_stack()
{
    constexpr size_t STACK_BYTES = 128 << 10;
    static size_t made;
    /* Tops are staggered, or they would all compete for the same cache sets. */
    if (free_stacks.empty())
        return map_fenced(STACK_BYTES, "a thread's stack") + STACK_BYTES - made++ % 64 * 832;
    char *stack = free_stacks.back();
    free_stacks.pop_back();
    return stack;
}

void return_stack(char *stack)
{
    free_stacks.push_back(stack);
}

void *make_context(char *stack, void (*entry)())
{
    uintptr_t *frame = (uintptr_t *)stack - FRAME_WORDS;
    memset(frame, 0, FRAME_WORDS * sizeof *frame);
    frame[RESUME_WORD] = (uintptr_t)entry;
    return frame;
}

} // namespace emu
