# What a wheel holds. The package's folder is a prefix of its own, with bin, include and lib.
if not get_option('python')
  subdir_done()
endif

site = import('python').find_installation(pure: true).get_install_dir()
package = site / 'tutti'

install_subdir('tutti', install_dir: site, install_tag: 'wheel',
               exclude_directories: ['__pycache__', 'distributed/__pycache__', 'engines/__pycache__'])
install_subdir('../include/tutti', install_dir: package / 'include', install_tag: 'wheel')

# A wheel has no symbolic links, so each library goes by its soname.
binaries = {'bin/tutti': tutti_command, 'lib/libtutti.so.' + soversion: tutti_lib}
fs = import('fs')
foreach name, library : drop_ins + {'ggml': ggml_shim}
  binaries += {'lib/tutti' / fs.name(library.full_path()): library}
endforeach
foreach path, binary : binaries
  custom_target(input: binary, output: fs.name(path), command: ['cp', '@INPUT@', '@OUTPUT@'],
                install: true, install_dir: package / fs.parent(path), install_tag: 'wheel')
endforeach

# meson-python tags a wheel for one platform and every Python only if it has a file in libdir and none in platlib.
install_data('../LICENSE', install_dir: get_option('libdir'), install_tag: 'wheel')
