// Every form of `new`, and a `std::mutex`. It is a program, or a library with the function `run`.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <new>
#include <thread>

#define NAMED extern "C" __attribute__((noinline))

struct Plain {
  char bytes[1 << 20];
};
struct alignas(256) Aligned : Plain {};

static void *volatile block;
static volatile std::size_t too_much = std::size_t{1} << 62;

NAMED void by_new() { block = new Plain; }
NAMED void by_array() { block = new char[1 << 20]; }
NAMED void by_nothrow() { block = new (std::nothrow) Plain; }
NAMED void by_aligned() { block = new Aligned; }
NAMED void by_aligned_array() { block = new (std::nothrow) Aligned[1]; }

NAMED void freed() {
  delete new Plain;
  delete[] new Plain[2];
  delete new Aligned;
  delete[] new Aligned[2];
}

NAMED void hold_mutex() {
  std::mutex mutex;
  std::atomic<bool> is_near{false};
  std::unique_lock<std::mutex> guard(mutex);
  std::thread waiter([&] {
    is_near = true;
    std::lock_guard<std::mutex> guard(mutex);
  });
  while (!is_near) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  guard.unlock();
  waiter.join();
}

NAMED void run() {
  try {
    block = new char[too_much];
  } catch (const std::bad_alloc &) {
    std::puts("caught");
  }
  by_new(), by_array(), by_nothrow(), by_aligned(), by_aligned_array(), freed(), hold_mutex();
}

int main() { run(); }
