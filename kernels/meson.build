# Neither results nor speed may depend on the build type.
level = get_option('host_kernel_optimization')
host_kernel_args = ['-O' + level, '-fno-fast-math', '-ffp-contract=off']
instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  # Each takes minutes to compile. Few processors run the baseline, so it gets less optimisation and no sanitizer.
  baseline = level == '3' ? ['-O1'] : ['-O0']
  instruction_sets = {'baseline': baseline + '-fno-sanitize=all', 'avx2': ['-mavx2', '-mf16c', '-mtune=haswell']}
endif

host_kernels = []
foreach name, flags : instruction_sets
  host_kernels += static_library('kernels-' + name, 'host/kernels.cpp',
    cpp_args: host_kernel_args + flags + ['-DTUTTI_KERNEL_TABLE=@0@_kernels'.format(name)],
    include_directories: private_includes,
    gnu_symbol_visibility: 'hidden',
    pic: true,
  )
endforeach

# A build has one GPU platform: the one asked for, else CUDA, else HIP.
if get_option('cuda').enabled() and get_option('hip').enabled()
  error('A build of tutti has one GPU platform. Enable cuda or hip, not both.')
endif
wanted = get_option('cuda').disable_auto_if(meson.is_cross_build() or get_option('hip').enabled())
subdir('cuda')
wanted = get_option('hip').disable_auto_if(meson.is_cross_build() or with_cuda)
subdir('hip')
with_gpu = with_cuda or with_hip
gpu_platform = with_hip ? 'hip' : 'cuda'

if with_gpu
  compile_gpu = with_hip ? compile_hip : compile_cuda
  compile_gpu_library = with_hip ? compile_hip : compile_cuda_library
  gpu_kernels = compile_gpu_library.process('gpu/kernels.cu')
endif
