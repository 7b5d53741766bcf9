sources = files(
  'arguments.cpp',
  'c/composed.cpp',
  'c/handle.cpp',
  'c/interface.cpp',
  'c/options.cpp',
  'c/packed.cpp',
  'communicator.cpp',
  'core.cpp',
  'costs.cpp',
  'fabric/cabling.cpp',
  'fabric/fabric.cpp',
  'fabric/hand_map.cpp',
  'fabric/interface.cpp',
  'fabric/mesh.cpp',
  'fabric/pairing.cpp',
  'fabric/path_table.cpp',
  'fabric/probe.cpp',
  'fabric/rdma.cpp',
  'fabric/routes.cpp',
  'fabric/survey.cpp',
  'failover/board.cpp',
  'failover/failover.cpp',
  'failover/link.cpp',
  'failover/mailbox.cpp',
  'failover/tunnel.cpp',
  'plan.cpp',
  'proxy/core_kinds.cpp',
  'proxy/cores.cpp',
  'proxy/courier.cpp',
  'proxy/ending.cpp',
  'proxy/listener.cpp',
  'proxy/porter.cpp',
  'proxy/proxy.cpp',
  'proxy/router.cpp',
  'proxy/scheduler.cpp',
  'proxy/watchdog.cpp',
  'resources/resources.cpp',
  'split.cpp',
  'status/beacon.cpp',
  'system/endpoint.cpp',
  'system/fork.cpp',
  'system/mapping.cpp',
  'system/socket.cpp',
  'system/text.cpp',
  'transfers.cpp',
  'transport/copy_queue.cpp',
  'transport/lane.cpp',
  'transport/pcie.cpp',
  'transport/port.cpp',
  'transport/tcp.cpp',
  'twins.cpp',
)
subdir('bootstrap')
subdir('options')
sources += bootstrap_sources + options_sources
if verbs_dep.found()
  sources += files('transport/verbs_connection.cpp', 'transport/verbs_library.cpp', 'transport/verbs_nic.cpp')
else
  sources += files('transport/no_verbs.cpp')
endif
library_deps = [bootstrap_deps, dl_dep, fmt_dep, runtime_dep, threads_dep, verbs_headers]

runtime_lib = static_library('runtime', runtime_sources,
  cpp_args: runtime_args,
  dependencies: library_deps,
  include_directories: private_includes,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: single_objects,
  pic: true,
)

# The command and the tests link this too, for what the shared library hides.
internals_lib = static_library('tutti-internals', sources,
  dependencies: library_deps,
  link_whole: [host_kernels, runtime_lib],
  include_directories: private_includes,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)
internals_dep = declare_dependency(link_with: internals_lib, dependencies: library_deps,
                                   include_directories: private_includes)

soversion = '0'  # for good: exports.map has the versions
tutti_lib = shared_library('tutti',
  link_whole: internals_lib,
  dependencies: library_deps,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: 'exports.map',
  version: meson.project_version(),
  soversion: soversion,
  install: true,
)
tutti_dep = declare_dependency(link_with: tutti_lib, include_directories: public_includes)

subdir('nccl')
