// Lands the writes of a device that has a softnic::Defect.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "rules.hpp"
#include "softnic.hpp"

namespace nic {

/// An engine has one. It holds a word back for at most two of that engine's completions.
class DefectiveLanding {
 public:
  void land(softnic::Defect defect, pid_t process, const Write& write);
  void after_completion() {
    if (held_ && --completions_left_ == 0) release();
  }

 private:
  struct Part {
    void land() const;

    pid_t process;
    char* to;
    std::string bytes;
  };

  /// Only after a pause, in which a reader can see that the part is missing.
  void release();

  std::optional<Part> held_;
  int completions_left_ = 0;
};

}  // namespace nic
