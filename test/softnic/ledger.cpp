#include "ledger.hpp"

#include <atomic>
#include <map>
#include <utility>

#include "hardware.hpp"
#include "softnic.hpp"

namespace nic {
namespace {

struct Object {
  std::string name;
  std::vector<const void*> uses;
  int users = 0;
};

struct Plan {
  std::string function;
  int calls_left, error;
};

struct Ledger {
  std::mutex calls;
  std::mutex books;  // guards the rest; never held while waiting for an engine
  std::map<const void*, Object> objects;
  std::vector<Plan> plans;
  std::vector<std::string> violations;
};

// Never destroyed: engines outlive main() if a context is left open.
Ledger& ledger() {
  static auto* const instance = new Ledger;
  return *instance;
}

std::atomic<bool> any_plans = false;
thread_local int calls_entered = 0;

}  // namespace

void record_violation(std::string what) {
  const std::scoped_lock lock{ledger().books};
  auto& violations = ledger().violations;
  // A caller that retries in a loop must not fill memory.
  if (violations.empty() || violations.back() != what) violations.push_back(std::move(what));
}

int planned_error(std::string_view function) {
  if (!any_plans.load(std::memory_order_relaxed)) return 0;
  const std::scoped_lock lock{ledger().books};
  int error = 0;
  for (Plan& plan : ledger().plans)
    if (plan.function == function && --plan.calls_left == 0) errno = error = plan.error;
  std::erase_if(ledger().plans, [](const Plan& plan) { return plan.calls_left <= 0; });
  any_plans = !ledger().plans.empty();
  return error;
}

void clear_ledger() {
  const std::scoped_lock lock{ledger().books};
  ledger().violations.clear();
  ledger().plans.clear();
  any_plans = false;
}

InCall::InCall() { ++calls_entered; }
InCall::~InCall() { --calls_entered; }

Call::Call(const char* function) : function_{function}, lock_{ledger().calls} {}

int Call::fault(const ibv_context* context) const {
  if (const int error = fault()) return error;
  return removal_error(context);
}

int Call::check(const void* object) const {
  std::unique_lock lock{ledger().books};
  if (ledger().objects.contains(object)) return 0;
  lock.unlock();
  return refuse(EINVAL, "an object is null or already released");
}

int Call::release(const void* object) const {
  if (const int error = fault()) return error;
  if (const int error = check(object)) return error;
  std::unique_lock lock{ledger().books};
  auto& objects = ledger().objects;
  const Object& entry = objects.at(object);
  if (entry.users) {
    lock.unlock();
    return refuse(EBUSY, entry.name, " is still in use");
  }
  for (const void* used : entry.uses) --objects.at(used).users;
  objects.erase(object);
  return 0;
}

void adopt(const void* object, std::string name, std::vector<const void*> uses) {
  const std::scoped_lock lock{ledger().books};
  for (const void* used : uses) ++ledger().objects.at(used).users;
  ledger().objects[object] = {std::move(name), std::move(uses)};
}

}  // namespace nic

using nic::ledger;

void softnic::fail_call(const std::string& function, int nth, int error) {
  const std::scoped_lock lock{ledger().books};
  ledger().plans.push_back({function, nth, error});
  nic::any_plans = true;
}

std::size_t softnic::cancel_failures() {
  const std::scoped_lock lock{ledger().books};
  nic::any_plans = false;
  return std::exchange(ledger().plans, {}).size();
}

bool softnic::in_call() { return nic::calls_entered > 0; }

std::vector<std::string> softnic::violations() {
  const std::scoped_lock lock{ledger().books};
  return ledger().violations;
}

std::vector<std::string> softnic::live_objects() {
  const std::scoped_lock lock{ledger().books};
  std::vector<std::string> sentences;
  for (const auto& [address, object] : ledger().objects) sentences.push_back(object.name + " has not been released");
  return sentences;
}
