measure_lib = static_library('measure', 'measure.cpp', dependencies: harness_dep)
tutti_command = executable('tutti', 'bench.cpp', 'doctor.cpp', 'doctor_report.cpp', 'hosts.cpp', 'job.cpp', 'main.cpp',
  'preload.cpp', 'program.cpp', 'run.cpp', 'ssh.cpp', 'status.cpp',
  cpp_args: ['-DTUTTI_BINDIR="@0@"'.format(get_option('prefix') / get_option('bindir')),
             '-DTUTTI_DROP_IN_DIR="@0@"'.format(get_option('prefix') / drop_in_folder)],
  link_with: measure_lib,
  dependencies: [cli11_dep, doctor_dep, json_dep],
  # Nothing here is timed, and fully optimising CLI11 takes minutes.
  override_options: 'optimization=1',
  install: true,
)
