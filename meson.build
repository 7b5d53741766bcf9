project('tutti', 'cpp',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=3'],
)

cpp = meson.get_compiler('cpp')
add_project_arguments('-Wshadow', '-DTUTTI_VERSION="@0@"'.format(meson.project_version()), language: 'cpp')
if cpp.get_id() == 'clang'
  # libstdc++ 12's stable_sort calls a deprecated function, and Catch2 2 uses __COUNTER__.
  add_project_arguments(cpp.get_supported_arguments('-Wno-deprecated-declarations', '-Wno-c2y-extensions'), language: 'cpp')
endif

public_includes = include_directories('include')
private_includes = include_directories('.', 'include')
# For targets whose objects the HIP tests borrow or replace one by one.
single_objects = ['unity=off']

threads_dep = dependency('threads')
dl_dep = cpp.find_library('dl')

# What is installed needs only the C and C++ runtimes. So fmt is compiled in, and libibverbs is loaded at run time.
fmt_headers = dependency('fmt', version: '>=9', include_type: 'system').partial_dependency(compile_args: true, includes: true)
if cpp.get_id() == 'gcc'
  # g++ 12 sees an overflow that is not there in fmt 9's small buffer.
  fmt_headers = declare_dependency(dependencies: fmt_headers, compile_args: '-Wno-stringop-overflow')
endif
fmt_lib = static_library('tutti-fmt', 'lib/base/fmt.cpp', dependencies: fmt_headers, pic: true)
fmt_dep = declare_dependency(link_with: fmt_lib, dependencies: fmt_headers)
verbs_dep = dependency('libibverbs', version: '>=1.11', required: get_option('verbs'), include_type: 'system')
verbs_headers = verbs_dep.partial_dependency(compile_args: true, includes: true)

subdir('kernels')
subdir('lib')

install_subdir('include/tutti', install_dir: get_option('includedir'))
import('pkgconfig').generate(
  name: 'tutti',
  description: 'Low-latency GPU collectives for a few small machines',
  libraries: ['-L${libdir}', '-ltutti'],
)
subdir('cmake')
meson.override_dependency('tutti', tutti_dep)

subdir('tools')
subdir('python')

catch_dep = dependency('catch2', required: get_option('tests').disable_auto_if(meson.is_subproject()),
                       include_type: 'system')
if catch_dep.found()
  # A test that needs the GPU or the memory to itself waits for all before it to end, so those come last.
  alone = {'is_parallel': false, 'priority': -1}
  turns = {'host': {}, 'gpu': alone}
  subdir('examples')
  subdir('test')
  subdir('bench')
endif

summary({'CUDA': with_cuda, 'HIP': with_hip, 'verbs': verbs_dep.found(),
         'command': with_command, 'tests': catch_dep.found()},
        bool_yn: true)
