#include "cpu/threads.h"

#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <exception>

namespace firesteel::cpu {

void in_parallel(int64_t tasks, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body) {
  // torch's C interface would turn an exception into a status, so the first one is carried out.
  struct Job {
    c10::function_ref<void(int64_t, int64_t)> body;
    std::atomic_flag failed;
    std::exception_ptr error;
  } job = {body};
  const auto run = [](int64_t begin, int64_t end, void* context) {
    Job& own = *static_cast<Job*>(context);
    try {
      own.body(begin, end);
    } catch (const std::exception&) {
      if (!own.failed.test_and_set()) own.error = std::current_exception();
    }
  };
  const AOTITorchError status = torch_parallel_for(0, tasks, grain, run, &job);
  if (job.error) std::rethrow_exception(job.error);
  TORCH_CHECK(status == AOTI_TORCH_SUCCESS, "torch could not start its threads");
}

}  // namespace firesteel::cpu
