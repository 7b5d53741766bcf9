if with_hip
  hip_binding_dep = declare_dependency(
    compile_args: hip_args,
    link_with: static_library('hip-binding', 'hip/binding.cpp', 'hip/functions.cpp',
      cpp_args: hip_args + ['-DTUTTI_ROCM_ROOT="@0@"'.format(rocm_root)],
      include_directories: private_includes,
      pic: true,
    ),
    # The runtime keeps the addresses of the kernels.
    link_args: '-Wl,-z,nodelete',
    dependencies: [dl_dep, threads_dep],
  )
endif

runtime_sources = files('host.cpp', 'runtime.cpp')
runtime_args = []
# The library has its own way to the GPU's runtime. Programs link that as usual, with `gpu_dep`.
runtime_dep = declare_dependency()
gpu_dep = declare_dependency()
if with_gpu
  gpu_dep = with_hip ? hip_dep : cudart_dep
  runtime_dep = with_hip ? hip_binding_dep : cudart_dep
  gpu_runtime_source = files('gpu/gpu.cpp')
  runtime_sources += [gpu_runtime_source, gpu_kernels]
  runtime_args += '-DTUTTI_WITH_GPU'
endif
