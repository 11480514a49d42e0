// A program with a mutex class of its own asks who makes its threads wait. The tellers are quick,
// and the culprit is an audit that holds the lock while it sleeps.
//
//     c++ -g -O2 own_mutex.cpp $(pkg-config --cflags --libs stack_recorder) -pthread
#include <stack_recorder.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

class SpinMutex {
  public:
    explicit SpinMutex(const char *name) : name_(name) {}

    void lock() {
        if (try_lock()) return;
        stackrec_lock_wait wait;
        stackrec_lock_wait_begin(&hook_, name_, &wait);
        while (!try_lock()) std::this_thread::sleep_for(std::chrono::microseconds(50));
        stackrec_lock_wait_end(&wait, true);
    }

    bool try_lock() { return !locked_.exchange(true, std::memory_order_acquire); }

    void unlock() {
        stackrec_lock_release release;
        stackrec_lock_release_begin(&hook_, name_, &release);
        locked_.store(false, std::memory_order_release);
        stackrec_lock_release_end(&release);
    }

  private:
    std::atomic<bool> locked_{false};
    stackrec_lock_hook hook_{};
    const char *name_;
};

static SpinMutex accounts("accounts");
static long balance;

void deposit() {
    std::lock_guard<SpinMutex> guard(accounts);
    balance += 1;
}

void audit() {
    std::lock_guard<SpinMutex> guard(accounts);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
}

static void check(stackrec_status status) {
    if (status == STACKREC_OK) return;
    std::fprintf(stderr, "%s\n", stackrec_last_error());
    std::exit(1);
}

int main() {
    stackrec_builder *builder;
    stackrec_recorder *recorder;
    check(stackrec_builder_new(&builder));
    check(stackrec_builder_add_contention(builder, 0));
    check(stackrec_start(builder, &recorder));

    std::atomic<bool> open{true};
    std::vector<std::thread> tellers;
    for (int i = 0; i < 3; i++) {
        tellers.emplace_back([&] {
            for (; open; std::this_thread::sleep_for(std::chrono::milliseconds(1))) deposit();
        });
    }
    for (int i = 0; i < 5; i++) {
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
        audit();
    }
    open = false;
    for (auto &teller : tellers) teller.join();

    stackrec_profile *profile;
    check(stackrec_stop(recorder, &profile));
    check(stackrec_profile_write_pprof(profile, "own_mutex.pb.gz"));
    stackrec_profile_free(profile);
    std::puts("To see who held the lock: stackrec top own_mutex.pb.gz -t delay");
}
