// Takes the place of libamdhip64. It has one GPU for each kernel that was rightly registered with it.

#include <cstring>

namespace {

void* module = nullptr;
int kernels = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" void** __hipRegisterFatBinary(const void* code) {
  return std::memcmp(code, "FPIH", 4) == 0 ? &module : nullptr;
}
extern "C" void __hipRegisterFunction(void** handle, const void* kernel, char* /*symbol*/, const char* name) {
  kernels += handle == &module && kernel && *name;
}
extern "C" int hipGetDeviceCount(int* count) { return *count = kernels, 0; }
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
