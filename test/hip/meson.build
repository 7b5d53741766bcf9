if with_hip
  # For `check`: all that is compiled for HIP, linked without waiting for the rest of the library. The link fails if
  # lib/runtime/hip/functions.cpp lacks a function.
  foreach name, kernels : {'hip-sample': compile_hip.process('sample.cu'), 'hip-kernels': gpu_kernels}
    shared_library(name, gpu_runtime_source, gpu_engine_source, kernels, compile_hip.process('signals.cu'),
      '../../lib/base/fork.cpp',
      dependencies: [fmt_dep, hip_binding_dep],
      include_directories: private_includes,
      build_by_default: false,
    )
  endforeach
  # Only compiled, since it calls the rest.
  static_library('hip-examples', compile_hip.process('../../examples/dispatch.cpp', '../collective/running_sums.cu',
                                                     '../../tools/doctor/ordering_kernel.cu'),
                 build_by_default: false)
  test('HIP binding', find_program('binding/run'), suite: 'install', args: [
    executable('binding-probe', 'binding/probe.cpp', compile_hip.process('signals.cu'), dependencies: hip_binding_dep),
    shared_module('counting-runtime', 'binding/runtime.cpp'),
    hide_lib,
  ])
elif with_cuda
  # The HIP host code over CUDA's runtime and kernels. These objects take the place of the library's own.
  hip_on_cuda_test = executable('hip-on-cuda-test', gpu_runtime_source, gpu_engine_source, '../gpu/stream_test.cpp',
    link_whole: portable_tests,
    cpp_args: '-DTUTTI_WITH_HIP',
    include_directories: ['on_cuda', 'hsa_stand_in'],
    dependencies: fixture_dep,
    override_options: quick_build,
  )
  foreach transport : ['shm', 'tcp']
    test(transport + ' HIP on CUDA', hip_on_cuda_test, args: '[quick],[failure],[gpu]', suite: 'gpu',
         env: {'TUTTI_DEVICE': 'hip', 'TUTTI_TRANSPORT': transport, 'CUDA_DEVICE_MAX_CONNECTIONS': '32'},
         timeout: 150, kwargs: alone)
  endforeach
endif

# The same code over a stand-in for the runtime, which needs no GPU.
hip_on_host_test = executable('hip-on-host-test',
  '../../lib/runtime/gpu/gpu.cpp',
  '../../lib/runtime/runtime.cpp',
  '../../tools/harness/mock_engine_gpu.cpp',
  '../device/rig.cpp',
  '../nccl/calls_test.cpp',
  'on_host/memory.cpp',
  'on_host/runtime_test.cpp',
  'on_host/streams.cpp',
  objects: device_test.extract_all_objects(recursive: false),
  link_whole: portable_tests,
  cpp_args: ['-DTUTTI_WITH_GPU', '-DTUTTI_WITH_HIP', '-DTUTTI_WITH_GPU_PROGRAMS'],
  include_directories: ['on_host', 'hsa_stand_in'],
  link_with: drop_in_lib,
  dependencies: rig_dep,
  override_options: quick_build,
)
common = {'suite': ['device', 'host'], 'timeout': 200, 'depends': stand_in_thunks['host'],
          'env': {'TUTTI_DEVICE': 'hip', 'TUTTI_TRANSPORT': 'shm', 'TUTTI_COPY_THRESHOLD': '4K',
                  'TUTTI_THUNK': stand_in_thunks['host'].full_path()}}
# Threads have one address for a payload but two for its signal, which hides their order from TSan.
if get_option('b_sanitize') != 'thread'
  # Early, since it spends a minute asleep.
  test('HIP on the host', hip_on_host_test, args: '[quick],[runtime],[device],[threads],[replay]', priority: 1, kwargs: common)
  test('HIP on the host, drop-in', hip_on_host_test, args: '[drop-in]',
       kwargs: common + {'env': common['env'] + {'TUTTI_SOCKET_IFNAME': 'lo'}})
endif
if native and with_command
  test('HIP on the host, processes', tutti_command, kwargs: common,
       args: ['run', '-n', '3', '--', hip_on_host_test, '[quick],[runtime],[device]'])
endif
