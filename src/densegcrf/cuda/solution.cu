// The C interface's solutions, for arrays on a GPU.
//
// Making a cuBLAS handle, or allocating device memory, takes longer than a
// solve. So a freed solution waits in a pool for the next solve on its stream.
#include <memory>
#include <mutex>
#include <tuple>
#include <type_traits>
#include <vector>

#include "../solution.hpp"
#include "densegcrf/cuda/backend.cuh"
#include "densegcrf/cuda/sparse_backend.cuh"

namespace densegcrf {
namespace {

constexpr std::size_t kPoolSize = 16;

// Makes a device current until the end of the scope.
class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device) {
    Check(cudaGetDevice(&previous_));
    Check(cudaSetDevice(device));
  }
  ~OnDevice() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

 private:
  int device_, previous_ = 0;
};

template <typename T>
densegcrf_solution* NewSolution(const densegcrf_problem& problem,
                                cublasHandle_t handle) {
  if (problem.is_sparse) {
    return new Solution<SparseSolver, CudaSparseBackend<T>>(handle);
  }
  return new Solution<DenseSolver, CudaBackend<T>>(handle);
}

class DeviceSolution : public densegcrf_solution {
 public:
  explicit DeviceSolution(const densegcrf_problem& problem)
      : key_(KeyOf(problem)), device_(Narrow(problem.device, "the device")) {
    const OnDevice scope(device_);
    cublasHandle_t handle = nullptr;
    Check(cublasCreate(&handle));
    handle_.reset(handle);
    Check(cublasSetStream(handle, static_cast<cudaStream_t>(problem.stream)));
    solution_.reset(problem.is_double ? NewSolution<double>(problem, handle)
                                      : NewSolution<float>(problem, handle));
  }

  bool Suits(const densegcrf_problem& problem) const {
    return key_ == KeyOf(problem);
  }

  void Forward(const densegcrf_problem& problem, const void* unary,
               const void* pairwise, void* x) override {
    const OnDevice scope(device_);
    solution_->Forward(problem, unary, pairwise, x);
  }

  void Backward(const void* pairwise, const void* grad_x, void* grad_unary,
                void* grad_pairwise) override {
    const OnDevice scope(device_);
    solution_->Backward(pairwise, grad_x, grad_unary, grad_pairwise);
  }

  const std::vector<Summary>& summaries() const override {
    return solution_->summaries();
  }

 private:
  using Key = std::tuple<bool, bool, std::int64_t, void*>;
  struct Destroy {
    void operator()(cublasHandle_t handle) const { cublasDestroy(handle); }
  };

  static Key KeyOf(const densegcrf_problem& problem) {
    return {problem.is_double != 0, problem.is_sparse != 0, problem.device,
            problem.stream};
  }

  Key key_;
  int device_;
  std::unique_ptr<std::remove_pointer_t<cublasHandle_t>, Destroy> handle_;
  std::unique_ptr<densegcrf_solution> solution_;
};

struct Pool {
  Pool() { idle.reserve(kPoolSize); }
  std::mutex mutex;
  std::vector<std::unique_ptr<DeviceSolution>> idle;  // The oldest first.
};

// Never destroyed, since CUDA may shut down before static objects do.
Pool& pool = *new Pool;

}  // namespace

densegcrf_solution* AcquireSolution(const densegcrf_problem& problem) {
  const std::lock_guard<std::mutex> lock(pool.mutex);
  for (auto idle = pool.idle.end(); idle != pool.idle.begin();) {
    if ((*--idle)->Suits(problem)) {
      DeviceSolution* solution = idle->release();
      pool.idle.erase(idle);
      return solution;
    }
  }
  return new DeviceSolution(problem);
}

void ReleaseSolution(densegcrf_solution* solution) noexcept {
  const std::lock_guard<std::mutex> lock(pool.mutex);
  if (pool.idle.size() == kPoolSize) pool.idle.erase(pool.idle.begin());
  pool.idle.emplace_back(static_cast<DeviceSolution*>(solution));
}

const char* HardwareName() { return "cuda"; }

}  // namespace densegcrf
