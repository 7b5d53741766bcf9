project('fmt', 'cpp', version: '11.2.0', license: 'MIT')

# tutti compiles what it needs of fmt itself.
fmt_dep = declare_dependency(include_directories: include_directories('include'))
