// Correct programs that a careless scanner would break. argv[1] names one; each prints "ok".
#define _GNU_SOURCE
#include <cpuid.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

// vpbroadcastq ymm0,xmm0; cpuid; ret. As data, among code.
#define BYTES 0xc4, 0xe2, 0x7d, 0x59, 0xc0, 0x0f, 0xa2, 0xc3
#define SPELL(...) #__VA_ARGS__
#define TEXT(...) SPELL(__VA_ARGS__)
static const unsigned char expected[] = {BYTES};
__asm__(".text\nret\nbetween: .byte " TEXT(BYTES) "\n");
extern const unsigned char between[];

__attribute__((noinline)) static int differs(const volatile unsigned char* bytes) {
  for (unsigned i = 0; i < sizeof expected; ++i)
    if (bytes[i] != expected[i]) return 1;
  return 0;
}

__attribute__((noinline)) static const unsigned char* inside_a_function(void) {
  const unsigned char* table;
  __asm__ volatile("lea 1f(%%rip), %0\njmp 2f\n1: .byte " TEXT(BYTES) "\n2:" : "=r"(table));
  return table;
}

static int after_generated_code(void) {
  // mov rax, [rip+1]; ret; and the constant that it loads.
  const unsigned char code[] = {0x48, 0x8b, 0x05, 1, 0, 0, 0, 0xc3, BYTES};
  void* page = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, code, sizeof code);
  for (int i = 0; i < 5000; ++i) {
    const long loaded = ((long (*)(void))page)();
    if (differs((const unsigned char*)&loaded)) return 1;
  }
  return 0;
}

// A JVM asks the CPU who it is like this: pushf; nop; popf; nop; nop; ret.
static int saves_its_flags(void) {
  const unsigned char code[] = {0x9c, 0x90, 0x9d, 0x90, 0x90, 0xc3, 6, BYTES};
  void* page = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ((void (*)(void))memcpy(page, code, sizeof code))();
  return 0;
}

static sigjmp_buf recovery;
static volatile int caught;
static void jump_out(int number) { siglongjmp(recovery, number); }

static void step_over(int number, siginfo_t* info, void* context) {
  greg_t* pc = &((ucontext_t*)context)->uc_mcontext.gregs[REG_RIP];
  unsigned a, b, c, d;
  __cpuid(1, a, b, c, d);  // SIGILL is blocked in here.
  caught += number == SIGILL && (greg_t)info->si_addr == *pc;
  *pc += 5;
}

static void probe(void) { __asm__ volatile(".byte 0xc4, 0xe2, 0x7d, 0x59, 0xc0"); }

static void* ask_with_signals_blocked(void* failed) {
  sigset_t set;
  sigfillset(&set);
  pthread_sigmask(SIG_BLOCK, &set, 0);
  for (int i = 0; i < 50; ++i) {
    unsigned a, b, c, d;
    __cpuid_count(7, 0, a, b, c, d);
    pthread_sigmask(SIG_BLOCK, 0, &set);
    if (b & bit_AVX2 || !sigismember(&set, SIGILL)) *(int*)failed = 1;
  }
  return 0;
}

static int keeps_signal_state(void (*handler)(int)) {
  int failed = 0;
  pthread_t threads[4];
  signal(SIGILL, handler);
  signal(SIGSEGV, handler);
  for (int i = 0; i < 4; ++i) pthread_create(&threads[i], 0, ask_with_signals_blocked, &failed);
  for (int i = 0; i < 4; ++i) pthread_join(threads[i], 0);
  failed |= after_generated_code();
  return failed || signal(SIGILL, SIG_DFL) != handler || signal(SIGSEGV, SIG_DFL) != handler;
}

static int faults_on_data(void) {
  void* page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *(char*)page = (char)0xc3;
  mprotect(page, 4096, PROT_READ | PROT_EXEC);
  ((void (*)(void))page)();
  signal(SIGSEGV, jump_out);
  if (!sigsetjmp(recovery, 1)) return *(volatile char*)page = 0, 1;
  mprotect(page, 4096, PROT_READ);
  if (!sigsetjmp(recovery, 1)) return ((void (*)(void))page)(), 1;
  return 0;
}

__attribute__((noinline)) static void abort_below_an_untouched_buffer(void) {
  char buffer[16384];
  __asm__ volatile("" : : "r"(buffer) : "memory");
  abort();
}

static int run(const char* name) {
  if (!strcmp(name, "between")) return differs(between);
  if (!strcmp(name, "inside")) return differs(inside_a_function());
  if (!strcmp(name, "constants")) return after_generated_code();
  if (!strcmp(name, "flags")) return saves_its_flags();
  if (!strcmp(name, "keys")) return pkey_alloc(0, 0) >= 0 && pkey_get(0) < 0;  // As V8 does.
  if (!strcmp(name, "handled")) return keeps_signal_state(jump_out);
  if (!strcmp(name, "default")) return keeps_signal_state(SIG_DFL);
  if (!strcmp(name, "ignored")) return keeps_signal_state(SIG_IGN);
  if (!strcmp(name, "rights")) return faults_on_data();
  if (!strcmp(name, "longjmp") || !strcmp(name, "raise") || !strcmp(name, "later")) {
    signal(SIGILL, jump_out);
    if (!sigsetjmp(recovery, 1)) return probe(), 1;
    signal(SIGILL, SIG_DFL);
    if (!strcmp(name, "later")) abort_below_an_untouched_buffer();
    return !strcmp(name, "raise") ? raise(SIGILL) : 0;
  }
  if (!strcmp(name, "resume")) {
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = step_over, .sa_flags = SA_SIGINFO}, 0);
    probe();
    probe();
    return caught != 2;
  }
  if (!strcmp(name, "exit") || !strcmp(name, "abort")) {
    signal(SIGILL, !strcmp(name, "exit") ? _exit : (void (*)(int))(void*)abort);
    probe();
  }
  if (!strcmp(name, "trap")) __builtin_trap();
  return 2;
}

int main(int argc, char** argv) {
  const int failed = argc < 2 || run(argv[1]);
  puts(failed ? "broken" : "ok");
  return failed;
}
