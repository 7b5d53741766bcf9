softnic_map = meson.current_source_dir() / 'softnic.map'

softnic_lib = shared_library(
  'ibverbs',
  'cabling.cpp',
  'chaos.cpp',
  'connection.cpp',
  'cut.cpp',
  'defects.cpp',
  'device.cpp',
  'engine.cpp',
  'events.cpp',
  'fabric.cpp',
  'flight.cpp',
  'hardware.cpp',
  'ledger.cpp',
  'memory.cpp',
  'queues.cpp',
  'route.cpp',
  'rules.cpp',
  soversion: '1',
  dependencies: [verbs_headers, threads_dep],
  gnu_symbol_visibility: 'hidden',
  # Engines may still run when a user calls dlclose.
  link_args: ['-Wl,--version-script=' + softnic_map, '-Wl,-z,nodelete'],
  link_depends: softnic_map,
  # It is a yardstick, so its speed must not follow the build type.
  override_options: ['optimization=2'],
)

softnic_dep = declare_dependency(
  link_with: softnic_lib,
  dependencies: verbs_headers,
  include_directories: include_directories('..'),
)
softnic_dir = meson.current_build_dir()

test(
  'softnic',
  executable(
    'softnic_test',
    'chaos_test.cpp',
    'process_test.cpp',
    'softnic_test.cpp',
    'spark_test.cpp',
    dependencies: [softnic_dep, catch_main_dep, threads_dep],
  ),
  # qemu-user has no process_vm_writev.
  args: meson.is_cross_build() ? ['~[fork]'] : [],
  suite: 'unit',
  timeout: 120,
)
