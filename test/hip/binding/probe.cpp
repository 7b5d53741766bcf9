// usage: probe [STEP]...
// A step is `count`, `choose`, or a library to load as Python would. At the end it lists the runtimes that are loaded.

#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <link.h>

#include <cstdio>
#include <span>
#include <string_view>

int main(int argc, char** argv) {
  for (const char* step : std::span{argv + 1, argv + argc}) {
    int count = 0;
    if (step == std::string_view{"count"}) {
      const hipError_t code = hipGetDeviceCount(&count);
      code == hipSuccess ? std::printf("%d GPUs; ", count) : std::printf("%s; ", hipGetErrorString(code));
    } else if (step == std::string_view{"choose"}) {
      std::printf("%s; ", hipGetErrorString(hipSetDevice(0)));
    } else if (!dlopen(step, RTLD_NOW | RTLD_LOCAL)) {
      return std::puts(dlerror()), 1;
    }
  }
  std::printf("loaded:");
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void*) {
        if (std::string_view{object->dlpi_name}.find("libamdhip64") != std::string_view::npos)
          std::printf(" %s", object->dlpi_name);
        return 0;
      },
      nullptr);
  std::puts(".");
}
