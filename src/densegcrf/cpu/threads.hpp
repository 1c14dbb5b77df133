// The core's only use of OpenMP threads.
#ifndef DENSEGCRF_CPU_THREADS_HPP_
#define DENSEGCRF_CPU_THREADS_HPP_

#include <omp.h>
#include <pthread.h>

namespace densegcrf {

// GNU OpenMP hangs in a child that was forked after threads had run, as
// Python's multiprocessing does. Such a child keeps to one thread.
inline bool in_forked_child = false;
inline const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });

// OpenMP's limit, which honours OMP_NUM_THREADS.
inline int AvailableThreads() {
  return in_forked_child ? 1 : omp_get_max_threads();
}

// Calls work(part) for each part, each on its own thread if OpenMP grants them.
template <typename Work>
void RunParts(int parts, const Work& work) {
  if (parts == 1) return work(0);
  // OpenCV, which Caffe loads, turns on dynamic teams for the whole process.
  // They shrink with the load average, so our own work would cost us our
  // threads.
  const int dynamic = omp_get_dynamic();
  if (dynamic) omp_set_dynamic(0);
#pragma omp parallel for num_threads(parts) schedule(static)
  for (int part = 0; part < parts; ++part) work(part);
  if (dynamic) omp_set_dynamic(dynamic);
}

}  // namespace densegcrf

#endif  // DENSEGCRF_CPU_THREADS_HPP_
