/* Error codes, and reports that name the kernel and thread at fault. */
#include "memory.h"

#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cxxabi.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

namespace emu
{

thread_local Activity activity;
static thread_local cudaError_t last_error;

#define EMU_FORMAT(message, format)                                                                \
    char message[2048];                                                                            \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    vsnprintf(message, sizeof(message), format, arguments);                                        \
    va_end(arguments)

std::string text(const char *format, ...)
{
    EMU_FORMAT(message, format);
    return message;
}

void note(const char *format, ...)
{
    EMU_FORMAT(message, format);
    fprintf(stderr, "emulator: %s\n", message);
}

cudaError_t remember(cudaError_t code)
{
    return last_error = code;
}

cudaError_t refuse(cudaError_t code, const char *format, ...)
{
    EMU_FORMAT(message, format);
    note("%s", message);
    return remember(code);
}

void fault(const char *format, ...)
{
    EMU_FORMAT(message, format);
    fflush(stdout);
    note("%s", message);
    if (activity.kernel)
        note("  in kernel %s", function_name(activity.kernel).c_str());
    else if (activity.name)
        note("  in %s", activity.name);
    if (activity.in_thread)
        note("  at thread (%u, %u, %u) of block (%u, %u, %u)", threadIdx.x, threadIdx.y,
             threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z);
    _exit(EMULATOR_EXIT_FAULT);
}

/* Kernels are static, so only the executable's full symbol table knows them. */
static const char *find_symbol(const char *image, uintptr_t address)
{
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(image + header->e_shoff);
    uintptr_t linked = address - (getauxval(AT_ENTRY) - header->e_entry);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB) continue;
        const Elf64_Sym *symbols = (const Elf64_Sym *)(image + table->sh_offset);
        for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++)
            if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC && symbols[i].st_value == linked)
                return image + sections[table->sh_link].sh_offset + symbols[i].st_name;
    }
    return nullptr;
}

std::string function_name(void (*address)())
{
    std::string name = text("at %p", (void *)address);
    int file = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    if (file < 0) return name;
    size_t bytes = (size_t)lseek(file, 0, SEEK_END);
    void *image = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (image == MAP_FAILED) return name;
    if (const char *symbol = find_symbol((const char *)image, (uintptr_t)address)) {
        char *plain = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
        name = plain ? plain : symbol;
        free(plain);
    }
    munmap(image, bytes);
    return name;
}

static void report_signal(int number, siginfo_t *info, void *)
{
    if (activity.name && number == SIGFPE) fault("integer division by zero");
    if (activity.name && info->si_code == SI_KERNEL) /* x86 gives no address for these */
        fault("illegal access: pageable host memory, a wild pointer or a misaligned vector");
    if (activity.name) fault("illegal access to %s", describe_address(info->si_addr).c_str());
    if (number == SIGSEGV && is_emulated_address(info->si_addr))
        fault("host code touched %s", describe_address(info->si_addr).c_str());
    signal(number, SIG_DFL);
    raise(number);
}

void catch_faults()
{
    /* A thread whose stack has overflowed needs another to report on. */
    static thread_local char report_stack[1 << 16];
    static thread_local bool caught;
    if (caught) return;
    caught = true;
    stack_t stack = {report_stack, 0, sizeof report_stack};
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = report_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigset_t faults;
    sigemptyset(&faults);
    for (int number : {SIGSEGV, SIGBUS, SIGFPE}) {
        sigaction(number, &action, nullptr);
        sigaddset(&faults, number);
    }
    pthread_sigmask(SIG_UNBLOCK, &faults, nullptr);
}

struct ErrorWords {
    cudaError_t code;
    const char *name, *meaning;
};

static ErrorWords error_words(cudaError_t code)
{
#define EMU_ERROR(name, meaning)                                                                   \
    ErrorWords                                                                                     \
    {                                                                                              \
        name, #name, meaning                                                                       \
    }
    for (const ErrorWords &words : {
             EMU_ERROR(cudaSuccess, "no error"),
             EMU_ERROR(cudaErrorInvalidValue, "invalid argument"),
             EMU_ERROR(cudaErrorMemoryAllocation, "out of memory"),
             EMU_ERROR(cudaErrorInitializationError, "initialization error"),
             EMU_ERROR(cudaErrorInvalidConfiguration, "invalid launch geometry"),
             EMU_ERROR(cudaErrorNoDevice, "no CUDA device is visible"),
             EMU_ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
             EMU_ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
             EMU_ERROR(cudaErrorIllegalState, "not legal in this state"),
             EMU_ERROR(cudaErrorNotReady, "device not ready"),
             EMU_ERROR(cudaErrorStreamCaptureUnsupported, "not allowed during a capture"),
             EMU_ERROR(cudaErrorStreamCaptureInvalidated, "an earlier error voided the capture"),
             EMU_ERROR(cudaErrorStreamCaptureMerge, "two captures would merge"),
             EMU_ERROR(cudaErrorStreamCaptureUnmatched, "the capture began on another stream"),
             EMU_ERROR(cudaErrorStreamCaptureUnjoined, "the capture has unjoined work"),
             EMU_ERROR(cudaErrorStreamCaptureIsolation, "a capture depends on outside work"),
             EMU_ERROR(cudaErrorCapturedEvent, "the event was recorded in a capture"),
             EMU_ERROR(cudaErrorStreamCaptureWrongThread, "another thread began the capture"),
         })
        if (words.code == code) return words;
    return EMU_ERROR(cudaErrorUnknown, "unknown error");
}

} // namespace emu

const char *cudaGetErrorString(cudaError_t error)
{
    return emu::error_words(error).meaning;
}

const char *cudaGetErrorName(cudaError_t error)
{
    return emu::error_words(error).name;
}

cudaError_t cudaGetLastError()
{
    return std::exchange(emu::last_error, cudaSuccess);
}

/* What -fsanitize=alignment calls. The sanitizer's own library is not linked. */
struct MisalignedAccess {
    const char *file;
    unsigned line, column;
    const void *type;
    unsigned char log_alignment;
};

extern "C" void __ubsan_handle_type_mismatch_v1_abort(void *data, void *address)
{
    const MisalignedAccess *access = (const MisalignedAccess *)data;
    emu::fault("%s:%u: misaligned access: %p is not a multiple of %d", access->file, access->line,
               address, 1 << access->log_alignment);
}
