/* Functions with awkward frames. Each calls back with the frame live. */
#define _GNU_SOURCE
#include <alloca.h>
#include <stddef.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

typedef void callback(void);

#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

void with_alloca(callback *call, size_t size) {
    char *bytes = alloca(size);
    KEEP(bytes);
    call();
    KEEP(bytes);
}

/* Two frames whose sizes vary while their sum does not, so that the callback's stack pointer stays. */
void with_two_allocas(callback *call, size_t size) {
    char *bytes = alloca(1024 - size);
    KEEP(bytes);
    with_alloca(call, size);
    KEEP(bytes);
}

/* gcc finds this frame's caller through a pointer saved in the frame. */
void realigned(callback *call, size_t size) {
    _Alignas(128) char aligned[128];
    char *bytes = alloca(size);
    KEEP(aligned);
    KEEP(bytes);
    call();
    KEEP(bytes);
}

void through_plt_and_vdso(callback *call, size_t unused) {
    struct timespec now;
    getppid();
    clock_gettime(CLOCK_MONOTONIC, &now);
    call();
    KEEP(&now);
}

/* `stack` is the lowest of 256 KiB. */
void on_fiber(callback *call, size_t stack) {
    ucontext_t fiber, back;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = (void *)stack, .ss_size = 256 << 10};
    fiber.uc_link = &back;
    makecontext(&fiber, call, 0);
    swapcontext(&back, &fiber);
}

#define FUNCTION(name, body) \
    __asm__(".pushsection .text\n.globl " #name "\n.type " #name ",%function\n" #name ":\n" body \
            ".size " #name ", . - " #name "\n.popsection\n")

#ifdef __x86_64__

#define SAVE_FP ".cfi_startproc\n push %rbp\n .cfi_def_cfa_offset 16\n .cfi_offset %rbp, -16\n"
#define RESTORE_FP "pop %rbp\n .cfi_def_cfa %rsp, 8\n ret\n .cfi_endproc\n"

/* As in OpenSSL's and ring's assembly: the CFA is the word at the stack pointer plus 8, plus 16. */
FUNCTION(like_openssl,
    SAVE_FP "mov %rsp, %rax\n sub $64, %rsp\n and $-64, %rsp\n mov %rax, 8(%rsp)\n"
    ".cfi_escape 0x0f, 5, 0x77, 8, 0x06, 0x23, 16\n"
    "mov %rsi, %rbp\n call *%rdi\n mov 8(%rsp), %rsp\n" RESTORE_FP);

/* Keeps its argument in the frame pointer register, and says so. */
FUNCTION(with_spare_fp, SAVE_FP "mov %rsi, %rbp\n call *%rdi\n" RESTORE_FP);

/* The same, while claiming that it is a frame pointer. */
FUNCTION(with_junk_fp,
    SAVE_FP "mov %rsi, %rbp\n .cfi_def_cfa_register %rbp\n call *%rdi\n" RESTORE_FP);

/* Runs the callback on the stack that ends at the argument, as stacker does. */
FUNCTION(on_linked_stack,
    SAVE_FP "mov %rsp, %rbp\n .cfi_def_cfa_register %rbp\n"
    "mov %rsi, %rsp\n call *%rdi\n mov %rbp, %rsp\n" RESTORE_FP);

FUNCTION(without_rules, "push %rsi\n call *%rdi\n pop %rsi\n ret\n");

/* Its rules take the argument for the return address. */
FUNCTION(with_wrong_rules,
    ".cfi_startproc\n push %rsi\n call *%rdi\n pop %rsi\n ret\n .cfi_endproc\n");

/* Its rules put the caller a gigabyte away. */
FUNCTION(with_wild_rules,
    ".cfi_startproc\n push %rsi\n .cfi_def_cfa_offset 0x40000000\n"
    "call *%rdi\n pop %rsi\n ret\n .cfi_endproc\n");

#else /* The same for aarch64. */

#define SAVE_FP \
    ".cfi_startproc\n stp x29, x30, [sp, -16]!\n .cfi_def_cfa_offset 16\n" \
    ".cfi_offset x29, -16\n .cfi_offset x30, -8\n"
#define RESTORE_FP "ldp x29, x30, [sp], 16\n .cfi_def_cfa sp, 0\n ret\n .cfi_endproc\n"
#define PUSH "stp x1, x30, [sp, -16]!\n"
#define CALL_AND_POP "blr x0\n ldp x1, x30, [sp], 16\n ret\n"

FUNCTION(like_openssl,
    SAVE_FP "mov x9, sp\n sub x10, x9, 64\n and sp, x10, -64\n str x9, [sp, 8]\n"
    ".cfi_escape 0x0f, 5, 0x8f, 8, 0x06, 0x23, 16\n"
    "mov x29, x1\n blr x0\n ldr x9, [sp, 8]\n mov sp, x9\n" RESTORE_FP);

FUNCTION(with_spare_fp, SAVE_FP "mov x29, x1\n blr x0\n" RESTORE_FP);

FUNCTION(with_junk_fp, SAVE_FP "mov x29, x1\n .cfi_def_cfa_register x29\n blr x0\n" RESTORE_FP);

FUNCTION(on_linked_stack,
    SAVE_FP "mov x29, sp\n .cfi_def_cfa_register x29\n"
    "mov sp, x1\n blr x0\n mov sp, x29\n" RESTORE_FP);

FUNCTION(without_rules, PUSH CALL_AND_POP);

FUNCTION(with_wrong_rules,
    ".cfi_startproc\n" PUSH ".cfi_def_cfa_offset 16\n .cfi_offset x30, -16\n"
    CALL_AND_POP ".cfi_endproc\n");

FUNCTION(with_wild_rules,
    ".cfi_startproc\n" PUSH ".cfi_def_cfa_offset 0x40000000\n .cfi_offset x30, -8\n"
    CALL_AND_POP ".cfi_endproc\n");

#endif
