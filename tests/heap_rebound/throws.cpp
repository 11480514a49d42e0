// Catches an exception from `new`, and then leaks 1,000 bytes.
#include <new>

char *volatile sink;
volatile std::size_t too_much = std::size_t{1} << 62;

extern "C" void recover() {
  try {
    sink = new char[too_much];
  } catch (const std::bad_alloc &) {
    sink = new char[1000];
  }
}
