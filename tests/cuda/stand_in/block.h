// Runs the threads of one block as fibers. A warp goes on until all its threads wait at the
// barrier, and only then does the next one start, so a missing barrier gives wrong results.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <vector>

#define STAND_IN_DRIVER
#include "builtins.h"

class Block {
 public:
  enum class Outcome { Done, Asserted, Diverged };
  using Kernel = void (*)(const void* parameter);

  static Block& only() {
    static Block& block = *new Block();
    return block;
  }

  StandInThread now = {.barrier = [] { only().pause(State::AtBarrier); },
                       .shuffle =
                           [](unsigned long long value, unsigned lanes) {
                             Thread& own = only().threads_[only().current_];
                             own.given = value;
                             own.lanes = lanes;
                             only().pause(State::AtShuffle);
                             return own.received;
                           },
                       .fail = [] { only().pause(State::Asserted); }};

  Outcome run(Kernel kernel, const void* parameter) {
    kernel_ = kernel;
    parameter_ = parameter;
    count_ = now.block_size.x * now.block_size.y;
    for (unsigned i = 0; i < count_; ++i) threads_[i].state = State::New;
    while (true) {
      for (unsigned first = 0; first < count_; first += kWarp) {
        if (const Outcome outcome = run_warp(first); outcome != Outcome::Done) return outcome;
      }
      const auto waiting = count_in(0, count_, State::AtBarrier);
      if (waiting == 0) return Outcome::Done;
      if (waiting != count_) return Outcome::Diverged;
      for (unsigned i = 0; i < count_; ++i) threads_[i].state = State::Ready;
    }
  }

 private:
  static constexpr unsigned kWarp = 32, kStackBytes = 256 << 10;
  enum class State { New, Ready, AtShuffle, AtBarrier, Asserted, Done };
  struct Thread {
    State state;
    ucontext_t context;
    std::unique_ptr<char[]> stack;
    unsigned long long given, received;
    unsigned lanes;
  };

  unsigned count_in(unsigned first, unsigned end, State state) const {
    return std::count_if(&threads_[first], threads_.data() + end,
                         [&](const Thread& t) { return t.state == state; });
  }

  Outcome run_warp(unsigned first) {
    const unsigned end = std::min(first + kWarp, count_);
    while (true) {
      for (unsigned i = first; i < end; ++i) {
        if (threads_[i].state == State::New || threads_[i].state == State::Ready) resume(i);
        if (threads_[i].state == State::Asserted) return Outcome::Asserted;
      }
      const unsigned shuffling = count_in(first, end, State::AtShuffle);
      if (shuffling == 0) return Outcome::Done;
      if (shuffling != kWarp) return Outcome::Diverged;
      for (unsigned i = first; i < end; ++i) {
        threads_[i].received = threads_[i ^ threads_[i].lanes].given;
        threads_[i].state = State::Ready;
      }
    }
  }

  void enter(unsigned index) {
    current_ = index;
    now.thread = {index % now.block_size.x, index / now.block_size.x};
  }

  void resume(unsigned index) {
    Thread& thread = threads_[index];
    enter(index);
    if (thread.state == State::New) {
      if (!thread.stack) thread.stack.reset(new char[kStackBytes]);
      getcontext(&thread.context);
      thread.context.uc_stack = {thread.stack.get(), 0, kStackBytes};
      thread.context.uc_link = &scheduler_;
      makecontext(&thread.context, [] { only().work(); }, 0);
    }
    swapcontext(&scheduler_, &thread.context);
  }

  // A thread that never waits leaves its fiber to the next one.
  void work() {
    do {
      kernel_(parameter_);
      threads_[current_].state = State::Done;
    } while (current_ + 1 < count_ && threads_[current_ + 1].state == State::New &&
             (enter(current_ + 1), true));
  }

  void pause(State state) {
    threads_[current_].state = state;
    swapcontext(&threads_[current_].context, &scheduler_);
  }

  std::vector<Thread> threads_ = std::vector<Thread>(1024);
  ucontext_t scheduler_;
  Kernel kernel_;
  const void* parameter_;
  unsigned count_, current_;
};
