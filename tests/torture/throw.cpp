// Throws through some frames, each of which calls back from a destructor on the way out.
#include <cstddef>
#include <stdexcept>

namespace {

struct Guard {
    void (*call)();
    ~Guard() { call(); }
};

[[gnu::noinline]] void descend(void (*call)(), std::size_t depth) {
    Guard guard{call};
    if (depth > 0) return descend(call, depth - 1);
    throw std::runtime_error("planted");
}

} // namespace

extern "C" void throw_and_catch(void (*call)(), std::size_t depth) {
    try {
        descend(call, depth);
    } catch (const std::runtime_error &) {
        call();
    }
}
