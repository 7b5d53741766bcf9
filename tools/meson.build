gpu_engine_source = files(with_gpu ? 'harness/mock_engine_gpu.cpp' : 'harness/mock_engine_no_gpu.cpp')
harness_lib = static_library('harness',
  'harness/calls.cpp',
  'harness/fused.cpp',
  'harness/payload.cpp',
  'harness/mock_engine.cpp',
  'harness/script.cpp',
  gpu_engine_source,
  dependencies: internals_dep,
  override_options: single_objects,
  build_by_default: false,
)
harness_dep = declare_dependency(link_with: harness_lib, dependencies: internals_dep)

doctor_lib = static_library('doctor',
  'doctor/anonymous.cpp',
  'doctor/diagnosis.cpp',
  'doctor/drawing.cpp',
  'doctor/findings.cpp',
  'doctor/path_benchmark.cpp',
  'doctor/machine.cpp',
  'doctor/ordering.cpp',
  'doctor/qualify.cpp',
  'doctor/timing.cpp',
  with_gpu ? compile_gpu_library.process('doctor/ordering_kernel.cu') : [],
  cpp_args: with_gpu ? '-DTUTTI_WITH_GPU' : [],
  dependencies: harness_dep,
  build_by_default: false,
)
doctor_dep = declare_dependency(link_with: doctor_lib, dependencies: harness_dep)

wanted = get_option('tools').disable_auto_if(meson.is_subproject())
cli11_dep = dependency('CLI11', required: wanted, include_type: 'system')
json_dep = dependency('nlohmann_json', required: wanted, include_type: 'system')
with_command = cli11_dep.found() and json_dep.found()
if with_command
  subdir('tutti')
endif
