project('fmt', 'cpp', version: '11.2.0', license: 'MIT')

includes = include_directories('include')
fmt_lib = static_library('fmt', 'src/format.cc', include_directories: includes, pic: true,
                         gnu_symbol_visibility: 'hidden')
fmt_dep = declare_dependency(link_with: fmt_lib, include_directories: includes)
