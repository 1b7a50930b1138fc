// One way to crash for each argument. A comment names each line that a diagnosis must give.
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define KERNEL __attribute__((noinline, noclone))

#if defined(__aarch64__)
#include <arm_neon.h>

static inline float tail(const float* rest) {
  return vaddvq_f32(vld1q_f32(rest));  // tail
}

KERNEL static void misaligned(float* data) {
  __asm__ volatile("ldxr x9, [%0]" : : "r"(data) : "x9");  // misaligned
}
#else
#include <immintrin.h>

static inline float tail(const float* rest) {
#if defined(__AVX512F__)
  return _mm512_reduce_add_ps(_mm512_loadu_ps(rest));  // tail
#else
  return _mm256_movemask_ps(_mm256_loadu_ps(rest));  // tail
#endif
}

KERNEL static void misaligned(float* data) {
  _mm256_store_ps(data, _mm256_set1_ps(1));  // misaligned
}
#endif

KERNEL float sum(const float* data, int count) {
  float total = 0;
  for (; count > 3; count--) total += *data++;
  return total + tail(data);  // sum
}

static sigjmp_buf back;
static void recover(int number) { siglongjmp(back, number); }
static void give_up(int number) { abort(); }
static void* idle(void* started) { return sem_post(started), pause() ? started : 0; }
static void* run(void* data) { return sum(data, 5) ? data : 0; }

int main(int count, char** words) {
  char* page = mmap(0, 3 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* end = page + (1 << 16);
  float* last = (float*)end - 5;
  const char* way = words[1];
  pthread_t thread;
  sem_t started;
  sem_init(&started, 0, 0);
  pthread_create(&thread, 0, idle, &started);
  sem_wait(&started);
  last[0] = 42;
  if (!strcmp(way, "guard")) {
    mprotect(end, 1 << 16, PROT_NONE);
  } else {
    munmap(end, 1 << 16);
  }
  if (!strcmp(way, "misaligned")) misaligned((float*)(page + 4));
  if (!strcmp(way, "divide")) return count / (volatile int){0};  // divide
  if (!strcmp(way, "null")) *(volatile long*)(count * 8L) = 1;   // null
  if (!strcmp(way, "jump")) ((void (*)(void))(count * 8L))();    // jump
  if (!strcmp(way, "abort")) abort();                            // abort
  if (!strcmp(way, "thread")) pthread_create(&thread, 0, run, last), pthread_join(thread, 0);
  if (!strcmp(way, "give-up")) signal(SIGSEGV, give_up);
  if (!strncmp(way, "recover", 7)) {
    signal(SIGSEGV, recover);
    if (sigsetjmp(back, 1)) return way[7] ? abort(), 1 : 0;  // recover-then-abort
  }
  return sum(last, 5) < 0;
}
