/* Machine code and frame rules for each CPU, as lists of bytes. Each function takes one argument. */

#pragma once

#include <elf.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define PAGE ((long)getpagesize())

#if defined(__x86_64__)

enum { MACHINE = EM_X86_64, SLOWNESS = 1, CALLER_SIZE = 11 };

#define NOP 0x90
#define RETURN 0xc3

/* A CIE's two factors and its return register, and five bytes of the rules that hold at a function's entry. */
#define CIE_FACTORS 1, 0x78, 16
#define ENTRY_RULES 0x0c, 7, 8, 0x90, 1

/* It calls its argument from a frame of `size` bytes, which counts the return address. The six bytes of rules say
   that the size is `said`.
   sub $size - 8, %rsp; call *%rdi; add $size - 8, %rsp; ret */
#define CALLER(size) 0x48, 0x83, 0xec, (size) - 8, 0xff, 0xd7, 0x48, 0x83, 0xc4, (size) - 8, RETURN
#define CALLER_RULES(size, said) 0x44, 0x0e, (said), 0x46, 0x0e, 8

/* The same with a frame pointer, and the rules for its call.
   push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret */
#define FRAMED_CALLER 0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, RETURN
#define FRAMED_RULES 0x0c, 6, 16, 0x86, 2

/* push %rbp; xor %ebp, %ebp; call *%rdi; pop %rbp; ret */
#define CHAIN_BREAKER 0x55, 0x31, 0xed, 0xff, 0xd7, 0x5d, RETURN

/* A frame that gdb understands only as a function's very first instructions, and one that it never does.
   push %rbp; mov %rsp, %rbp; push %rdi twice; call *%rdi; leave; ret */
#define LARGER_FRAMED_CALLER 0x55, 0x48, 0x89, 0xe5, 0x57, 0x57, 0xff, 0xd7, 0xc9, RETURN
#define OBSCURE_CALLER CALLER(48)

/* It counts down from its argument.
   again: dec %rdi; jnz again; ret */
#define COUNTER 0x48, 0xff, 0xcf, 0x75, 0xfb, RETURN

/* The same in a frame of 32 bytes, which only its rules lead out of. */
#define FRAMED_COUNTER 0x48, 0x83, 0xec, 24, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x48, 0x83, 0xc4, 24, RETURN
#define FRAMED_COUNTER_RULES 0x44, 0x0e, 32, 0x49, 0x0e, 8

/* It saves a register and changes that, and its rules say in which word of its frame, where 2 is right.
   push %rbx; xor %ebx, %ebx; push %rbx twice; call *%rdi; three pops; ret */
#define KEPT_REGISTER "rbx"
#define SAVING_CALLER 0x53, 0x31, 0xdb, 0x53, 0x53, 0xff, 0xd7, 0x5b, 0x5b, 0x5b, RETURN
#define SAVING_RULES(word) 0x45, 0x0e, 32, 0x83, (word)

/* push $0; call *%rdi; ud2 */
#define ENDLESS_CALLER 0x6a, 0, 0xff, 0xd7, 0x0f, 0x0b
#define ENDLESS_RULES 0x42, 0x0e, 16

/* It jumps through a register to its call. Its rules lead to the return address, or else to one on the stack.
   push %rsp; lea 2(%rip), %rax; jmp *%rax; call *%rdi; pop %rax; ret */
#define JUMPING_CALLER 0x54, 0x48, 0x8d, 0x05, 2, 0, 0, 0, 0xff, 0xe0, 0xff, 0xd7, 0x58, RETURN
#define JUMPING_RULES(are_right) 0x41, 0x0e, (unsigned char)((are_right) ? 16 : 8)

#elif defined(__aarch64__)

/* In an emulator, code must run this many times as long to be sampled as often. */
enum { MACHINE = EM_AARCH64, SLOWNESS = 8, CALLER_SIZE = 16 };

#define WORD(word) (word) & 0xff, (word) >> 8 & 0xff, (word) >> 16 & 0xff, (word) >> 24
#define NOP WORD(0xd503201f)
#define RETURN WORD(0xd65f03c0)

/* blr x0; stp x29, x30, [sp, #-16]!; ldp x29, x30, [sp], #16; mov x29, sp */
#define CALL_ARGUMENT WORD(0xd63f0000)
#define PUSH_RECORD WORD(0xa9bf7bfd)
#define POP_RECORD WORD(0xa8c17bfd)
#define SET_FRAME_POINTER WORD(0x910003fd)

/* str x30, [sp, #-size]!; ldr x30, [sp], #size */
#define PUSH_LINK(size) WORD(0xf8000ffeU | (512 - (size)) << 12)
#define POP_LINK(size) WORD(0xf84007feU | (size) << 12)

#define CIE_FACTORS 1, 0x78, 30
#define ENTRY_RULES 0x0c, 31, 0, 0, 0

#define CALLER(size) PUSH_LINK(size), CALL_ARGUMENT, POP_LINK(size), RETURN
#define CALLER_RULES(size, said) 0x44, 0x0e, (said), 0x9e, (size) / 8, 0

#define FRAMED_CALLER PUSH_RECORD, SET_FRAME_POINTER, CALL_ARGUMENT, POP_RECORD, RETURN
#define FRAMED_RULES 0x0c, 29, 16, 0x9d, 2, 0x9e, 1

/* mov x29, #0 */
#define CHAIN_BREAKER PUSH_RECORD, WORD(0xd280001d), CALL_ARGUMENT, POP_RECORD, RETURN

/* gdb gives up at a branch, even at one to the next instruction. */
#define LARGER_FRAMED_CALLER FRAMED_CALLER
#define OBSCURE_CALLER WORD(0x14000001), CALLER(48)

/* again: subs x0, x0, #1; b.ne again */
#define COUNT_DOWN WORD(0xf1000400), WORD(0x54ffffe1)
#define COUNTER COUNT_DOWN, RETURN

/* An unwinder that has no rules tries the link register, so this changes that, as a call would.
   mov x30, #4 */
#define FRAMED_COUNTER PUSH_LINK(32), WORD(0xd280009e), COUNT_DOWN, POP_LINK(32), RETURN
#define FRAMED_COUNTER_RULES 0x44, 0x0e, 32, 0x9e, 4, 0

/* stp x19, x30, [sp, #-16]!; mov x19, #0; str x19, [sp, #-16]!; blr x0; add sp, sp, #16; ldp x19, x30, [sp], #16 */
#define KEPT_REGISTER "x19"
#define SAVING_CALLER                                                                                                  \
  WORD(0xa9bf7bf3), WORD(0xd2800013), WORD(0xf81f0ff3), CALL_ARGUMENT, WORD(0x910043ff), WORD(0xa8c17bf3), RETURN
#define SAVING_RULES(word) 0x4c, 0x0e, 32, 0x9e, 1, 0x93, (word)

/* brk #0 */
#define ENDLESS_CALLER PUSH_LINK(16), CALL_ARGUMENT, WORD(0xd4200000)
#define ENDLESS_RULES 0x44, 0x0e, 16, 0x9e, 2

/* mov x1, sp; stp x1, x30, [sp, #-16]!; adr x1, +8; br x1; blr x0; ldp x1, x30, [sp], #16 */
#define JUMPING_CALLER                                                                                                 \
  WORD(0x910003e1), WORD(0xa9bf7be1), WORD(0x10000041), WORD(0xd61f0020), CALL_ARGUMENT, WORD(0xa8c17be1), RETURN
#define JUMPING_RULES(are_right) 0x48, 0x0e, 16, 0x9e, (unsigned char)((are_right) ? 1 : 2)

#endif

/* AArch64's breakpoint would be run again after its handler. */
static inline void take_a_trap(void) {
#ifdef __x86_64__
  __asm__ volatile("int3");
#else
  raise(SIGTRAP);
#endif
}

static inline char *put_code(char *at, const void *bytes, size_t size) {
  memcpy(at, bytes, size);
  __builtin___clear_cache(at, at + size);
  return at;
}

#define PUT_CODE(at, ...) put_code(at, (unsigned char[]){__VA_ARGS__}, sizeof((unsigned char[]){__VA_ARGS__}))
