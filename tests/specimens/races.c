// Correct programs whose threads race with a supervisor. argv[1] names one; each prints "ok".
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 200, ROUNDS = 40, THREADS = 4 };
enum { RX = PROT_READ | PROT_EXEC, RW = PROT_READ | PROT_WRITE };
// If its argument is not 0, it runs vpbroadcastq.
static const char body[] = "\x85\xff\x74\x05\xc4\xe2\x7d\x59\xc0\xc3";
static char* code;
static volatile int current, finished;
static pthread_barrier_t barrier;
static sigjmp_buf recovery;

static void call(int page, int offend) { ((void (*)(int))(code + page * PAGE))(offend); }

static void generate(int pages) {
  mprotect(code, pages * PAGE, RW);
  for (int page = 0; page < pages; ++page) memcpy(code + page * PAGE, body, sizeof body);
  mprotect(code, pages * PAGE, RX);
}

static void start(void* (*work)(void*)) { pthread_create(&(pthread_t){0}, 0, work, 0); }

static void* enter_each_round(void* unused) {
  for (int round = 0; round < ROUNDS; ++round) {
    pthread_barrier_wait(&barrier);
    call(0, 0);
    pthread_barrier_wait(&barrier);
  }
  return unused;
}

static void* enter_every_page_blocked(void* unused) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, 0);
  for (int page = 0; page < PAGES; ++page) call(current = page, 0);
  finished = 1;
  return unused;
}

static void* sleep_for_ever(void* unused) { return pause(), unused; }
static void jump_out(int number) { siglongjmp(recovery, number); }

int main(int argc, char** argv) {
  int status = 0;
  code = mmap(0, PAGES * PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  generate(PAGES);
  if (argc < 2) {
    return 2;
  } else if (!strcmp(argv[1], "regenerate")) {
    pthread_barrier_init(&barrier, 0, THREADS + 1);
    for (int i = 0; i < THREADS; ++i) start(enter_each_round);
    for (int round = 0; round < ROUNDS; ++round) {
      generate(1);
      pthread_barrier_wait(&barrier);
      pthread_barrier_wait(&barrier);
    }
  } else if (!strcmp(argv[1], "handle")) {
    signal(SIGSEGV, jump_out);
    start(enter_every_page_blocked);
    while (!finished)
      if (!sigsetjmp(recovery, 1)) *(volatile int*)(long)(argc - 2) = 1;
  } else if (!strcmp(argv[1], "fork")) {  // Every child must get its SIGILL.
    signal(SIGILL, jump_out);
    start(enter_every_page_blocked);
    while (!finished && !status) {
      if (fork() == 0) _exit(sigsetjmp(recovery, 1) ? 0 : (call(current, 1), 1));
      wait(&status);
    }
  } else if (!strcmp(argv[1], "kill")) {
    for (int round = 0; round < 300; ++round) {
      const pid_t child = fork();
      if (child == 0) start(sleep_for_ever);
      for (; child == 0; call(0, 0)) generate(1);
      usleep(3000 + round % 97 * 50);
      kill(child, SIGKILL);
      wait(0);
    }
  }
  puts(status ? "broken" : "ok");
}
