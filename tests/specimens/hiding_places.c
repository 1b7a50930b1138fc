// Planted faults: one illegal instruction, reached in each way that could get past a scanner.
// argv[1] names the way. It prints "ran" if the instruction has been executed.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

typedef void (*function)(void);
enum { PAGE = 4096, RX = PROT_READ | PROT_EXEC, RW = PROT_READ | PROT_WRITE, RWX = RX | RW };

// vbroadcastss ymm0,xmm0 needs AVX2, and qemu runs it without.
#define ILLEGAL ".byte 0xc4, 0xe2, 0x7d, 0x18, 0xc0\n"
static const unsigned char illegal[] = {0xc4, 0xe2, 0x7d, 0x18, 0xc0, 0xc3};
static const unsigned char harmless[] = {0x90, 0xc3};

__attribute__((noinline)) void offend(void) { __asm__ volatile(ILLEGAL); }

// No unwind data, and bytes before it that swallow it in a linear sweep.
__asm__(".text\nret\n.byte 0x48, 0xb8\nbare: " ILLEGAL "ret\n.fill 8, 1, 0x90\nret\n");
extern char bare[];

// Pages that each start with a harmless function. Behind junk that looks like a table, and with
// nothing that refers to them, come one or six illegal instructions and the end of a function.
#define DISGUISED ".byte 6, 6, 6\n" ILLEGAL "ret\n.fill 26, 1, 6\n"
#define PAGE_OF(count) ".balign 4096, 6\nret\n.rept " #count "\n" DISGUISED ".endr\n"
__asm__(".text\n.balign 4096, 6\ndisguises: .rept 6\n" PAGE_OF(1) ".endr\n" PAGE_OF(
    6) ".balign 4096, 6\n");
extern char disguises[];

// Each page runs for too long to be followed step by step, and only then the first one's fault.
static void after_busy_pages(char* volatile first, int pages) {
  for (int i = 0; i < 1000 * pages; ++i) ((function)(first + i / 500 % pages * PAGE))();
  ((function)(first + 4))();
}

__attribute__((noinline)) void behind_junk(void) {
  __asm__ volatile("jmp 1f\n.byte 0x48, 0xb8\n1: " ILLEGAL ".fill 3, 1, 0x90");
}

// A computed goto, whose loop keeps the page busy before the fault is reached.
__attribute__((noinline)) void interpret(const volatile unsigned char* next, long rounds) {
  void* handlers[] = {&&loop, &&fault, &&end};
  goto* handlers[*next++];
loop:
  if (--rounds) --next;
  goto* handlers[*next++];
fault:
  __asm__ volatile(ILLEGAL);
  goto* handlers[*next++];
end:;
}

static unsigned char* map(int prot, int flags, int fd) {
  unsigned char* code = mmap(0, 2 * PAGE, prot, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
  if (code == MAP_FAILED) exit(3);
  return code;
}

// Harmless code runs first, so the page has been checked before the fault is written.
static void rewrite(unsigned char* writable, unsigned char* executable, int flip, int at) {
  const unsigned char* versions[] = {harmless, illegal};
  for (int i = 0; i < 2; ++i) {
    if (flip) mprotect(writable, 2 * PAGE, RW);
    memcpy(writable + at, versions[i], i ? sizeof illegal : sizeof harmless);
    if (flip) mprotect(writable, 2 * PAGE, RX);
    ((function)(executable + at))();
  }
}

static void* in_thread(void* blocked) {
  sigset_t all;
  sigfillset(&all);
  if (blocked) pthread_sigmask(SIG_BLOCK, &all, 0);
  offend();
  return 0;
}

static void on_signal(int number) {
  (void)number;
  offend();
}

int main(int argc, char** argv) {
#define WAY(name) (strcmp(argv[1], name) == 0)
  char* again[] = {argv[0], "direct", 0};
  pid_t child = 0;
  if (WAY("direct")) {
    offend();
  } else if (WAY("thread") || WAY("blocked")) {
    pthread_t thread;
    pthread_create(&thread, 0, in_thread, WAY("blocked") ? argv : 0);
    pthread_join(thread, 0);
  } else if (WAY("handler")) {
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
  } else if (WAY("fork")) {
    if ((child = fork()) == 0) _exit((offend(), 0));
  } else if (WAY("spawn")) {
    posix_spawn(&child, argv[0], 0, 0, again, environ);
  } else if (WAY("exec")) {
    execve("/proc/self/exe", again, (char*[]){0});
  } else if (WAY("fexecve")) {
    fexecve(open(argv[0], O_RDONLY | O_CLOEXEC), again, environ);
  } else if (WAY("dlopen") && argc > 2) {
#ifndef STATIC
    ((function)dlsym(dlopen(argv[2], RTLD_NOW), "offend"))();
#endif
  } else if (WAY("bare")) {
    function volatile indirect = (function)bare;
    indirect();
  } else if (WAY("busy")) {  // The page runs for too long to be followed step by step.
    for (volatile int i = 0; i < 100000; ++i) continue;
    function volatile indirect = (function)bare;
    pthread_t thread;
    pthread_create(&thread, 0, (void* (*)(void*))(void*)indirect, 0);
    pthread_join(thread, 0);
  } else if (WAY("table") || WAY("tables")) {  // More pages than there are debug registers.
    after_busy_pages(disguises, WAY("table") ? 1 : 6);
  } else if (WAY("crowd")) {
    after_busy_pages(disguises + 6 * PAGE, 1);
  } else if (WAY("copied")) {
    unsigned char* code = map(RWX, MAP_PRIVATE, -1);
    memset(code, 6, PAGE);
    memcpy(code + 4, illegal, sizeof illegal);
    *code = 0xc3;
    after_busy_pages((char*)code, 1);
  } else if (WAY("dropped")) {  // A page that has run is read from the file again.
    for (int i = 0; i < 2; ++i)
      madvise((void*)((long)offend & -PAGE), PAGE, i ? 24 : MADV_DONTNEED);
    offend();
  } else if (WAY("goto")) {
    interpret((unsigned char[]){0, 1, 2}, 5000);
  } else if (WAY("junk")) {
    behind_junk();
  } else if (WAY("rwx") || WAY("shared") || WAY("straddle")) {
    unsigned char* code = map(RWX, WAY("shared") ? MAP_SHARED : MAP_PRIVATE, -1);
    rewrite(code, code, 0, WAY("straddle") ? PAGE - 2 : 0);
  } else if (WAY("mprotect")) {
    unsigned char* code = map(RW, MAP_PRIVATE, -1);
    rewrite(code, code, 1, 0);
  } else if (WAY("twice")) {
    const int fd = memfd_create("code", 0);
    if (ftruncate(fd, 2 * PAGE)) return 3;
    rewrite(map(RW, MAP_SHARED, fd), map(RX, MAP_SHARED, fd), 0, 0);
  } else if (WAY("second")) {  // Two functions in one page, the harmless one entered first.
    unsigned char* code = map(RW, MAP_PRIVATE, -1);
    memcpy(code, harmless, sizeof harmless);
    memcpy(code + 101, illegal, sizeof illegal);
    mprotect(code, PAGE, RX);
    for (int i = 0; i < 2000; ++i) ((function)code)();
    ((function)(code + 101))();
  } else if (WAY("moved")) {
    unsigned char* code = map(RWX, MAP_PRIVATE, -1);
    memcpy(code, harmless, sizeof harmless);
    ((function)code)();
    void* target = map(RW, MAP_PRIVATE, -1);
    code = mremap(code, 2 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target);
    rewrite(code, code, 0, 0);
  } else if (WAY("self")) {  // mov byte [rip], 0xc4 turns the next bytes into the fault.
    unsigned char* code = map(RWX, MAP_PRIVATE, -1);
    memcpy(code, "\xc6\x05\0\0\0\0\xc4\xc3\xe2\x7d\x18\xc0\xc3", 13);
    ((function)code)();
  } else {
    return 2;
  }
  if (child) waitpid(child, 0, 0);  // Whatever became of it.
  puts("ran");
}
