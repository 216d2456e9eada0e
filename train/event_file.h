#pragma once

#include "runtime/file.h"
#include "train/objective.h"

namespace sherd {

/// A new TensorBoard event file, for scalars.
class EventFile {
 public:
  /// TensorBoard forgets what earlier files in the folder say of `first_step` and the steps after it.
  EventFile(const Path& folder, int64_t first_step);

  /// `time` is in Unix seconds.
  void add(int64_t step, double time, const Scores& scalars);

 private:
  OutputFile file_;
};

}  // namespace sherd
