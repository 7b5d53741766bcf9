# libtutti is one folder up, in a build, an installation and a wheel alike.
ggml_shim = shared_library('tutti-ggml', 'shim.cpp',
  dependencies: [dl_dep, fmt_dep, tutti_dep],
  include_directories: private_includes,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: 'exports.map',
  install: true,
  install_dir: drop_in_folder,
  install_rpath: '$ORIGIN/..',
)
