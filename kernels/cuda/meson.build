nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: wanted)
with_cuda = nvcc.found()
if not with_cuda
  subdir_done()
endif

# nvcc may be a link or a wrapper, so it is asked where the toolkit is.
report = run_command(nvcc, '--dryrun', '-c', 'x.cu', check: true).stderr()
cuda_root = report.split('#$ TOP=')[1].split('\n')[0].strip()
cuda_includes = ['-isystem', cuda_root / 'include']
# Linked statically, so the library loads on a machine with no CUDA.
cudart_dep = declare_dependency(
  compile_args: cuda_includes,
  dependencies: [cpp.find_library('cudart_static', dirs: [cuda_root / 'lib64', cuda_root / 'lib']),
                 cpp.find_library('dl'), cpp.find_library('rt'), threads_dep],
)

# With contraction, a norm's bits would differ from the host's.
nvcc_args = ['-std=c++20', '-O3', '--fmad=false', '--threads', '2', '-Xptxas=-warn-spills,-warn-lmem-usage',
             '-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra',
             '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include']
foreach arch : get_option('nvcc_archs')
  nvcc_args += '-gencode=arch=compute_@0@,code=sm_@0@'.format(arch)
endforeach
if get_option('werror')
  nvcc_args += ['--Werror=all-warnings', '-Xcompiler=-Werror']
endif
# Not Meson's CUDA language: before 1.7 it misses changed headers, and its debug builds slow kernels down.
compile_cuda = generator(nvcc, output: '@BASENAME@.cu.o', depfile: '@BASENAME@.cu.d',
                         arguments: nvcc_args + ['@EXTRA_ARGS@', '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
