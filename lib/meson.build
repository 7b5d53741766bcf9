# Each folder includes only those before it.
sources = []
foreach layer : ['base', 'options', 'bootstrap', 'runtime', 'transport', 'topology', 'network', 'communicator', 'c']
  subdir(layer)
endforeach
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

stays_loaded = '-Wl,-z,nodelete'  # for its exit hook, and the networks that relay in the background
soversion = '0'  # for good: exports.map has the versions
tutti_lib = shared_library('tutti',
  link_whole: internals_lib,
  dependencies: library_deps,
  link_args: [stays_loaded, '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  version: meson.project_version(),
  soversion: soversion,
  install: true,
)
tutti_dep = declare_dependency(link_with: tutti_lib, include_directories: public_includes)

subdir('nccl')
subdir('ggml')
