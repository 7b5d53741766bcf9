// This process's books: which verbs objects are alive, which calls are to fail, and what was misused.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <mutex>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace nic {

std::string sentence(const auto&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

void record_violation(std::string what);

/// Records a misuse. Returns `error`, which is also left in errno.
int misuse(int error, const auto&... parts) {
  record_violation(sentence(parts...));
  return errno = error;
}

/// The error that softnic::fail_call planned for this call, or 0. It costs one load while nothing is planned.
int planned_error(std::string_view function);

/// Forgets violations and planned errors.
void clear_ledger();

/// While it lives, softnic::in_call() is true.
class InCall {
 public:
  InCall();
  ~InCall();
  InCall(const InCall&) = delete;
  InCall& operator=(const InCall&) = delete;
};

/// One set-up call. They run one at a time, and engines never wait for them.
class Call {
 public:
  explicit Call(const char* function);

  /// Counts the call, and returns its planned error or 0.
  int fault() const { return planned_error(function_); }
  /// The same for a call that needs the context's device.
  int fault(const ibv_context* context) const;

  int refuse(int error, const auto&... why) const { return misuse(error, function_, ": ", why...); }

  /// Refuses an object that is null or already released.
  int check(const void* object) const;

  /// Strikes an object from the books, unless the call is planned to fail or the object is still in use.
  int release(const void* object) const;

 private:
  InCall in_call_;
  const char* function_;
  std::scoped_lock<std::mutex> lock_;
};

/// Enters a new object, which keeps those that it `uses` from being released.
void adopt(const void* object, std::string name, std::vector<const void*> uses = {});

}  // namespace nic
