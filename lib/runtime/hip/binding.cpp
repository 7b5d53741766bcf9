#include "lib/runtime/hip/binding.hpp"

#include <dlfcn.h>
#include <hip/hip_version.h>
#include <link.h>

#include <array>
#include <cstdio>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#define TUTTI_TEXT(token) #token
#define TUTTI_RUNTIME_FILE(major) "libamdhip64.so." TUTTI_TEXT(major)

namespace tutti::detail::hip {
namespace {

struct Binding {
  std::recursive_mutex mutex;  // steps call `find`
  void* library = nullptr;
  std::vector<std::function<void()>> steps;
};

/// Never destroyed, since a static communicator may outlive it.
Binding& binding() {
  static auto* const instance = new Binding;
  return *instance;
}

thread_local std::array<char, 512> reason{};

void note_reason(const char* what) { std::snprintf(reason.data(), reason.size(), "%s (%s)", what, dlerror()); }

/// By its file, since copies differ in their sonames and Python loads them outside the global scope.
void* open_loaded() {
  const char* path = nullptr;
  const auto is_runtime = [](dl_phdr_info* object, std::size_t, void* found) -> int {
    const std::string_view name = object->dlpi_name;
    if (!name.substr(name.rfind('/') + 1).starts_with("libamdhip64")) return false;
    *static_cast<const char**>(found) = object->dlpi_name;
    return true;
  };
  return dl_iterate_phdr(is_runtime, static_cast<void*>(&path)) ? dlopen(path, RTLD_NOW | RTLD_NOLOAD) : nullptr;
}

/// The version that tutti was built with, or else any.
void* open_installed() {
  constexpr std::array kFiles{TUTTI_RUNTIME_FILE(HIP_VERSION_MAJOR),
                              TUTTI_ROCM_ROOT "/lib/" TUTTI_RUNTIME_FILE(HIP_VERSION_MAJOR), "libamdhip64.so",
                              "/opt/rocm/lib/libamdhip64.so"};
  for (const char* const& file : kFiles) {
    if (void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL)) return library;
    if (&file == kFiles.data()) note_reason("its runtime cannot be loaded");
  }
  return nullptr;
}

}  // namespace

void* find(const char* name) noexcept {
  auto& [mutex, library, steps] = binding();
  const std::scoped_lock lock{mutex};
  if (!library) library = open_loaded();
  if (!library) library = open_installed();
  if (!library) return nullptr;
  for (const auto& step : std::exchange(steps, {})) step();
  void* function = dlsym(library, name);
  if (!function) note_reason("its runtime is too old");
  return function;
}

const char* why_missing() noexcept { return reason.data(); }

void when_bound(std::function<void()> step) {
  auto& [mutex, library, steps] = binding();
  const std::scoped_lock lock{mutex};
  library ? step() : steps.push_back(std::move(step));
}

}  // namespace tutti::detail::hip
