link_args = [stays_loaded, '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map']
# Profilers reach each function by a second name.
foreach line : import('fs').read('abi.hpp').split('\n')
  name = line.split('(')[0].split(' ')[-1]
  if line.contains('(') and name.startswith('nccl')
    link_args += '-Wl,--defsym=p@0@=@0@'.format(name)
  endif
endforeach

drop_in_lib = static_library('drop-in',
  'calls.cpp', 'debug_file.cpp', 'group.cpp', 'handle.cpp', 'lifetime.cpp', 'refused.cpp', 'rest.cpp', 'result.cpp',
  'settings.cpp',
  dependencies: internals_dep,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
  build_by_default: false,
)

# Out of the loader's path, so that nothing gets them unasked.
drop_in_folder = get_option('libdir') / 'tutti'
drop_ins = {}
foreach name, version : with_hip ? {'nccl': '2', 'rccl': '1'} : {'nccl': '2'}
  drop_ins += {name: shared_library(name,
    link_whole: drop_in_lib,
    dependencies: internals_dep,
    link_args: link_args,
    link_depends: 'exports.map',
    soversion: version,
    install: true,
    install_dir: drop_in_folder,
  )}
endforeach
